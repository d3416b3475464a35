"""Choose the device. What a build lists says nothing of the machine, so run a small model."""

import ctypes
import functools
import gc
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from typing import TypeVar

import numpy as np
import onnx.parser

from weaklink_proto.tensors import Array
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.engine.runtime import Device, NoKernelsError, RunError, Session, preload_cuda
from weaklink_service.errors import DeviceError, OutOfMemoryError, ServiceError
from weaklink_service.graph.program import Program
from weaklink_service.profiles import MOST_LANES

# Of the GPU's memory that is free, the most that batches take unless they are given more.
FREE_SHARE = 0.6
# NVIDIA's libraries convolve on any card that CUDA supports. The Mul is one of ONNX Runtime's own
# kernels, which its wheel holds for only some cards.
PROBE = """
<ir_version: 7, opset_import: ["" : 13]>
probe (float[1, 4, 8, 8] x, float[4, 4, 3, 3] w) => (float[1, 4, 6, 6] y) {
    sums = Conv(x, w)
    y = Mul(sums, sums)
}
"""
# On inputs of ones.
PROBE_RESULT = (4 * 3 * 3) ** 2
DRIVER = "libcuda.so.1"
# What cuInit returns when no card is visible, or the driver's library is only a stub.
NO_CARD = (34, 100)

Item = TypeVar("Item")
Result = TypeVar("Result")


def cpu(cores: int) -> Device:
    """A batch per core beats splitting each operator: small operators do not split well."""
    lanes = min(cores, MOST_LANES)
    return Device("cpu", lanes, threads=cores - lanes + 1, cores=cores)


def gpu(cores: int) -> Device:
    """One lane copies and launches while the other's batch computes."""
    return Device("cuda", lanes=2, fixed_shapes=True, cores=cores)


def choose(wanted: str, cores: int) -> Device:
    if wanted == "cpu" or (wanted == "auto" and not _has_nvidia_card()):
        return cpu(cores)
    if not (obstacle := preload_cuda() or _try_probe()):
        return gpu(cores)
    if wanted == "cuda":
        raise DeviceError(f"CUDA cannot be used: {obstacle}.", pb.ERROR_REASON_CUDA_UNUSABLE)
    return replace(cpu(cores), note=f"The work runs on the CPU, and not on the GPU: {obstacle}.")


def _has_nvidia_card() -> bool:
    """Whether its driver shows one, even one that does not work."""
    try:
        return ctypes.CDLL(DRIVER).cuInit(0) not in NO_CARD
    except OSError:
        return False


def is_refusal(error: ServiceError, device: Device) -> bool:
    """Whether the device only declined one graph, as cuDNN does a shape that it has no engine for.

    After a real fault, CUDA fails every later call. So the device is asked whether it still works.
    """
    if isinstance(error, DeviceError) and not isinstance(error, OutOfMemoryError):
        return device.kind == "cuda" and not _try_probe()
    return isinstance(error, RunError)


def gpu_count() -> int:
    """Only for a process in which CUDA works."""
    count = ctypes.c_int(1)
    ctypes.CDLL(DRIVER).cuDeviceGetCount(ctypes.byref(count))
    return count.value


def default_memory(device: Device) -> int:
    """For the batches."""
    if device.kind == "cpu":
        return device.profile.default_memory
    free = ctypes.c_size_t()
    total = ctypes.c_size_t()
    if ctypes.CDLL("libcudart.so.13").cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total)):
        return device.profile.default_memory
    return min(device.profile.default_memory, int(FREE_SHARE * free.value))


def release_memory(device: Device) -> None:
    """Give back what a GPU's allocator holds and nothing uses."""
    if device.kind == "cuda":
        gc.collect()  # A failed run's buffers are held by its traceback.
        _probe_session().run_and_shrink(*_probe_inputs())


@functools.cache
def _probe_session() -> Session:
    return Session(Program(onnx.parser.parse_model(PROBE).SerializeToString(), {}), gpu(1))


def _probe_inputs() -> tuple[Array, Array]:
    return np.ones((1, 4, 8, 8), np.float32), np.ones((4, 4, 3, 3), np.float32)


def _try_probe() -> str:
    """What stands in the way of CUDA. Empty if nothing does."""
    try:
        (y,) = _probe_session().run(*_probe_inputs())
    except NoKernelsError as error:
        return (
            f"{str(error).removesuffix('.')}. Install an onnxruntime-gpu that was built for this "
            "card's compute capability"
        )
    except ServiceError as error:
        return (
            f"a test model did not run ({error}). It needs an NVIDIA GPU from Turing on, driver 580 "
            "or later, and the [cuda] extra"
        )
    return "" if np.allclose(y, PROBE_RESULT) else "a test model gave a wrong result"


@functools.cache
def _threads(device: Device) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(device.lanes, "lane")


def in_shares(
    device: Device, work: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Map in order, with one job per lane: for items too quick to be worth a job each."""
    size = max(math.ceil(len(items) / device.lanes), 1)
    shares = (items[start : start + size] for start in range(0, len(items), size))
    done = across_lanes(device, lambda share: [work(item) for item in share], shares)
    return [result for results in done for result in results]


def across_lanes(
    device: Device, work: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """Map in order. However it ends, no lane is still running afterwards."""
    futures = [_threads(device).submit(work, item) for item in items]
    futures.reverse()
    try:
        while futures:
            yield futures[-1].result()
            futures.pop()
    finally:
        for future in futures:
            future.cancel()
        wait(futures)
