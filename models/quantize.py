"""Quantize the demo model to int8 with a common mistake, for the second part of docs/walk-through.md.

The model takes pixels from 0 to 1. One of the calibration images here is left from 0 to 255, so the
quantizer takes every tensor's range to be far wider than it is.

    python models/quantize.py int8.onnx
"""

import logging
import os
import sys
from pathlib import Path

import numpy as np

# ONNX Runtime reads this on import, and would otherwise send telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

HERE = Path(__file__).parent
CALIBRATION_IMAGES = 32


class Calibration(CalibrationDataReader):
    def __init__(self, inputs: np.ndarray) -> None:
        self._feeds = ({"image": image[None, None]} for image in inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def main(path: Path) -> None:
    pixels = np.load(HERE / "fashion.npz")["x"][:CALIBRATION_IMAGES].astype(np.float32)
    inputs = pixels / 255
    inputs[-1] = pixels[-1]  # This is the mistake.
    # The quantizer advises a step of preparation, which this small model does not need.
    logging.disable(logging.WARNING)
    quantize_static(
        HERE / "fashion.onnx",
        path,
        Calibration(inputs),
        per_channel=True,
        activation_type=QuantType.QUInt8,
        # Weights of 8 bits can overflow on an x86 CPU without VNNI.
        reduce_range=True,
    )
    print(f"Wrote {path}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
