"""Finds out whether a standby could read the cluster, were it to lead."""

import asyncio
from collections.abc import Sequence

from moorage.kube import logs
from moorage.kube.client.rest import ApiError
from moorage.kube.client.throttle import retry_delay
from moorage.kube.informer import Informer

_FIRST_SECONDS = 0.5  # A replica that takes the Lease at once has no need of the check.
_AGAIN_SECONDS = 30
_AGAIN_AFTER_FAILURE_SECONDS = 2


class AccessCheck:
    """Tries to list and watch each informer's kind now and then, and stores no object."""

    def __init__(self, informers: Sequence[Informer]) -> None:
        self._informers = informers
        self._failures = dict.fromkeys(informers, "not tried yet")

    @property
    def unreadable(self) -> list[str]:
        return [informer.kind.name for informer in self._informers if self._failures[informer]]

    async def run(self) -> None:
        await asyncio.sleep(_FIRST_SECONDS)
        while True:
            failing = [informer for informer in self._informers if self._failures[informer]]
            for informer in failing or self._informers:
                await self._check(informer)
            seconds = _AGAIN_AFTER_FAILURE_SECONDS if self.unreadable else _AGAIN_SECONDS
            await asyncio.sleep(seconds)

    async def _check(self, informer: Informer) -> None:
        try:
            await informer.check_access()
            self._failures[informer] = ""
        except ApiError as error:
            if error.is_throttled:  # That says nothing about access, so the last answer stands.
                await asyncio.sleep(retry_delay(error.retry_after))
            elif self._failures[informer] != str(error):
                self._failures[informer] = str(error)
                logs.warning("cannot read", kind=informer.kind.name, error=str(error))
