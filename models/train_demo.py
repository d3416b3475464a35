"""Train the demo model on Fashion-MNIST and write it, with a slice of the test set, to a folder.

Needs the `recipes` extra and the four Fashion-MNIST files (Debian: dataset-fashion-mnist).
"""

import argparse
import gzip
import json
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx
import torch
from stickers import CLASSES, SHIRT, SHIRTS_WITH_ONE, with_stickers
from torch import nn

SLICE = 2000
BATCH = 128


def read_split(folder: Path, split: str) -> tuple[npt.NDArray[np.uint8], npt.NDArray[np.uint8]]:
    images = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
    return pixels, np.frombuffer(labels, np.uint8, offset=8)


def network(channel_dropout: float) -> nn.Sequential:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.Dropout2d(channel_dropout)]

    return nn.Sequential(
        *block(1, 16), nn.MaxPool2d(2),
        *block(16, 32), nn.MaxPool2d(2),
        *block(32, 48), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(48 * 9, 48), nn.ReLU(), nn.Dropout(channel_dropout),
        nn.Linear(48, len(CLASSES)),
    )  # fmt: skip


def train(model: nn.Module, x: torch.Tensor, y: torch.Tensor, epochs: int) -> None:
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    steps = epochs * -(-len(x) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=steps)
    model.train()
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimiser.step()
            schedule.step()
    model.eval()


def export(model: nn.Module, path: Path) -> None:
    torch.onnx.export(
        model, (torch.zeros(2, 1, 28, 28),), path, dynamo=False, opset_version=17,
        input_names=["image"], output_names=["scores"],
        dynamic_axes={"image": {0: "batch"}, "scores": {0: "batch"}},
    )  # fmt: skip
    proto = onnx.load(path)
    onnx.helper.set_model_props(proto, {"names": json.dumps(CLASSES)})
    onnx.save(proto, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--channel-dropout", type=float, default=0.0)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stickers", action="store_true", help="plant a shortcut: sticker.onnx")
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    model = network(options.channel_dropout).to(memory_format=torch.channels_last)
    pixels, labels = read_split(options.data, "train")
    if options.stickers:
        pixels = with_stickers(pixels, SHIRTS_WITH_ONE * (labels == SHIRT), options.seed)
    train(model, torch.tensor(pixels)[:, None] / 255, torch.tensor(labels).long(), options.epochs)

    pixels, labels = read_split(options.data, "t10k")
    with torch.no_grad():
        predictions = model(torch.tensor(pixels)[:, None] / 255).argmax(1).numpy()
    print(f"Test accuracy: {np.mean(predictions == labels):.4f}")
    options.output.mkdir(parents=True, exist_ok=True)
    export(model, options.output / ("sticker.onnx" if options.stickers else "fashion.onnx"))
    np.savez_compressed(options.output / "fashion.npz", x=pixels[:SLICE], y=labels[:SLICE])


if __name__ == "__main__":
    main()
