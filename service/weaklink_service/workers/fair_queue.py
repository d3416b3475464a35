"""Share devices between clients: each client's turn comes round once before anyone's second."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator

from weaklink_service.errors import CancelledError


class FairQueue:
    def __init__(self, slots: int) -> None:
        self._changed = threading.Condition()
        self._free = list(range(slots))
        self._clock = itertools.count()
        # Per waiting client, its calls' tickets. The first client here goes next.
        self._tickets: dict[str, list[int]] = {}

    @property
    def waiting(self) -> int:
        with self._changed:
            return sum(map(len, self._tickets.values()))

    @contextlib.contextmanager
    def take(
        self, client: str, cancelled: threading.Event, prefers: Callable[[int], bool]
    ) -> Iterator[int]:
        """Wait for a slot, and hold it."""
        with self._changed:
            ticket = next(self._clock)
            self._tickets.setdefault(client, []).append(ticket)
            while not (cancelled.is_set() or self._is_next(ticket)):
                self._changed.wait(0.1)
            self._tickets[client].remove(ticket)
            if others := self._tickets.pop(client):
                self._tickets[client] = others
            self._changed.notify_all()
            if cancelled.is_set():
                raise CancelledError("The call was cancelled.")
            slot = max(self._free, key=prefers)
            self._free.remove(slot)
        try:
            yield slot
        finally:
            with self._changed:
                self._free.append(slot)
                # Whoever arrived during this turn goes before this client's next call.
                if client in self._tickets:
                    self._tickets[client] = self._tickets.pop(client)
                self._changed.notify_all()

    def _is_next(self, ticket: int) -> bool:
        return bool(self._free) and next(iter(self._tickets.values()))[0] == ticket
