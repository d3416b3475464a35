"""`weaklink audit` and `weaklink demo`."""

import contextlib
import sys
from collections.abc import Iterator
from enum import StrEnum
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from weaklink.cli import options as shared
from weaklink.cli.concepts import print_concepts
from weaklink.cli.summary import print_summary


class Suppress(StrEnum):
    zero = "zero"
    mean = "mean"


class EdgeWeight(StrEnum):
    flips = "flips"
    pairs = "pairs"


@contextlib.contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        raise


def _holdout(text: str) -> float | Path:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return Path(text)


def audit(
    model: shared.ModelPath,
    data: Annotated[
        Path,
        Argument(
            metavar="DATA", help="A folder of class folders, a CSV of paths and labels, or an .npz."
        ),
    ],
    output: shared.Output,
    layer: shared.Layers = None,
    holdout: Annotated[
        str, Option(metavar="FRACTION|DATA", help="The images that are scored but not swept.")
    ] = "0.2",
    sample: Annotated[
        int | None, Option(metavar="N", help="Sweep at most this many images.")
    ] = None,
    time_budget: Annotated[
        str | None, Option(metavar="10m", help="Sweep a balanced sample that fits in this time.")
    ] = None,
    seed: shared.Seed = 0,
    classes: shared.Classes = None,
    trust_labels: shared.TrustLabels = False,
    scores: shared.Scores = "",
    suppress: Annotated[
        Suppress, Option(help="What a suppressed channel becomes.")
    ] = Suppress.zero,
    edge_weight: Annotated[
        EdgeWeight, Option(help="What a graph's edges count.")
    ] = EdgeWeight.flips,
    no_images: shared.NoImages = False,
    preprocess: shared.Preprocess = None,
    size: shared.Size = None,
    resize: shared.Resize = None,
    fit: shared.Fit = None,
    interpolation: shared.Interpolation = None,
    bits: shared.Bits = None,
    scale: shared.Scale = None,
    mean: shared.Mean = None,
    std: shared.Std = None,
    channel_order: shared.ChannelOrder = None,
    server: shared.Server = None,
    cluster: shared.Cluster = None,
    device: shared.Device = shared.DeviceName.auto,
    memory: Annotated[
        str | None,
        Option(
            metavar="1GiB", help="Bounds the memory of the batches.", rich_help_panel=shared.SERVICE
        ),
    ] = None,
) -> None:
    """Suppress each channel in turn, and find those that predictions hang on."""
    how_to_read = shared.data_options(locals())
    budget = shared.seconds(time_budget)
    batch_memory = shared.size_in_bytes(memory)
    with _resumable(), shared.connect(server, device, cluster) as client:
        result = client.audit(
            model,
            data,
            output,
            layers=layer or (),
            holdout=_holdout(holdout),
            sample=sample,
            seed=seed,
            suppress=suppress.value,
            edge_weight=edge_weight.value,
            scores=scores,
            time_budget=budget,
            memory=batch_memory,
            images=not no_images,
            **how_to_read,
        )
    print_summary(result)


def demo(
    output: shared.Output = Path("weaklink-demo"),
    server: shared.Server = None,
    device: shared.Device = shared.DeviceName.auto,
) -> None:
    """Audit a small Fashion-MNIST classifier that comes with weaklink, and show its concepts."""
    model, data = (str(files("weaklink_models") / name) for name in ("fashion.onnx", "fashion.npz"))
    with _resumable(), shared.connect(server, device) as client:
        result = client.audit(model, data, output, preprocess="unit")
        concepts = client.concepts(model, data, output / "concepts", preprocess="unit")
    print_summary(result)
    print()
    print_concepts(concepts, shown=3)
