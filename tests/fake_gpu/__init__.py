"""Run ONNX Runtime's real CUDA provider with no GPU.

card.c stands in for NVIDIA's libraries, and twin/ works out on the CPU the numbers that its kernels
do not. So this shows where nodes are placed, how much memory is held, and how faults are handled.
It shows nothing of a GPU's speed, of its rounding, or of the workspaces that cuDNN would take.
"""

import ctypes
import importlib.util
import mmap
import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
# Where pip has put nvidia-cuda-runtime and nvidia-cuda-crt, outside the environment. Inside it,
# the real libraries would be loaded.
HEADERS = "WEAKLINK_TEST_CUDA_HEADERS"
LIBRARIES = (
    "libcuda.so.1", "libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcurand.so.10",
    "libcudnn.so.9",
)  # fmt: skip
LAUNCH_FAILURE = 719
NO_DEVICE = 100


class Card(ctypes.Structure):
    """As in card.c."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            "capacity",
            "peak",
            "launches",
            "bad_launches",
            "next_fault",
            "lacks_kernels",
            "refused_channels",
            "driver_status",
        )
    )


def _symbols(*arguments):
    lines = subprocess.check_output(["nm", *arguments], text=True).splitlines()
    return {line.split()[-1].partition("@")[0] for line in lines}


def _wanted_by_the_provider():
    package = Path(importlib.util.find_spec("onnxruntime").origin).parent
    provider = package / "capi/libonnxruntime_providers_cuda.so"
    linked = {x for x in _symbols("-D", "--undefined-only", provider) if re.match("_*cu", x)}
    # It looks cuDNN's functions up by name, as it needs them.
    with provider.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return linked | {x.decode() for x in re.findall(rb"cudnn[A-Z]\w*(?=\0)", data)}


def build(folder):
    """Make the libraries in this folder."""
    include = Path(os.environ[HEADERS], "nvidia/cu13/include")
    compiler = ["gcc", "-O1", "-fPIC", "-Wall", "-Werror"]
    subprocess.run(
        [*compiler, "-isystem", include, "-c", HERE / "card.c", "-o", folder / "card.o"], check=True
    )
    missing = _wanted_by_the_provider() - _symbols("--defined-only", folder / "card.o")
    functions = [
        f"int {name}(void **made) {{ *made = __builtin_calloc(1, 128); return 0; }}"
        if name.startswith("cudnnCreate")
        else f"int {name}(void) {{ return 0; }}"
        for name in sorted(missing)
    ]
    (folder / "rest.c").write_text("\n".join(functions))
    parts = [folder / "card.o", folder / "rest.c"]
    subprocess.run([*compiler, "-shared", *parts, "-o", folder / "libfake.so"], check=True)
    for name in LIBRARIES:
        (folder / name).symlink_to("libfake.so")
    return folder


def insert_card(libraries, path, capacity):
    """A card of so many bytes, and the environment of a process that is to use it."""
    path.write_bytes(bytes(Card(capacity=capacity)))
    with path.open("r+b") as file:
        card = Card.from_buffer(mmap.mmap(file.fileno(), 0))
    environment = {
        "FAKE_GPU_CARD": str(path),
        "LD_LIBRARY_PATH": str(libraries),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE / "twin"), os.getenv("PYTHONPATH")])),
    }
    return card, environment
