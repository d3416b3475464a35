"""A screen's time beside the exact sweep's and the suffix loop's, and the share of the flips that it finds.

The screen's time is all of it, from the uploaded model on: tuning, gradients, the images that it
sweeps in full, and its sample. The exact sweep and the suffix loop are timed on a few images once
they are ready, and scaled to all of them. The exact flips are cached, since they take far longer.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import psutil

import weaklink
from common import CACHE, hardware, images, model_path
from weaklink import remote
from weaklink.audit.screen.rounds import Screen
from weaklink.inputs import Inputs, as_inputs
from weaklink.layers import sweep_cost
from weaklink.model import Model

MODELS = ["mobilenetv3_small_100", "efficientnet_b0", "resnet18", "resnet50", "inception_v3"]
# The exact sweep is timed on about this many multiply-adds, and cached in parts of that size.
TIMED_MULTIPLY_ADDS = 1e12
HEADERS = [
    "Model", "Images", "Exact flips", "Found", "Bound", "Pairs run", "Their cost", "Screen",
    "Exact sweep", "Suffix loop",
]  # fmt: skip


def clocks() -> np.ndarray:
    """Read the clock, and the CPU seconds of this process and the service."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return np.array([time.perf_counter(), sum(sum(x.cpu_times()[:2]) for x in family)])


def counted(rows: Iterable[int], tables: Iterable[tuple[str, np.ndarray]]) -> Counter:
    rows = list(rows)
    return Counter(
        (rows[flip["image"]], tensor, *(int(flip[x]) for x in ("channel", "decision", "after")))
        for tensor, flips in tables
        for flip in flips
    )


def cached_images(name: str, folder: Path, count: int, path: Path) -> np.ndarray:
    """They are shuffled, as an audit's are."""
    if not path.exists():
        x = images(name, folder, count)
        np.save(path, x[np.random.default_rng(0).permutation(len(x))])
    return np.load(path, mmap_mode="r")


def exact_flips(model: Model, inputs: Inputs, folder: Path, wanted: int, step: int) -> tuple:
    """Give the flips of at least the first `wanted` images, and how many images that is."""
    folder.mkdir(exist_ok=True)
    flips = Counter()
    done = 0
    while done < inputs.count and ((path := folder / f"{done}.npz").exists() or done < wanted):
        if not path.exists():
            batch = remote.sweep_rows(model, inputs, range(done, min(done + step, inputs.count)))
            arrays = {}
            for layer, shifts in batch.shifts.items():
                arrays[f"shifts:{layer}"] = shifts
                arrays[f"flips:{layer}"] = np.concatenate([y for x, y in batch.flips if x == layer])
            np.savez(path, **arrays)
        with np.load(path) as saved:
            rows = range(done, done + len(saved[f"shifts:{model.chosen[0]}"]))
            flips += counted(rows, [(x, saved[f"flips:{x}"]) for x in model.chosen])
        done = rows.stop
    return flips, done


def measure(name: str, options: argparse.Namespace) -> list[str]:
    title = Path(name).stem
    cache = options.cache or CACHE / f"exact-{options.count}"
    cache.mkdir(parents=True, exist_ok=True)
    x = cached_images(name, options.images, options.count, cache / f"{title}.npy")
    inputs = as_inputs(x)
    with weaklink.connect(device="cpu") as client:
        model = client.upload(model_path(name))
        started = clocks()
        screen = Screen(model, inputs, range(len(x)), options.seed)
        found = sum((counted(batch.rows, batch.flips) for _, batch in screen.run()), Counter())
        screened = clocks() - started

        few = int(np.clip(TIMED_MULTIPLY_ADDS / sweep_cost(model.layers), 2, len(x) / 2))
        started = clocks()
        list(remote.sweep(model, inputs.subset(range(few))))
        swept = (clocks() - started) * len(x) / few
        wanted = len(x) if options.exact is None else options.exact
        exact, known = exact_flips(model, inputs, cache / title, wanted, few)

    if any(flip[0] < known for flip in found - exact):
        raise SystemExit(f"The screen of {title} found a flip that the exact sweep lacks.")
    coverage = screen.coverage
    cells = [
        title,
        str(len(x)),
        f"{exact.total():,}" + (f" in {known}" if known < len(x) else ""),
        f"{(found & exact).total() / exact.total():.1%}" if exact else "",
        f"{coverage.recall_bound:.1%}",
        f"{coverage.share_run:.1%}",
        f"{coverage.cost_share:.1%}",
        f"{screened[0]:.0f} s ({screened[1]:.0f} CPU)",
        f"{swept[0] / screened[0]:.1f}x ({swept[1] / screened[1]:.1f}x)",
    ]
    # The suffix loop is written for the timm classifiers.
    if options.no_loop or model.task != "classify":
        return [*cells, ""]
    import peers

    layers = [layer.model_dump() for layer in model.layers]
    return [
        *cells,
        f"{peers.suffix_loop(name, layers, np.array(x[:1])) * len(x) / screened[0]:.1f}x",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="a name, or an ONNX file")
    parser.add_argument("--images", type=Path, required=True, help="a folder of photographs")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="a folder for one choice of images")
    parser.add_argument("--exact", type=int, help="check the recall on only this many images")
    parser.add_argument("--no-loop", action="store_true", help="leave out the suffix loop")
    options = parser.parse_args()
    print(f"{hardware()}. The last two columns say how many times as long each takes.\n")
    print("| " + " | ".join(HEADERS) + " |\n" + "|---" * len(HEADERS) + "|")
    for name in options.models:
        print("| " + " | ".join(measure(name, options)) + " |", flush=True)


if __name__ == "__main__":
    main()
