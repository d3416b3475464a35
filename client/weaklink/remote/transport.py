"""What every way of reaching a service offers, and how calls are overlapped on it."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

from google.protobuf.message import Message

from weaklink.errors import ServiceError
from weaklink.remote.info import ServiceInfo
from weaklink.remote.model_files import ModelFiles

Item = TypeVar("Item")
Result = TypeVar("Result")
Response = TypeVar("Response", bound=Message)
# A watcher is called after each response, with all of them so far. If a call is tried again,
# the list starts again.
Watcher = Callable[[list[Response]], None]


class Transport(Protocol):
    info: ServiceInfo

    def call(
        self,
        request: Message,
        response_type: type[Response],
        files: Sequence[ModelFiles],
        watch: Watcher[Response] | None = None,
    ) -> list[Response]:
        """Make a call and return all its responses.

        `files` are the model's, and then any candidate's. They are uploaded, and the call is
        repeated, as needed.
        """

    def close(self) -> None: ...


class CancelScope:
    """The calls of one `overlapped` run, so that abandoning the run cancels them."""

    def __init__(self) -> None:
        self.abandoned = threading.Event()
        self._cancels: list[Callable[[], object]] = []

    @contextlib.contextmanager
    def cancelling(self, cancel: Callable[[], object]) -> Iterator[None]:
        self._cancels.append(cancel)
        try:
            self.pause(0)
            yield
        finally:
            self._cancels.remove(cancel)
            cancel()

    def pause(self, seconds: float) -> None:
        if self.abandoned.wait(seconds):
            raise ServiceError("The call was cancelled.")

    def abandon(self) -> None:
        self.abandoned.set()
        for cancel in list(self._cancels):
            cancel()


_local = threading.local()


def current_scope() -> CancelScope:
    return getattr(_local, "scope", None) or CancelScope()


def overlapped(
    transport: Transport, work: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """Yield `work` of each item, in order. It runs one item ahead of each device, so that none waits."""
    scope = CancelScope()
    width = 2 * transport.info.slots
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(width, "call", setattr, (_local, "scope", scope)) as threads:
        try:
            for item in items:
                running.append(threads.submit(work, item))
                if len(running) == width:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            scope.abandon()
