"""Watch each kind of PodGroup only once some pod or template names one."""

import asyncio
from collections.abc import Iterable
from functools import partial

from moorage.api.kinds import GANG_KINDS
from moorage.kube.client.rest import Client
from moorage.kube.informer import EventHandler, Informer, LenientParser
from moorage.kube.tasks import all_of


class GangInformers:
    def __init__(self) -> None:
        self._informers: dict[str, Informer] = {}  # By form, as is the next.
        self._is_named = {kind.full_name: asyncio.Event() for kind in GANG_KINDS}

    @property
    def waiting_for(self) -> list[str]:
        named = (item for form, item in self._informers.items() if self._is_named[form].is_set())
        return [informer.kind.name for informer in named if not informer.is_synced]

    def connect(self, client: Client, parser: LenientParser, handler: EventHandler) -> None:
        for kind in GANG_KINDS:
            informer = Informer(client, kind, partial(parser.parse, kind), handler)
            self._informers[kind.full_name] = informer

    def need(self, forms: Iterable[str]) -> None:
        for form in forms:
            self._is_named[form].set()

    async def run(self) -> None:
        await all_of(*map(self._run_once_named, self._informers))

    async def _run_once_named(self, form: str) -> None:
        await self._is_named[form].wait()
        await self._informers[form].run()
