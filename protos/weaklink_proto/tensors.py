"""NumPy arrays to and from the wire."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from weaklink_proto.v1 import weaklink_pb2 as pb

Array = npt.NDArray[Any]
DTYPES = ("float16", "float32", "float64", "uint8", "int8", "uint16", "int16", "int32", "int64")


def encode(array: Array) -> pb.Tensor:
    tensor = pb.Tensor()
    encode_into(tensor, array)
    return tensor


def encode_into(tensor: pb.Tensor, array: Array) -> None:
    """Fill a message's own field, which saves copying a large array into it afterwards."""
    tensor.dtype = array.dtype.name
    tensor.shape[:] = array.shape
    tensor.data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def decode(tensor: pb.Tensor) -> Array:
    """Raises ValueError if the type is unknown or the bytes do not fill the shape."""
    if tensor.dtype not in DTYPES:
        raise ValueError(f"A tensor's type is {tensor.dtype!r}. Send one of {', '.join(DTYPES)}.")
    dtype = np.dtype(tensor.dtype).newbyteorder("<")
    shape = list(tensor.shape)
    data = tensor.data
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError(f"A {tensor.dtype} tensor of shape {shape} came with {len(data)} bytes.")
    return np.frombuffer(data, dtype).reshape(shape)
