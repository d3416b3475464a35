"""`weaklink concepts` and `weaklink uncertainty`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from weaklink.cli import options as shared
from weaklink.cli.output import reading, say, table
from weaklink.record.folder import REPORT
from weaklink.record.schema import find_layer
from weaklink.study.concepts import THRESHOLD
from weaklink.study.result import Concepts

SHOWN = 10
AnyData = Annotated[
    Path,
    Argument(
        metavar="DATA", help="A folder of images, with or without class folders; a CSV; or an .npz."
    ),
]


class ClusterBy(StrEnum):
    filters = "filters"
    activations = "activations"


def concepts(
    model: shared.ModelPath,
    data: AnyData,
    output: shared.Output,
    masks: Annotated[
        Path | None, Option(metavar="DIR", help="Label masks, named as the images are.")
    ] = None,
    binary_masks: Annotated[
        bool, Option("--binary-masks", help="Take any value but 0 as one label.")
    ] = False,
    layer: shared.Layers = None,
    names: shared.Names = None,
    cluster_by: Annotated[ClusterBy, Option(help="What makes channels alike.")] = ClusterBy.filters,
    distance: Annotated[
        float | None, Option(metavar="X", help="Cut the tree here, instead of by silhouette.")
    ] = None,
    threshold: Annotated[
        float, Option(metavar="X", help="The score that an edge must pass.")
    ] = THRESHOLD,
    sample: Annotated[int | None, Option(metavar="N", help="Use at most this many images.")] = None,
    seed: shared.Seed = 0,
    classes: shared.Classes = None,
    trust_labels: shared.TrustLabels = False,
    scores: shared.Scores = "",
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
) -> None:
    """Show the concepts that a network learned, and the trails from them to its classes."""
    how_to_read = shared.data_options(locals())
    with shared.connect(server, device, cluster) as client:
        result = client.concepts(
            model, data, output, masks=masks, binary_masks=binary_masks, layers=layer or (), names=names,
            cluster_by=cluster_by.value, distance=distance, threshold=threshold, sample=sample, seed=seed,
            scores=scores, images=not no_images, **how_to_read,
        )  # fmt: skip
    reading(result.summary.reading)
    print_concepts(result)


def print_concepts(result: Concepts, shown: int = SHOWN) -> None:
    summary = result.summary
    best = {trail.class_index: trail for trail in reversed(result.trails)}
    titles = {concept.id: concept.name or concept.id for concept in result.concepts}
    say(
        f"Found {len(result.concepts)} concepts (groups of similar channels) in {len(summary.layers)} layers, "
        f"with trails to {len(best)} of the {len(summary.predicted)} predicted classes.",
        "bold",
    )
    rows = []
    for found in summary.predicted[:shown]:
        if trail := best.get(found.class_index):
            cells = [f"{trail.score:.2f}", " > ".join(map(titles.__getitem__, trail.concepts))]
        else:
            cells = [
                "-",
                f"none until --threshold is below {found.threshold:.3g}"
                if found.threshold
                else "none",
            ]
        rows.append([summary.classes[found.class_index], *cells])
    table(["Class", ">Score", "Best trail"], rows)
    for x in result.detectors[:1]:
        channel = f"{find_layer(summary.layers, x.layer).name}[{x.channel}]"
        say(
            f"The best of {len(result.detectors):,} detectors is {channel}, "
            f"with an IoU of {x.iou:.2f} on label {x.label}."
        )
    say(f"Open {result.folder}/{REPORT} to see them.")


def uncertainty(
    model: shared.ModelPath,
    data: AnyData,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="DIR", help="A folder for the full ranking, and any maps."
        ),
    ] = None,
    layer: shared.Layers = None,
    passes: Annotated[int, Option(metavar="N", help="Runs of each image.")] = 50,
    rate: Annotated[
        float, Option(metavar="X", help="The share of channels dropped in each.")
    ] = 0.2,
    seed: shared.Seed = 0,
    classes: shared.Classes = None,
    trust_labels: shared.TrustLabels = False,
    scores: shared.Scores = "",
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
) -> None:
    """Rank images, or map pixels, by how much dropout changes the prediction."""
    how_to_read = shared.data_options(locals())
    with shared.connect(server, device, cluster) as client:
        result = client.uncertainty(
            model,
            data,
            output,
            layers=layer or (),
            passes=passes,
            rate=rate,
            seed=seed,
            scores=scores,
            **how_to_read,
        )
    reading(result.reading)
    measure = "Uncertainty" if result.own_dropout else "Sensitivity to dropout"
    say(
        f"{measure}, from {passes} passes at {', '.join(x.name for x in result.layers)}. The highest:",
        "bold",
    )
    rows = [
        [x["image"], f"{x['uncertainty']:.4f}", f"{x['baseline']:.4f}"]
        for x in result.images[:SHOWN].to_pylist()
    ]
    table(["Image", ">Variance", ">1 - top probability"], rows)
    if result.auroc is not None:
        say(
            f"It ranks the errors with an AUROC of {result.auroc:.3f}; "
            f"one pass's 1 - top probability has {result.baseline_auroc:.3f}."
        )
    say(f"Saved in {output}." if output else "Give -o DIR to save the full ranking, and any maps.")
