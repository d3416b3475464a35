"""From the model's responses to tested concepts, and the channels that carry them. No model is run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.confusion.dictionary import Dictionary
from weaklink.contrast.groups import GROUPS
from weaklink.contrast.record import Carrier, Example, FlippingChannel, PairConcept
from weaklink.contrast.segments import Segment
from weaklink.contrast.tcav import Tcav
from weaklink.layers import Channel
from weaklink.statistics import auroc, p_lower

# The chance of any false concept is at most 5%, over all the groups and both classes.
ALPHA = 0.05 / (2 * GROUPS)
EXAMPLES = 8
CARRIERS = 4
# A channel carries a concept if it singles out its segments this well.
LEAST_AUROC = 0.8
# For each of the two directions.
SHOWN_CHANNELS = 12


@dataclass(frozen=True)
class SegmentedImages:
    pair: tuple[int, int]
    # For each image.
    ids: list[str]
    labels: Array
    segments: list[Segment]
    # By tensor name, each channel's mean on each segment: [segments, channels].
    responses: Mapping[str, Array]

    def images_of(self, rows: Array) -> Array:
        return np.array([self.segments[row].image for row in rows], int)

    def one_for_each_image(self, rows: Array) -> Array:
        _, firsts = np.unique(self.images_of(rows), return_index=True)
        return np.asarray(rows[np.sort(firsts)])

    def singling_out(self, channel: Channel, members: Array) -> float:
        is_member = np.zeros(len(self.segments), bool)
        is_member[members] = True
        return auroc(is_member, self.responses[channel[0]][:, channel[1]])


@dataclass(frozen=True)
class Tested:
    concept: PairConcept
    # Rows of the segments: all of its own, and those that are its examples.
    members: Array
    examples: Array


def tested(images: SegmentedImages, layer: str, members: Array, found: Tcav) -> Tested:
    """A group is a concept of the class that it speaks for, if that class's images hold it more often."""
    own, other = images.pair if found.score >= 0.5 else images.pair[::-1]
    distinct = images.one_for_each_image(members)
    labels = images.labels[images.images_of(distinct)]
    own_count = int(np.sum(labels == own)), int(np.sum(images.labels == own))
    other_count = int(np.sum(labels == other)), int(np.sum(images.labels == other))
    gap = own_count[0] / own_count[1] - other_count[0] / other_count[1]
    p_images = p_lower(other_count, own_count)
    examples = distinct[:EXAMPLES]
    concept = PairConcept(
        class_index=own,
        name="",
        own_images=own_count[0],
        other_images=other_count[0],
        p_images=p_images,
        tcav=max(found.score, 1 - found.score),
        p_tcav=found.p,
        slope=abs(found.slope),
        strength=abs(found.slope) * gap,
        passes=max(p_images, found.p) < ALPHA,
        examples=[_example(images, images.segments[row]) for row in examples],
        carriers=_carriers(images, layer, members),
    )
    return Tested(concept, members, examples)


def _example(images: SegmentedImages, segment: Segment) -> Example:
    label = int(images.labels[segment.image])
    return Example(image=images.ids[segment.image], label=label, box=segment.box())


def _carriers(images: SegmentedImages, layer: str, members: Array) -> list[Carrier]:
    channels = [(layer, index) for index in range(images.responses[layer].shape[1])]
    found = [Carrier(channel=x, auroc=images.singling_out(x, members)) for x in channels]
    found.sort(key=lambda carrier: -carrier.auroc)
    return [carrier for carrier in found[:CARRIERS] if carrier.auroc >= LEAST_AUROC]


def ranked(groups: Sequence[Tested], classes: Sequence[str]) -> list[Tested]:
    """Those that pass come first, and each is named after its class."""
    counts = Counter[int]()
    named = []
    for group in sorted(groups, key=lambda x: (not x.concept.passes, -x.concept.strength)):
        index = group.concept.class_index
        counts[index] += 1
        name = f"{classes[index]} {counts[index]}"
        named.append(replace(group, concept=group.concept.model_copy(update={"name": name})))
    return named


def flipping_channels(
    images: SegmentedImages, dictionary: Dictionary, groups: Sequence[Tested]
) -> tuple[list[FlippingChannel], int]:
    """The leading ones of each direction, each with the concept that it carries; and how many there are."""
    passing = [group for group in groups if group.concept.passes]
    leading = []
    flipping: set[Channel] = set()
    for before, after in (images.pair, images.pair[::-1]):
        channels = dictionary.channels(before=before, after=after)
        flipping.update(channels)
        for channel in channels[:SHOWN_CHANNELS]:
            by_concept = [
                (images.singling_out(channel, x.members), x.concept.name) for x in passing
            ]
            best, name = max(by_concept, default=(0, ""))
            described = FlippingChannel(
                channel=channel,
                before=before,
                after=after,
                images=len(dictionary.images(channel=channel, before=before, after=after)),
                concept=name if best >= LEAST_AUROC else None,
                auroc=best if best >= LEAST_AUROC else None,
            )
            leading.append(described)
    return leading, len(flipping)
