"""A worker process. It serves calls on one model from standard input, and ends with it."""

import gc
import json
import logging
import os
import queue
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.engine import device, runtime
from weaklink_service.errors import ServiceError, out_of_memory
from weaklink_service.limits import Limits
from weaklink_service.workers import frames
from weaklink_service.workers.handlers import HANDLERS
from weaklink_service.workers.model_cache import ModelCache


class Replies:
    """The pipe to the server. Libraries print, so it moves off standard output."""

    def __init__(self) -> None:
        self._pipe = os.fdopen(os.dup(1), "wb")
        self._lock = threading.Lock()
        os.dup2(2, 1)

    def send(self, kind: bytes, payload: bytes = b"") -> None:
        try:
            with self._lock:
                frames.send(self._pipe, kind, payload)
        except BrokenPipeError:
            os._exit(0)


def _beat(replies: Replies) -> None:
    while runtime.heartbeat.wait():
        runtime.heartbeat.clear()
        replies.send(frames.BEAT)
        time.sleep(0.25)


def _listen(calls: queue.Queue[tuple[bytes, bytes]]) -> None:
    """Reads while a call runs, so that it sees a cancellation or the server's death."""
    try:
        while True:
            kind, payload = frames.receive(sys.stdin.buffer)
            if kind == frames.CANCEL:
                runtime.cancelled.set()
            else:
                runtime.cancelled.clear()
                calls.put((payload, frames.receive(sys.stdin.buffer)[1]))
    except EOFError:
        os._exit(0)


def serve_call(model_cache: ModelCache, call: bytes, request: bytes, replies: Replies) -> None:
    method, parts, candidate_parts = json.loads(call)
    model_cache.parts = {name: Path(path) for name, path in parts.items()}
    model_cache.candidate_parts = {name: Path(path) for name, path in candidate_parts.items()}
    try:
        decoded = getattr(pb, f"{method}Request").FromString(request)
        for response in HANDLERS[method](model_cache, decoded):
            replies.send(frames.RESPONSE, response.SerializeToString())
    except ServiceError as error:
        failure = error
    except MemoryError:
        failure = out_of_memory("worker")
    except Exception as error:
        logging.getLogger(__name__).exception("%s failed", method)
        failure = ServiceError(f"The service failed ({type(error).__name__}). Its log says more.")
    else:
        return replies.send(frames.DONE)
    replies.send(frames.ERROR, frames.encode_error(failure))


def main() -> None:
    gc.freeze()  # What importing made stays, and need not be searched for garbage.
    replies = Replies()
    wanted, note, cores, limits = json.loads(sys.argv[1])
    calls: queue.Queue[tuple[bytes, bytes]] = queue.Queue()
    threading.Thread(target=_listen, args=(calls,), daemon=True).start()
    try:
        chosen = device.choose(wanted, cores)
    except ServiceError as error:
        replies.send(frames.ERROR, frames.encode_error(error))
        os._exit(1)
    # Only the first worker looks for a GPU. The others are told what it found.
    chosen = replace(chosen, note=chosen.note or note)
    model_cache = ModelCache(chosen, Limits(**limits))
    gpus = device.gpu_count() if chosen.kind == "cuda" else 0
    replies.send(frames.DONE, json.dumps([gpus, runtime.VERSION, chosen.note]).encode())
    threading.Thread(target=_beat, args=(replies,), daemon=True).start()
    while True:
        serve_call(model_cache, *calls.get(), replies)


if __name__ == "__main__":
    main()
