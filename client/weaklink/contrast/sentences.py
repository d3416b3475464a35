"""A contrast in plain words, for the page, the terminal and notebooks."""

from collections.abc import Iterator

from weaklink.contrast.record import ContrastSummary, FlippingChannel, PairConcept
from weaklink.outline import Block, Heading, Table
from weaklink.wording import counted, listed


def headline(summary: ContrastSummary) -> str:
    first, second = (summary.classes[index] for index in summary.settings.pair)
    if not (count := len(summary.concepts)):
        return f"No concept was shown to tell {first} from {second}."
    return f"{counted(count, 'concept')} {'tells' if count == 1 else 'tell'} {first} from {second}."


def errors(summary: ContrastSummary) -> str:
    first, second = (summary.classes[index] for index in summary.settings.pair)
    return (
        f"The model takes {summary.errors[0]} of {summary.images[0]} images of {first} for {second}, "
        f"and {summary.errors[1]} of {summary.images[1]} the other way."
    )


def why_none(summary: ContrastSummary) -> str:
    return (
        f"None of {counted(len(summary.candidates), 'group')} of similar segments both moves the "
        "model towards one class and is clearly more common in that class's images. The two may "
        "differ in their whole shape, or not at all. More images (--sample) or an earlier layer "
        "(--layer) may find a smaller difference."
    )


def evidence(summary: ContrastSummary, concept: PairConcept) -> str:
    index = concept.class_index
    other = summary.other_class(index)
    return (
        f"It is in {concept.own_images} of {summary.images_of(index)} images of {summary.classes[index]}, "
        f"and {concept.other_images} of {summary.images_of(other)} of {summary.classes[other]}. "
        f"More of it moves the model towards {summary.classes[index]} in {concept.tcav:.0%} of all the images."
    )


def carriers(summary: ContrastSummary, concept: PairConcept) -> str:
    """Name the channels that carry the concept, first those that also flip the pair."""
    flipping = summary.flipping_carriers(concept)
    others = [x.channel for x in concept.carriers if x.channel not in flipping]
    parts = []
    if flipping:
        names = listed(map(summary.channel_name, flipping), 8)
        parts.append(f"Of the channels that flip the pair, it is carried by {names}.")
    if others:
        names = listed(map(summary.channel_name, others))
        parts.append(f"It is {'also ' if flipping else ''}carried by {names}.")
    return " ".join(parts) or "No one channel carries it."


def flips(summary: ContrastSummary, channel: FlippingChannel) -> str:
    before = summary.classes[channel.before]
    after = summary.classes[channel.after]
    return f"{before} → {after}, in {counted(channel.images, 'image')}"


def outline(summary: ContrastSummary) -> Iterator[Block]:
    yield Heading(headline(summary))
    yield errors(summary)
    if summary.screen:
        yield summary.screen.sentence
    if not summary.concepts:
        yield why_none(summary)
        if summary.leads:
            yield "The page shows what both classes hold, which may cause their confusion."
        return

    def row(concept: PairConcept) -> list[str]:
        index = concept.class_index
        flipping = summary.flipping_carriers(concept)
        return [
            concept.name,
            f"{concept.own_images} of {summary.images_of(index)}",
            f"{concept.other_images} of {summary.images_of(summary.other_class(index))}",
            f"{concept.tcav:.2f}",
            listed(map(summary.channel_name, flipping), 3) or "-",
        ]

    yield "A concept is a group of similar parts of the images. It is named after the class that it speaks for."
    headers = [
        "Concept",
        ">In its class",
        ">In the other",
        ">TCAV",
        "Flipping channels that carry it",
    ]
    yield Table(headers, [row(concept) for concept in summary.concepts])
