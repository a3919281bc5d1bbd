"""Runs tasks together, and makes sure that a cancelled one ends.

`asyncio.TaskGroup` is not used here. If one of its tasks fails just as the group is cancelled, it
raises only the failure, so a caller that handles failures would run on for good.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Self, TypeVar

from moorage.kube import logs

T = TypeVar("T")

_CANCEL_AGAIN_SECONDS = 0.5
_ENDING_SECONDS = 3


async def first_of(*coroutines: Coroutine[Any, Any, T]) -> T:
    """Run the coroutines until one ends, cancel the others, and return that one's result."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _end(tasks)
    results = [task.result() for task in tasks if task in done]  # Any failure is raised.
    return results[0]


async def all_of(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run the coroutines until all have ended. If one fails, cancel the others and raise that.

    A stray cancellation, as of a future that one awaits, counts as a failure. Otherwise a watch or
    a writer could end unnoticed.
    """
    running = tasks = {asyncio.create_task(coroutine) for coroutine in coroutines}
    try:
        while running:
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
    finally:
        await _end(tasks)


async def _end(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel the tasks, and wait a limited time for them to end."""
    for task in tasks:
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        _cancel_until_done(task)
    if running := [task for task in tasks if not task.done()]:
        for task in (await asyncio.wait(running, timeout=_ENDING_SECONDS))[1]:
            logs.warning("a cancelled task has not ended; going on without it", task=repr(task))


def _cancel_until_done(task: asyncio.Task[Any]) -> None:
    """Cancel a task again and again, since any library that it calls may swallow a cancellation."""
    if task.cancel():
        again = task.get_loop().call_later(_CANCEL_AGAIN_SECONDS, _cancel_until_done, task)
        task.add_done_callback(lambda _: again.cancel())


class LoopThread:
    """A thread with an event loop of its own, which runs on while the caller's loop is busy."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(_ENDING_SECONDS)

    async def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine in the thread and return its result. A cancellation is passed on."""
        running = asyncio.run_coroutine_threadsafe(first_of(coroutine), self._loop)
        return await asyncio.wrap_future(running)

    @asynccontextmanager
    async def entered(self, context: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        """Enter and leave a context in the thread."""
        value = await self.run(context.__aenter__())
        try:
            yield value
        finally:
            await self.run(context.__aexit__(None, None, None))

    def _run_loop(self) -> None:
        self._loop.run_forever()
        self._loop.run_until_complete(_end(asyncio.all_tasks(self._loop)))
        self._loop.close()
