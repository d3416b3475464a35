"""Gradients and feature visualization against PyTorch: error, time for a step, and what is drawn."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import timm
import torch

import weaklink
from common import TIMM, hardware, images, model_path
from weaklink import remote
from weaklink.inputs import as_inputs
from weaklink_service.analyses.parameterization import COLOURS

TARGETS = 8
STEPS = 16
MEAN, STD = (torch.tensor(x)[:, None, None] for x in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))


def pytorch(name: str) -> torch.nn.Module:
    return timm.create_model(TIMM[name], pretrained=True).eval().requires_grad_(False)


def gradient_errors(client: weaklink.Client, name: str, x: np.ndarray) -> str:
    """Ours against PyTorch's, and PyTorch's own against float64: the median and worst image.

    Where rounding puts a unit on the other side of a ReLU's kink, any two float32 runs differ.
    """

    def theirs(dtype: torch.dtype) -> np.ndarray:
        given = torch.tensor(x, dtype=dtype, requires_grad=True)
        pytorch(name).to(dtype)(given)[:, 207].sum().backward()
        return given.grad.numpy()

    def error(got: np.ndarray, expected: np.ndarray) -> str:
        each = [
            np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(got, expected, strict=True)
        ]
        return f"{np.median(each):.0e}, {max(each):.0e}"

    ours = client.upload(model_path(name)).gradient(x, 207)
    single = theirs(torch.float32)
    return f"{error(ours, single)} | {error(single, theirs(torch.float64))}"


def pytorch_step(name: str, rows: int, layout: torch.memory_format) -> float:
    """Seconds for one target's step: Fourier image, shift, model, penalties, backward and Adam."""
    model = pytorch(name).to(memory_format=layout)
    frequency = torch.hypot(torch.fft.fftfreq(224)[:, None], torch.fft.rfftfreq(224)).clamp(
        min=1 / 224
    )
    spectrum = (0.01 * torch.randn(rows, 3, 224, 113, 2)).requires_grad_()
    optimiser = torch.optim.Adam([spectrum], 0.05)

    def step() -> None:
        waves = torch.fft.irfft2(torch.view_as_complex(spectrum) * (0.35 / frequency), norm="ortho")
        pixels = torch.einsum("ij,njhw->nihw", torch.from_numpy(COLOURS), waves).sigmoid()
        x = (pixels.roll((3, 5), (2, 3)) - MEAN) / STD
        scores = model(x.contiguous(memory_format=layout))[range(rows), range(rows)]
        penalty = (
            pixels.diff(dim=2).abs().mean()
            + pixels.diff(dim=3).abs().mean()
            + pixels.square().mean()
        )
        optimiser.zero_grad()
        (penalty - scores.sum()).backward()
        optimiser.step()

    step(), step()
    started = time.perf_counter()
    for _ in range(count := STEPS * 4 // rows):
        step()
    return (time.perf_counter() - started) / count / rows


def our_step(client: weaklink.Client, name: str) -> float:
    """Through gRPC. The difference between a long and a short run leaves out building the graphs."""
    model = client.upload(model_path(name))
    times = []
    for steps in (1, 1, 1 + 2 * STEPS):
        started = time.perf_counter()
        client.visualize(model, for_classes=range(TARGETS), steps=steps, preprocess="imagenet")
        times.append(time.perf_counter() - started)
    return (times[2] - times[1]) / (2 * STEPS) / TARGETS


def above_real(client: weaklink.Client, x: np.ndarray, output: Path | None) -> str:
    """Seeded live channels of ResNet-18's two deepest layers, against their means on photographs."""
    model = client.upload(model_path("resnet18"))
    real = list(remote.summarize(model, as_inputs(x)))
    generator = np.random.default_rng(0)
    channels = []
    for layer in model.layers[-2:]:
        live = np.flatnonzero(np.max([image[layer.tensor].maximum for image in real], axis=0) > 0)
        channels += [
            (layer.tensor, int(index)) for index in generator.choice(live, 10, replace=False)
        ]
    drawings = client.visualize(model, output, channels=channels, preprocess="imagenet")
    drawn = remote.summarize(model, as_inputs(np.stack([drawing.x for drawing in drawings])))
    ratios = [
        own[layer].mean[index] / np.quantile([image[layer].mean[index] for image in real], 0.99)
        for own, (layer, index) in zip(drawn, channels, strict=True)
    ]
    return f"{np.sum(np.array(ratios) > 1)} of {len(ratios)}, by a median factor of {np.median(ratios):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="a folder of photographs")
    parser.add_argument("--draw", type=Path, help="also draw 20 channels, into this folder")
    options = parser.parse_args()
    warnings.simplefilter("ignore", weaklink.WeaklinkWarning)  # One step does not always rise.
    print(
        f"{hardware()}\n\n| Model | Error | PyTorch's own | weaklink step | PyTorch step |\n|---|---|---|---|---|"
    )
    with weaklink.connect(device="cpu") as client:
        for name in ("resnet18", "mobilenetv3_small_100"):
            error = gradient_errors(client, name, images(name, options.images, 24))
            ours = our_step(client, name)
            layouts = torch.channels_last, torch.contiguous_format
            theirs = min(
                pytorch_step(name, rows, layout) for rows in (2, TARGETS) for layout in layouts
            )
            print(f"| {name} | {error} | {1e3 * ours:.1f} ms | {1e3 * theirs:.1f} ms |", flush=True)
        if options.draw:
            x = images("resnet18", options.images, 500)
            print(
                f"\nAbove the 99th percentile of {len(x)} images: {above_real(client, x, options.draw)}"
            )


if __name__ == "__main__":
    main()
