"""The exported Grad-CAM map, in a stock ONNX Runtime session, against PyTorch's."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch

import weaklink
from common import TIMM, images, model_path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort

# The module that makes the default layer.
MODULES = {
    "resnet18": "layer4",
    "inception_v3": "Mixed_7c",
    "mobilenetv3_small_100": "blocks",
    "efficientnet_b0": "bn2",
}


def pytorch_maps(name: str, x: np.ndarray) -> np.ndarray:
    model = timm.create_model(TIMM[name], pretrained=True).eval()
    outputs = []
    model.get_submodule(MODULES[name]).register_forward_hook(lambda *call: outputs.append(call[2]))
    (slopes,) = torch.autograd.grad(model(torch.from_numpy(x)).max(1).values.sum(), outputs)
    return (slopes.mean((2, 3), keepdim=True) * outputs[0]).sum(1).relu().detach().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="a folder of photographs")
    folder = parser.parse_args().images
    with weaklink.connect() as client, tempfile.TemporaryDirectory() as scratch:
        for name in MODULES:
            x = images(name, folder, 8)
            path = client.export_map(model_path(name), Path(scratch, f"{name}.onnx")).path
            (before,), (after, maps) = (
                ort.InferenceSession(file).run(None, {"image": x})
                for file in (model_path(name), path)
            )
            pairs = zip(maps, pytorch_maps(name, x), strict=True)
            lowest = min(np.corrcoef(own.ravel(), theirs.ravel())[0, 1] for own, theirs in pairs)
            change = np.abs(after - before).max()
            print(
                f"{name}: lowest correlation {lowest:.6f}; largest change of a score {change:.1g}"
            )


if __name__ == "__main__":
    main()
