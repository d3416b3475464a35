"""List the cures that might suit a part, the cheapest first. Some will prove unfit to build.

A cure that keeps the integer kernels is cheaper than one that sends nodes back to float, and that
is cheaper than one which stores float weights.
"""

from collections.abc import Iterator

import numpy as np

from weaklink_service.diagnosis.cures import Cure, Place
from weaklink_service.diagnosis.observations import Observations
from weaklink_service.diagnosis.parts import Part, grid_of
from weaklink_service.diagnosis.weights import weighted_node
from weaklink_service.diagnosis.wiring import Wiring

# Other images reach further than the few that were seen, so a new range is this much wider.
HEADROOM = 1.25
# A cure is worth a trial if what it removes is at least this share of the part's error.
WORTH_A_TRIAL = 0.3


def undoing(part: Part) -> Cure:
    """Give the cure after which the part does exactly what the reference does."""
    return Cure("remove" if part.rounding else "reference", _places(part))


def cheaper_cures(candidate: Wiring, part: Part, seen: Observations) -> Iterator[Cure]:
    places = _places(part)
    if part.rounding and (grid := grid_of(candidate, part.rounding.encoder)):
        low, high = _new_range(part, seen, is_symmetric=not grid.zero_point.any())
        narrowing = (high - low) / (grid.ends[1] - grid.ends[0])
        gain = max(1 - narrowing**2, seen.share_of_error(seen.clipping_energy))
        if low < high and np.isfinite(high - low) and gain > WORTH_A_TRIAL:
            yield Cure("range", places, (low, high))
    elif layer := weighted_node(candidate, part.nodes):
        yield Cure("settings", places)
        if seen.saturation_energy:
            yield Cure("unsigned", places)
        if seen.share_of_error(seen.level_energy) > WORTH_A_TRIAL:
            yield Cure("level", places, (-seen.mean_levels).tolist())
        if layer.decoder and grid_of(candidate, layer.decoder):
            yield Cure("channel_ranges", places)
        if layer.decoder:
            yield Cure("half_reference", places)


def _places(part: Part) -> list[Place]:
    return [Place.of(each) for each in (part, *part.repeats)]


def _new_range(part: Part, seen: Observations, is_symmetric: bool) -> tuple[float, float]:
    # A range that stands in for a Clip must not reach past it.
    is_clipped = any(node.op_type == "Clip" for node in part.reference_nodes)
    headroom = 1 if is_clipped else HEADROOM
    low = headroom * min(seen.range[0], 0)
    high = headroom * max(seen.range[1], 0)
    if is_symmetric and seen.ends and seen.ends[0] < 0 and not part.reference_nodes:
        # Some runtimes take only a zero point of 0, and int8 has one more step below it than above.
        high = max(-low, high)
        low = -high * 128 / 127
    return low, high
