"""Choose the device. What a build lists says nothing of the machine, so run a convolution."""

import ctypes
import functools
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np
import onnx.parser

from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.engine.runtime import Device, Session, preload_cuda
from weaklink_service.errors import DeviceError, ServiceError
from weaklink_service.graph.program import Program

MOST_LANES = 16
# On CUDA, one lane copies and launches while the other's batch computes.
GPU = Device("cuda", lanes=2, fixed_shapes=True)
PROBE = """
<ir_version: 7, opset_import: ["" : 13]>
probe (float[1, 4, 8, 8] x, float[4, 4, 3, 3] w) => (float[1, 4, 6, 6] y) { y = Conv(x, w) }
"""

Item = TypeVar("Item")
Result = TypeVar("Result")


def cpu(cores: int) -> Device:
    """A batch per core beats splitting each operator: small operators do not split well."""
    lanes = min(cores, MOST_LANES)
    return Device("cpu", lanes, threads=cores - lanes + 1)


def choose(wanted: str, cores: int) -> Device:
    if wanted == "cpu":
        return cpu(cores)
    if not (obstacle := preload_cuda() or _try_convolution()):
        return GPU
    if wanted == "cuda":
        raise DeviceError(f"CUDA cannot be used: {obstacle}.", pb.ERROR_REASON_CUDA_UNUSABLE)
    return cpu(cores)


def gpu_count() -> int:
    """Only for a process in which CUDA works."""
    count = ctypes.c_int(1)
    ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(count))
    return count.value


def _try_convolution() -> str:
    program = Program(onnx.parser.parse_model(PROBE).SerializeToString(), {})
    x = np.ones((1, 4, 8, 8), np.float32)
    w = np.ones((4, 4, 3, 3), np.float32)
    try:
        (y,) = Session(program, GPU).run(x, w)
    except ServiceError as error:
        return (
            f"a test convolution did not run ({error}). It needs an NVIDIA GPU, driver 580 or "
            "later, and the [cuda] extra"
        )
    return "" if np.allclose(y, 36) else "a test convolution gave a wrong result"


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
