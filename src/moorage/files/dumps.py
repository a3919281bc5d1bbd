"""Read dumps as people have them: with logs in between, cut short, or old."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import astuple

from moorage.api.errors import FieldError, InputError
from moorage.api.load_kinds import may_matter
from moorage.api.meta.objects import Document, Note
from moorage.api.meta.times import parse_time
from moorage.api.meta.wire import Wire, decode
from moorage.api.uncounted import UncountedLoad
from moorage.api.wording import counted
from moorage.files.json import ListChunk

_LOG_START = re.compile(rb"\n==== START logs for [^\n]*+")
_LOG_END = re.compile(rb"==== END logs for [^\n]*+")


def without_logs(text: bytes, file: str) -> bytes:
    """Blank the logs in the output of `kubectl cluster-info dump`. Every line keeps its number."""
    parts: list[bytes] = []
    position = 0
    while start := _LOG_START.search(text, position):
        # A log need not end with a newline, and may itself hold the end of another.
        marker = start[0].strip().replace(b"START", b"END", 1)
        end = _LOG_END.match(text, max(text.find(marker, start.end()), 0))
        if not end:
            line = text.count(b"\n", 0, start.end()) + 1
            raise InputError(f"{file}:{line}: the dump ends within this log. Make it again.")
        parts += text[position : start.start()], b"\n" * text.count(b"\n", start.start(), end.end())
        position = end.end()
    return b"".join(
        [*parts, text[position:].replace(b"Cluster info dumped to standard output", b"")]
    )


def missing_pages(pages: Sequence[ListChunk]) -> Iterator[UncountedLoad]:
    """Report each list that says it goes on, if its next page is not in the input."""
    sizes_from = defaultdict(set)  # How many items each page and the pages after it hold.
    has_last_page = set()
    for page in pages:
        sizes_from[page.kind, page.version].add(page.size + (page.remaining or 0))
        if page.version and not page.goes_on:
            has_last_page.add((page.kind, page.version))
    for page in pages:
        series = page.kind, page.version
        if page.remaining:
            is_continued = page.size > 0 and page.remaining in sizes_from[series]
        else:
            is_continued = series in has_last_page
        if page.goes_on and not is_continued and may_matter([page.kind], b"replicas:"):
            noun = {"List": "object", "PodList": "pod"}.get(page.kind, page.kind[:-4][:80])
            more = counted(page.remaining, noun) if page.remaining else f"the other {noun}s"
            yield UncountedLoad(
                f"{more} cut from {page.file}",
                "The list says that it goes on, and the rest is not in the input.",
                "Fetch it whole, as `kubectl get` does.",
            )


class _Times(Wire, frozen=True):
    """Holds the fields that say when something happened, and none that may lie in the future."""

    creation_timestamp: str = ""
    last_transition_time: str = ""
    last_heartbeat_time: str = ""
    last_update_time: str = ""
    renew_time: str = ""


class _Status(Wire, frozen=True):
    start_time: str = ""
    completion_time: str = ""
    conditions: tuple[_Times, ...] = ()


class _Dated(Wire, frozen=True):
    metadata: _Times = _Times()
    spec: _Times = _Times()
    status: _Status = _Status()
    last_timestamp: str = ""


def time_of_dump(documents: Sequence[Document], not_after: float) -> float | None:
    """Return a dump's newest timestamp, or None if it has a later one than that or is no dump."""
    newest, is_dump = 0.0, False
    seen, previous = {""}, None
    for document in documents:
        try:
            dated = decode(document.json, _Dated)
            if is_dump and dated == previous:
                continue
            is_dump |= document.kind in ("Node", "Pod") and bool(dated.metadata.creation_timestamp)
            previous, status = dated, dated.status
            texts = {dated.last_timestamp, status.start_time, status.completion_time}
            texts.update(*map(astuple, (dated.metadata, dated.spec, *status.conditions)))
            for text in texts - seen:
                newest = max(newest, parse_time(text, ""))
                seen.add(text)
        except FieldError:
            pass  # The error is reported when the document is loaded.
        if newest > not_after:
            return None
    return newest if is_dump else None


def logs_note(file: str) -> Note:
    return Note(
        "skipped",
        f"{file}: the logs of `kubectl cluster-info dump`. Without --all-namespaces, such a dump "
        "holds only the pods of kube-system and of the current namespace.",
    )
