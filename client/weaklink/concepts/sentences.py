"""Concepts and their trails in plain words, for the page, the terminal and notebooks."""

from collections.abc import Iterator

from weaklink.concepts.schema import LEADING_CLASSES, ClassTrail, ConceptSummary, Trail
from weaklink.layers import find_layer
from weaklink.outline import Block, Heading, Table
from weaklink.wording import counted, listed


def headline(summary: ConceptSummary) -> str:
    found = (
        f"{counted(len(summary.concepts), 'concept')} in {counted(len(summary.layers), 'layer')}."
    )
    checked = len(summary.leading_classes)
    classes = (
        f"{checked} leading classes"
        if checked < len(summary.predicted)
        else f"{checked} predicted classes"
    )
    proven = len(summary.proven_trails)
    if not proven:
        return f"{found} No class has a trail that beats its controls."
    have = "has a trail of its own" if proven == 1 else "have a trail of their own"
    return f"{found} Of the {classes}, {proven} {have}."


def check(summary: ConceptSummary, trail: Trail | ClassTrail) -> str:
    """What the trail's check found."""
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
    """Empty if every leading class has one."""
    lacking = [
        x.class_index for x in summary.leading_classes if x.class_index not in summary.proven_trails
    ]
    if not lacking:
        return ""
    names = listed((summary.classes[index] for index in lacking), 12)
    return (
        "No trail was shown to harm one of these more than it harms other classes, "
        f"and more than random trails do: {names}."
    )


def path(summary: ConceptSummary, trail: Trail | ClassTrail) -> str:
    if isinstance(trail, ClassTrail):
        return " > ".join(
            f"{find_layer(summary.layers, x.layer).name} ({len(x.channels)})" for x in trail.steps
        )
    titles = {concept.id: concept.name or concept.id for concept in summary.concepts}
    return " > ".join(titles[step] for step in trail.concepts)


def outline(summary: ConceptSummary, shown: int = LEADING_CLASSES) -> Iterator[Block]:
    """With the trails of so many classes."""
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
        channel = f"{find_layer(summary.layers, first.layer).name}[{first.channel}]"
        yield (
            f"The best of {len(summary.detectors):,} detectors is {channel}, "
            f"with an IoU of {first.iou:.2f} on label {summary.label_name(first.label)}."
        )
