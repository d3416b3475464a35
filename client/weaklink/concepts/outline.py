"""A network's concepts and trails, for the terminal and for notebooks."""

from collections.abc import Iterator

from weaklink.concepts.schema import ConceptSummary
from weaklink.layers import find_layer
from weaklink.outline import Block, Heading, Table


def outline_of(summary: ConceptSummary, shown: int) -> Iterator[Block]:
    """With so many classes."""
    best = {trail.class_index: trail for trail in reversed(summary.trails)}
    titles = {concept.id: concept.name or concept.id for concept in summary.concepts}
    yield Heading(
        f"Found {len(summary.concepts)} concepts (groups of similar channels) in {len(summary.layers)} layers, "
        f"with trails to {len(best)} of the {len(summary.predicted)} predicted classes."
    )
    rows = []
    for found in summary.predicted[:shown]:
        name = summary.classes[found.class_index]
        if trail := best.get(found.class_index):
            rows.append(
                [name, f"{trail.score:.2f}", " > ".join(titles[step] for step in trail.concepts)]
            )
        elif found.threshold:
            rows.append([name, "-", f"none until --threshold is below {found.threshold:.3g}"])
        else:
            rows.append([name, "-", "none"])
    yield Table(["Class", ">Score", "Best trail"], rows)
    if summary.detectors:
        first = summary.detectors[0]
        channel = f"{find_layer(summary.layers, first.layer).name}[{first.channel}]"
        yield (
            f"The best of {len(summary.detectors):,} detectors is {channel}, "
            f"with an IoU of {first.iou:.2f} on label {first.label}."
        )
