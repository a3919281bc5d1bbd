"""Follow releases to the objects that they install, and those to theirs."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from moorage.api.errors import FieldError
from moorage.api.meta.objects import Document, Json, Note
from moorage.files import limits
from moorage.files.reader import RELEASE_GROUPS, is_release
from moorage.files.releases import ObjectName, RenderOutcome, metadata_of, name_of, read_release
from moorage.files.render.application_sets import render_application_set
from moorage.files.render.argo import render_application
from moorage.files.render.checkout import Checkout, RenderError
from moorage.files.render.flux import render_kustomization, render_release
from moorage.files.render.renderer import Renderer, Workshop

_RENDER = {
    "Application": render_application,
    "ApplicationSet": render_application_set,
    "HelmRelease": render_release,
    "Kustomization": render_kustomization,
}
_MOST_PROGRAMS_AT_ONCE = 8


class Followed(Struct):
    """Holds all that the releases of one root lead to."""

    documents: list[Document] = []
    outcomes: dict[ObjectName, RenderOutcome] = {}
    notes: list[Note] = []
    included: set[Path] = set()
    elsewhere: set[Path] = set()  # These are included by releases that bring no load here.
    deployed: set[Path] = set()
    looked_up: dict[ObjectName, Document | None] = {}


class _Job(NamedTuple):
    name: ObjectName
    spec: Json
    is_here: bool
    renderer: Renderer

    def run(self) -> list[Document]:
        """Render one release. Why any of it is missing is then in `renderer.left_out`."""
        if self.renderer.left_out:  # It is past a limit.
            return []
        try:
            return _RENDER[self.name.kind](self.renderer, self.name, self.spec)
        except (RenderError, FieldError, OSError, RecursionError) as error:
            self.renderer.left_out.insert(0, str(error))
            return []


def follow(
    workshop: Workshop, checkout: Checkout, root: Path, documents: Sequence[Document]
) -> Followed:
    """Render the releases among `documents`, then those that they install, and so on."""
    followed = Followed()
    seen: set[tuple[ObjectName, bool]] = set()
    waiting, depth = [(document, True) for document in documents], 0
    while waiting:
        jobs = []
        for document, is_parent_here in waiting:
            # What a release from a dump has installed is in the dump, whatever the checkout says.
            if not is_release(document) or metadata_of(document).uid:
                continue
            name, release = name_of(document, workshop.options.namespace), read_release(document)
            is_here = is_parent_here and not (release.is_elsewhere or _is_ignored(name, workshop))
            if (name, is_here) not in seen:
                seen.add((name, is_here))
                jobs.append(_Job(name, release.spec, is_here, Renderer(workshop, checkout, root)))
                jobs[-1].renderer.left_out += _limits_passed(depth, len(seen))
        waiting, depth = [], depth + 1
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_PROGRAMS_AT_ONCE)) as threads:
            try:
                results = list(threads.map(_Job.run, jobs))
            except KeyboardInterrupt:
                workshop.runner.stop()
                raise
        for job, installed in zip(jobs, results, strict=True):
            _record(job, installed, followed)
            workshop.learn(installed if job.is_here else (), root)
            waiting += ((document, job.is_here) for document in installed)
    return followed


def _is_ignored(name: ObjectName, workshop: Workshop) -> bool:
    spellings = name.kind.lower(), f"{name.kind}.{RELEASE_GROUPS[name.kind]}".lower()
    return any(kind.lower() in spellings for kind in workshop.options.ignore)


def _limits_passed(depth: int, count: int) -> list[str]:
    if depth >= limits.MAX_RENDERING_DEPTH:
        return [f"releases are nested more than {limits.MAX_RENDERING_DEPTH} deep"]
    if count > limits.MAX_RELEASES:
        return [f"its root has more than {limits.MAX_RELEASES:,} releases"]
    return []


def _record(job: _Job, installed: list[Document], followed: Followed) -> None:
    renderer = job.renderer
    followed.deployed |= renderer.deployed
    if not job.is_here:
        followed.elsewhere |= renderer.included
        return
    followed.documents += installed
    followed.outcomes[job.name] = RenderOutcome.of(renderer.left_out, installed)
    followed.notes += renderer.notes
    followed.included |= renderer.included
    followed.looked_up = renderer.looked_up | followed.looked_up
