"""Remember what was worked out from an image, since a command sends the same ones again and again.

Only time depends on this. A result is found by the hash of its image, which is not kept.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from weaklink_proto.tensors import Array

# Work is worth remembering if it takes this many multiply-adds for each byte that must be hashed or
# copied in its place, and this many in all.
COST_PER_BYTE = 400
LEAST_COST = 5e6
# Python spends about this much on an entry, besides its arrays.
ENTRY_BYTES = 2048

Value = TypeVar("Value")


def is_worth_remembering(cost: float, size: int) -> bool:
    return cost >= max(COST_PER_BYTE * size, LEAST_COST)


def digest(image: Array) -> bytes:
    return hashlib.sha256(image.tobytes()).digest()


class Memo(Generic[Value]):
    """It holds up to `room` bytes, and forgets what was used longest ago. Any thread may use it."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def keep(self, key: Hashable, value: Value, size: int) -> None:
        with self._lock:
            if key in self._entries:
                return
            self._entries[key] = value, size + ENTRY_BYTES
            self._room -= size + ENTRY_BYTES
            while self._room < 0:
                _, (_, freed) = self._entries.popitem(last=False)
                self._room += freed
