"""The workers. Each model has a process of its own, and each device runs one of them at a time.

A model that crashes, hangs or eats memory therefore takes nobody else's loaded model with it.
"""

import os
import queue
import random
import threading
import time
from collections.abc import Callable, Iterator

from weaklink_service.errors import BusyError, CancelledError, DeviceError, OutOfMemoryError
from weaklink_service.limits import past_limit
from weaklink_service.profiles import PROFILES
from weaklink_service.settings import Settings
from weaklink_service.workers.fair_queue import FairQueue
from weaklink_service.workers.process import Call, Worker

# A worker that has not been given a model yet.
SPARE = ""
# These many models stay loaded however long they are idle. More stay while they are in use, and
# take at most a share of the memory.
ALWAYS_RESIDENT = 8
IN_USE_SECONDS = 60
EXTRA_MEMORY_SHARE = 0.25
# A slot and a model.
Key = tuple[int, str]


class Pool:
    def __init__(self, settings: Settings) -> None:
        """Raises DeviceError if the device that the settings ask for does not work."""
        self._settings = settings
        first = Worker(settings, settings.device)
        self.device = "cuda" if first.gpus else "cpu"
        # Why it is the CPU, if the machine has a GPU.
        self.device_note = first.device_note
        self.runtime_version = first.runtime_version
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(first.gpus))))
        self._gpus: list[str | None] = [*visible.split(",")[: first.gpus]] or [None]
        self.fair_queue = FairQueue(self.slots)
        self._lock = threading.Lock()
        self._closed = False
        # By slot and model, the least recently used first.
        self._idle: dict[Key, Worker] = {(0, SPARE): first}
        self._busy: set[Worker] = set()
        self.started = 1

    @property
    def slots(self) -> int:
        return len(self._gpus)

    @property
    def workers(self) -> list[Worker]:
        with self._lock:
            return [*self._idle.values(), *self._busy]

    def close(self) -> None:
        self._closed = True
        for worker in self.workers:
            worker.kill()

    def run(self, call: Call) -> Iterator[bytes]:
        """The responses are buffered, so that a slow reader does not hold the device."""
        replies: queue.Queue[bytes | Exception | None] = queue.Queue()
        limit = self._settings.max_response_bytes
        size = 0

        def deliver(response: bytes) -> None:
            nonlocal size
            size += len(response)
            if size > limit + call.extra_bytes:
                raise past_limit("The call returns too many bytes", "max_response_bytes", limit)
            replies.put(response)

        def pump() -> None:
            try:
                with self.fair_queue.take(
                    call.client, call.cancelled, lambda s: (s, call.model) in self._idle
                ) as slot:
                    self._serve(slot, call, deliver)
            except Exception as error:  # Raised again on the caller's thread.
                replies.put(error)
            else:
                replies.put(None)

        threading.Thread(target=pump, daemon=True).start()
        while (reply := replies.get()) is not None:
            if isinstance(reply, Exception):
                raise reply
            yield reply

    def _serve(self, slot: int, call: Call, deliver: Callable[[bytes], None]) -> None:
        worker, keep = self._check_out(slot, call.model)
        try:
            worker.serve(call, deliver, lambda: self._watch(worker))
            keep = True
        except CancelledError:
            keep = True
            raise
        except OutOfMemoryError:
            if self._evict(lambda idle: [key for key in idle if key[0] == slot]):
                raise BusyError(
                    "Other models held the device's memory, and are now unloaded."
                ) from None
            raise
        except DeviceError:
            # After a fault, CUDA fails every call until the process ends.
            keep = False
            raise
        finally:
            with self._lock:
                self._busy.remove(worker)
                worker.last_used = time.monotonic()
                # A model that has never worked does not displace one that has.
                if keep := keep and worker.alive and not self._closed:
                    self._idle[slot, call.model] = worker
            if not keep:
                worker.kill()
            self._evict(lambda idle: self._surplus([key for key in idle if key[0] == slot]))

    def _surplus(self, keys: list[Key]) -> list[Key]:
        """Which of one device's idle workers to stop. They come the least recently used first."""
        limit = self._settings.resident_models
        most = limit or PROFILES[self.device].resident_models
        since = time.monotonic() - IN_USE_SECONDS
        stale = [key for key in keys if self._idle[key].last_used < since]
        always = limit or ALWAYS_RESIDENT
        surplus = stale[: max(len(keys) - always, 0)]
        kept = [key for key in keys if key not in surplus]

        def is_too_many() -> bool:
            extra_memory = sum(self._idle[key].memory for key in kept[:-always])
            return len(kept) > most or extra_memory > EXTRA_MEMORY_SHARE * self._settings.max_memory

        while is_too_many():
            # Models that take turns would lose every time under "least recently used".
            surplus.append(kept.pop(random.randrange(len(kept) - 1)))
        return surplus

    def _check_out(self, slot: int, model: str) -> tuple[Worker, bool]:
        """A worker, and whether it has served this model before."""
        with self._lock:
            held = self._idle.pop((slot, model), None)
            worker = held or self._idle.pop((slot, SPARE), None)
        if worker is None or not worker.alive:
            if worker is not None:
                worker.kill()
            worker = Worker(self._settings, self.device, self._gpus[slot], self.device_note)
            self.started += 1
        with self._lock:
            self._busy.add(worker)
        return worker, worker is held

    def _watch(self, worker: Worker) -> None:
        limit = self._settings.max_memory
        if worker.memory > limit:
            raise past_limit("The model needs too many bytes of memory", "max_memory", limit)
        if sum(other.memory for other in self.workers) > limit:
            self._evict(lambda idle: idle[:1])

    def _evict(self, pick: Callable[[list[Key]], list[Key]]) -> bool:
        with self._lock:
            victims = [self._idle.pop(key) for key in pick(list(self._idle))]
        for victim in victims:
            victim.kill()
        return bool(victims)
