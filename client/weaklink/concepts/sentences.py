"""Concepts and their trails in plain words, for the page, the terminal and notebooks."""

from collections.abc import Iterator

from weaklink.concepts.schema import LEADING_CLASSES, ClassTrail, ConceptSummary, Trail
from weaklink.layers import channel_name
from weaklink.outline import Block, Heading, Table
from weaklink.wording import counted, listed


def headline(summary: ConceptSummary) -> str:
    concepts = counted(len(summary.concepts), "concept")
    opening = f"{concepts} in {counted(len(summary.layers), 'layer')}."
    checked = len(summary.leading_classes)
    which = "leading" if checked < len(summary.predicted) else "predicted"
    proven = len(summary.proven_trails)
    if not proven:
        return f"{opening} No class has a trail that beats its controls."
    have = "has a trail of its own" if proven == 1 else "have a trail of their own"
    return f"{opening} Of the {checked} {which} classes, {proven} {have}."


def check(summary: ConceptSummary, trail: Trail | ClassTrail) -> str:
    """Say what is left of the class without the trail, and without each control."""
    left = "a Dice of {:.2f}" if summary.segmentation else "{:.0%}"
    if isinstance(trail, ClassTrail):
        opening = f"On {trail.images} images that did not choose it, setting this trail to its means leaves"
    else:
        opening = "Zeroing this trail leaves"
    text = f"{opening} {left.format(trail.kept)}{'' if summary.segmentation else ' of the predictions'}."
    text += f" Random trails of the same sizes leave {left.format(trail.random_kept)}."
    if trail.others_kept is not None:
        text += f" The other classes keep {left.format(trail.others_kept)}."
    return text


def without_a_trail(summary: ConceptSummary) -> str:
    """Name the leading classes that have no proven trail. The text is empty if there are none."""
    leading = [predicted.class_index for predicted in summary.leading_classes]
    lacking = [summary.classes[index] for index in leading if index not in summary.proven_trails]
    if not lacking:
        return ""
    return (
        "No trail was shown to harm one of these more than it harms other classes, "
        f"and more than random trails do: {listed(lacking, 12)}."
    )


def path(summary: ConceptSummary, trail: Trail | ClassTrail) -> str:
    if isinstance(trail, ClassTrail):
        names = {layer.tensor: layer.name for layer in summary.layers}
        return " > ".join(f"{names[step.layer]} ({len(step.channels)})" for step in trail.steps)
    titles = {concept.id: concept.name or concept.id for concept in summary.concepts}
    return " > ".join(titles[step] for step in trail.concepts)


def outline(summary: ConceptSummary, shown: int = LEADING_CLASSES) -> Iterator[Block]:
    """Lay out the result for the terminal or a notebook, with the trails of this many classes."""
    yield Heading(headline(summary))
    yield "A concept is a group of one layer's channels, and a trail is a path of them to a class."
    if trails := list(summary.proven_trails.values())[:shown]:
        rows = [
            [
                summary.classes[x.class_index],
                path(summary, x),
                *("-" if y is None else f"{y:.0%}" for y in (x.kept, x.others_kept, x.random_kept)),
            ]
            for x in trails
        ]
        yield "Each figure is what is left without the trail. In brackets is a step's number of channels."
        yield Table(["Class", "Trail", ">The class", ">Others", ">Random trail"], rows)
    if (left_out := len(summary.proven_trails) - shown) > 0:
        yield f"The page has {counted(left_out, 'more trail')}."
    if text := without_a_trail(summary):
        yield text
    if summary.detectors:
        first = summary.detectors[0]
        channel = channel_name(summary.layers, (first.layer, first.channel))
        yield (
            f"The best of {len(summary.detectors):,} detectors is {channel}, "
            f"with an IoU of {first.iou:.2f} on label {summary.label_name(first.label)}."
        )
