"""The workers. Each model has a process of its own, and each device runs one of them at a time.

A model that crashes, hangs or eats memory therefore takes nobody else's loaded model with it.
"""

import os
import queue
import threading
from collections.abc import Callable, Iterator

from weaklink_service.errors import BusyError, CancelledError, OutOfMemoryError
from weaklink_service.limits import past_limit
from weaklink_service.settings import Settings
from weaklink_service.workers.fair_queue import FairQueue
from weaklink_service.workers.process import Call, Worker

# A worker that has not been given a model yet.
SPARE = ""


class Pool:
    def __init__(self, settings: Settings) -> None:
        """Raises DeviceError if the device that the settings ask for does not work."""
        self._settings = settings
        first = Worker(settings, settings.device)
        self.device = "cuda" if first.gpus else "cpu"
        self.runtime_version = first.runtime_version
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(first.gpus))))
        self._gpus: list[str | None] = [*visible.split(",")[: first.gpus]] or [None]
        self.fair_queue = FairQueue(self.slots)
        self._lock = threading.Lock()
        self._closed = False
        # By slot and model, the least recently used first.
        self._idle: dict[tuple[int, str], Worker] = {(0, SPARE): first}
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
        size = 0

        def deliver(response: bytes) -> None:
            nonlocal size
            if (size := size + len(response)) > (limit := self._settings.max_response_bytes):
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
        finally:
            with self._lock:
                self._busy.remove(worker)
                # A model that has never worked does not displace one that has.
                if keep := keep and worker.alive and not self._closed:
                    self._idle[slot, call.model] = worker
            if not keep:
                worker.kill()
            most = self._settings.resident_models
            self._evict(lambda idle: [key for key in idle if key[0] == slot][:-most])

    def _check_out(self, slot: int, model: str) -> tuple[Worker, bool]:
        """A worker, and whether it has served this model before."""
        with self._lock:
            held = self._idle.pop((slot, model), None)
            worker = held or self._idle.pop((slot, SPARE), None)
        if worker is None or not worker.alive:
            if worker is not None:
                worker.kill()
            worker = Worker(self._settings, self.device, self._gpus[slot])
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

    def _evict(self, pick: Callable[[list[tuple[int, str]]], list[tuple[int, str]]]) -> bool:
        with self._lock:
            victims = [self._idle.pop(key) for key in pick(list(self._idle))]
        for victim in victims:
            victim.kill()
        return bool(victims)
