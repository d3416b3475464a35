"""The server's handle on one worker process."""

import contextlib
import dataclasses
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping

import psutil

from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.errors import CancelledError, InputError, WorkerDiedError
from weaklink_service.limits import past_limit
from weaklink_service.settings import Settings
from weaklink_service.workers import frames

POLL_SECONDS = 0.05
# How long a cancelled call may take to stop by itself before its worker is killed.
GRACE_SECONDS = 2.0
CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGBUS, signal.SIGILL)
GONE = b""
# Large buffers get huge pages, which fault less often, and go back to the system when freed.
MALLOC = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=4194304:glibc.malloc.trim_threshold=33554432"


@dataclasses.dataclass
class Call:
    method: str
    model: str
    parts: Mapping[str, str]
    request: bytes
    client: str
    # How many bytes it may return beyond the server's limit on responses.
    extra_bytes: int = 0
    cancelled: threading.Event = dataclasses.field(default_factory=threading.Event)
    # The parts of a second model, if the call names one.
    candidate_parts: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def header(self) -> bytes:
        """What a worker is told before it gets the request."""
        return json.dumps([self.method, self.parts, self.candidate_parts]).encode()


class Worker:
    def __init__(
        self, settings: Settings, device: str, gpu: str | None = None, device_note: str = ""
    ) -> None:
        self._settings = settings
        self.last_used = time.monotonic()
        environment = {
            k: v for k, v in os.environ.items() if not k.startswith(("WEAKLINK_", "MALLOC_"))
        }
        # The lanes already use every core.
        environment |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        # The server's own tunables come last, so they win where both set the same one.
        tunables = filter(None, [MALLOC, environment.get("GLIBC_TUNABLES")])
        environment["GLIBC_TUNABLES"] = ":".join(tunables)
        if gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = gpu
        options = json.dumps(
            [device, device_note, settings.threads, dataclasses.asdict(settings.limits)]
        )
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "weaklink_service.workers.main", options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
        self._frames: queue.Queue[tuple[bytes, bytes]] = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()
        try:
            hello = self._await_reply(threading.Event(), lambda _: None, lambda: None)
        except BaseException:
            self.kill()
            raise
        self.gpus: int = json.loads(hello)[0]
        self.runtime_version: str = json.loads(hello)[1]
        self.device_note: str = json.loads(hello)[2]

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def memory(self) -> int:
        try:
            return int(psutil.Process(self._process.pid).memory_info().rss) if self.alive else 0
        except psutil.Error:
            return 0

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()

    def serve(
        self, call: Call, deliver: Callable[[bytes], None], watch: Callable[[], None]
    ) -> None:
        """Run a call to its end. `watch` is called often meanwhile, and may raise to end it."""
        self._send(frames.CALL, call.header)
        self._send(frames.REQUEST, call.request)
        self._await_reply(call.cancelled, deliver, watch)

    def _send(self, kind: bytes, payload: bytes = b"") -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError, ValueError):  # The reader reports the death.
            frames.send(self._process.stdin, kind, payload)

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, contextlib.suppress(EOFError):
            while True:
                self._frames.put(frames.receive(pipe))
        self._frames.put((GONE, b""))

    def _await_reply(
        self,
        cancelled: threading.Event,
        deliver: Callable[[bytes], None],
        watch: Callable[[], None],
    ) -> bytes:
        try:
            kind, payload = self._follow_call(cancelled, deliver, watch)
        except BaseException:
            self.kill()
            raise
        if kind == frames.ERROR:
            raise frames.decode_error(payload)
        return payload

    def _follow_call(
        self,
        cancelled: threading.Event,
        deliver: Callable[[bytes], None],
        watch: Callable[[], None],
    ) -> tuple[bytes, bytes]:
        settings = self._settings
        started = heard = watched = time.monotonic()
        told: float | None = None
        while True:
            with contextlib.suppress(queue.Empty):
                kind, payload = self._frames.get(timeout=POLL_SECONDS)
                heard = time.monotonic()
                if kind in (frames.DONE, frames.ERROR):
                    return kind, payload
                if kind == GONE:
                    raise self._death()
                if kind == frames.RESPONSE:
                    deliver(payload)
            now = time.monotonic()
            if cancelled.is_set() and told is None:
                told = now
                self._send(frames.CANCEL)
            if told is not None and now - told > GRACE_SECONDS:
                raise CancelledError("The call was cancelled.")
            if now - heard > settings.max_stall_seconds:
                what = "The model made no progress for too many seconds"
                raise past_limit(what, "max_stall_seconds", settings.max_stall_seconds)
            if now - started > settings.max_call_seconds:
                what = "The call ran for too many seconds"
                raise past_limit(what, "max_call_seconds", settings.max_call_seconds)
            if now - watched > POLL_SECONDS:
                watched = now
                watch()

    def _death(self) -> Exception:
        self.kill()
        if -self._process.returncode in CRASHES:
            return InputError(
                f"The model crashed its worker ({signal.Signals(-self._process.returncode).name}). "
                "It is probably damaged: check that it runs in ONNX Runtime, or export it again."
            )
        return WorkerDiedError(
            "The worker process ended in the middle of a call. "
            "If that keeps happening, the machine may be short of memory.",
            pb.ERROR_REASON_SHORT_OF_MEMORY,
        )
