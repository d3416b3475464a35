"""Spread calls over a Dask cluster. Each worker runs the service, and Dask schedules and retries."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import distributed
from google.protobuf.message import Message

from weaklink.errors import InputError, ServiceError, WeaklinkError
from weaklink.transport.base import Watcher, current_scope
from weaklink.transport.channel import CONNECT_SECONDS, RESTART_SECONDS, Channel
from weaklink.transport.files import ModelFiles
from weaklink.transport.private import PrivateServer
from weaklink_proto import PROTOCOL
from weaklink_proto.v1 import weaklink_pb2 as pb

RETRIES = 2
_starting = threading.Lock()


@dataclass(frozen=True)
class Parcel:
    """A model as the messages of its upload, so that workers need no shared disk."""

    messages: list[bytes]

    def upload(self) -> Iterator[pb.UploadRequest]:
        return map(pb.UploadRequest.FromString, self.messages)


@functools.cache
def _service(device: str, threads: int) -> Channel:
    """It lasts as long as the Dask worker's process, and serves every client of the cluster."""
    server = PrivateServer(device, threads)
    return Channel(server.address, private=server)


def _channel(device: str) -> Channel:
    with _starting:
        return _service(device, distributed.get_worker().state.nthreads)


def _task(function: Callable[..., object], *arguments: object) -> object:
    """An error that still points to the gRPC call behind it cannot be pickled."""
    try:
        return function(*arguments)
    except WeaklinkError as error:
        failure = type(error)(str(error))
    raise failure


def _info(device: str) -> bytes:
    return _channel(device).info.SerializeToString()


def _call(device: str, method: str, request: bytes, parcel: Parcel) -> list[bytes]:
    message = getattr(pb, f"{method}Request").FromString(request)
    return [x.SerializeToString() for x in _channel(device).call(method, message, parcel)]


class Cluster:
    def __init__(self, cluster: Any, device: str) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._parcels: dict[str, distributed.Future] = {}
        try:
            self._dask = distributed.Client(cluster, timeout=CONNECT_SECONDS, set_as_default=False)
        except (ValueError, TypeError) as error:
            raise InputError(f"--cluster is {cluster!r}: {error}. Write tcp://HOST:8786.") from None
        except OSError:
            raise ServiceError(
                f"Cannot reach a Dask scheduler at {cluster}. Check the address, and that it runs."
            ) from None
        try:
            self.info = self._greet()
        except BaseException:
            self.close()
            raise

    def _greet(self) -> pb.GetInfoResponse:
        self._wait_for_a_worker()
        # A worker that dies now must not leave its task waiting for it.
        futures = [
            self._dask.submit(
                _task, _info, self._device, workers=[x], allow_other_workers=True, pure=False
            )
            for x in self._dask.nthreads()
        ]
        infos = [pb.GetInfoResponse.FromString(self._result(future)) for future in futures]
        if {info.protocol for info in infos} != {PROTOCOL}:
            versions = ", ".join(sorted({info.versions["weaklink"] for info in infos}))
            raise ServiceError(
                f"The workers run weaklink {versions}. Install this client's version there."
            )
        info = min(infos, key=lambda info: info.device)
        info.slots = sum(x.slots for x in infos)
        return info

    def _wait_for_a_worker(self) -> None:
        deadline = time.monotonic() + RESTART_SECONDS
        while not self._dask.nthreads():
            if time.monotonic() > deadline:
                raise ServiceError(
                    "The Dask cluster has no workers. Start some, then run this again."
                )
            current_scope().pause(0.5)

    def _result(self, future: distributed.Future) -> Any:
        try:
            with current_scope().cancelling(lambda: future.done() or future.cancel()):
                while True:
                    with contextlib.suppress(TimeoutError):
                        return future.result(timeout=2)
                    self._wait_for_a_worker()
        except (WeaklinkError, CancelledError):
            raise
        except Exception as error:  # Dask raises whatever befell the task or the connection.
            raise ServiceError(
                f"The cluster failed ({type(error).__name__}: {error}). Check that every worker "
                "has this version of weaklink, then run the same command again to resume."
            ) from None

    def _parcel(self, files: ModelFiles) -> distributed.Future:
        """Dask copies it to workers as they need it, and drops it when this client goes."""
        with self._lock:
            if files.id not in self._parcels or self._parcels[files.id].status != "finished":
                self._wait_for_a_worker()
                parcel = Parcel([message.SerializeToString() for message in files.upload()])
                (self._parcels[files.id],) = self._dask.scatter(
                    [parcel], broadcast=True, hash=False
                )
            return self._parcels[files.id]

    def call(
        self, method: str, request: Message, files: ModelFiles, watch: Watcher | None = None
    ) -> list[Any]:
        # A task is cancelled if every worker that held the model has died, or the scheduler has.
        for _ in range(1 + RETRIES):
            if self._dask.status != "running":
                break
            arguments = self._device, method, request.SerializeToString(), self._parcel(files)
            with contextlib.suppress(CancelledError):
                replies = self._result(
                    self._dask.submit(_task, _call, *arguments, pure=False, retries=RETRIES)
                )
                responses = [getattr(pb, f"{method}Response").FromString(x) for x in replies]
                if watch:
                    watch(responses)
                return responses
            current_scope().pause(1)
        raise ServiceError("Lost the Dask cluster. Run the same command again to resume.")

    def close(self) -> None:
        self._dask.close()
