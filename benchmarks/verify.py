"""Check full-size pretrained architectures: their default layers, and a sample of their flips."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import weaklink
from common import ROOT, images, model_path

sys.path.append(str(ROOT / "tests"))

CHANNELS = {
    "resnet18": [64, 64, 128, 256, 512],
    "resnet50": [64, 256, 512, 1024, 2048],
    "vgg16": [64, 128, 256, 512, 512, 4096, 4096],
    "inception_v3": [32, 64, 80, 192, 288, 768, 2048],
    "efficientnet_b0": [16, 24, 40, 112, 1280],
    "mobilenetv3_small_100": [16, 16, 24, 48, 576, 1024],
}


def verify(name: str, folder: Path | None, count: int, sample: int, output: Path) -> bool:
    from oracle import Oracle
    from support import flip_set

    x = images(name, folder, 16 * count)
    with weaklink.connect() as client:
        model = client.upload(model_path(name))
        scores = np.sort(model.predict(x), axis=1)
        # The closest calls have the most flips.
        x = x[np.argsort(scores[:, -1] - scores[:, -2])[:count]]
        output.mkdir(parents=True, exist_ok=True)
        np.savez(output / f"{name}.npz", x=x, y=model.predict(x).argmax(axis=1))
        audit = client.audit(model, output / f"{name}.npz", output / name, holdout=0)
    channels = [layer.channels for layer in audit.layers]
    wrong = Oracle(model_path(name), audit.layers).disagreements(x, flip_set(audit), sample=sample)
    print(
        f"{name}: layers {channels}, {len(audit.flips)} flips, {len(wrong)} disagreements",
        flush=True,
    )
    return channels == CHANNELS[name] and not wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CHANNELS), metavar="MODEL")
    parser.add_argument("--images", type=Path, help="a folder of photographs")
    parser.add_argument("--count", type=int, default=1, help="images to sweep")
    parser.add_argument("--sample", type=int, default=40, help="flips, and other pairs, to check")
    parser.add_argument("--keep", type=Path, help="a folder to keep the inputs and audits in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rest = options.images, options.count, options.sample, options.keep or Path(scratch)
        passed = [verify(name, *rest) for name in options.models]
    sys.exit(not all(passed))


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    main()
