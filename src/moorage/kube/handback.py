"""Carries out `moorage handback`, which undoes Moorage's changes to pools and its placeholders."""

import time
from collections.abc import Callable
from http import HTTPStatus

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.errors import FieldError, InputError
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.kinds import ObjectParser
from moorage.api.meta.objects import Kind, Object, read_metadata
from moorage.api.moorage.placeholder import PLACEHOLDER
from moorage.engine.inspect.pools import handing_back
from moorage.kube.client.connection import Connection
from moorage.kube.client.listing import is_absent, list_all
from moorage.kube.client.rest import ApiError, Client, identity_of, path_of
from moorage.kube.writer import requests_for

_MOST_ATTEMPTS = 10


async def hand_back(
    connection: Connection, report: Callable[[str], None], *, dry_run: bool
) -> None:
    async with Client(connection) as client:
        await _delete_placeholders(client, report, dry_run)
        for attempts_left in reversed(range(_MOST_ATTEMPTS)):
            try:
                await _attempt(client, report, dry_run)
                return
            except ApiError as error:  # Karpenter writes to the same objects, so retry conflicts.
                if error.status != HTTPStatus.CONFLICT or not attempts_left:
                    raise


async def _delete_placeholders(
    client: Client, report: Callable[[str], None], dry_run: bool
) -> None:
    for pod in map(read_metadata, await list_all(client, Pod.kind, list, "spec.nodeName=")):
        if PLACEHOLDER in pod.labels:
            path = path_of(Pod.kind, pod.namespace, pod.name)
            try:
                if not dry_run:
                    await client.request("DELETE", path, {"preconditions": {"uid": pod.uid}})
            except ApiError as error:
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise
            report(f"Pod/{pod.namespace}/{pod.name}: the placeholder is deleted")


async def _attempt(client: Client, report: Callable[[str], None], dry_run: bool) -> None:
    kinds = (NodePool.kind, NodeClaim.kind, Node.kind)
    objects = [obj for kind in kinds for obj in await _list(client, kind)]
    for patch, effect in handing_back(objects):
        target = patch.target
        for method, _, body, content_type in () if dry_run else requests_for(patch, time.time()):
            path = path_of(target.kind, name=target.name)
            await client.request(method, path, body, content_type=content_type)
        report(f"{target}: {effect}")


async def _list(client: Client, kind: Kind) -> list[Object]:
    try:
        items = await list_all(client, kind, list)
    except ApiError as error:
        if await is_absent(client, kind, error):
            return []
        raise
    parser, objects = ObjectParser(), []
    for raw in items:
        try:
            objects.append(parser.parse(kind, raw))
        except FieldError as error:
            raise InputError(f"{kind.name}/{identity_of(raw).name}: {error}") from None
    return objects
