"""Slice the images by their looks: the darkest, the most blurred, and so on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from weaklink.arrays import Array
from weaklink.audit.slices.candidates import ENDS, Candidate, tails
from weaklink.conditions.looks import LOOKS

# Smaller differences are only rounding, as in the saturation of grey images.
DECIMALS = 4
# An end that seldom troubles a model, such as the sharpest images, gets this priority.
SELDOM = 0.05


@dataclass(frozen=True)
class Scale:
    """How a look's number is put in words, and the priority of each of its ends."""

    # This completes "the 10% whose ...". It takes "at most" or "at least", and the number.
    words: str
    low: float
    high: float


SCALES = {
    "brightness": Scale("mean level is {} {:.0f} of 255", 1.0, 0.3),
    "contrast": Scale("levels have a standard deviation of {} {:.0f}", 0.3, SELDOM),
    "blueness": Scale("blue less red is {} {:.0f} levels", 0.15, 0.15),
    "greenness": Scale("green less the mean of red and blue is {} {:.0f} levels", SELDOM, SELDOM),
    "saturation": Scale("saturation is {} {:.2f}, where grey is 0", 0.15, SELDOM),
    "sharpness": Scale("fine detail is {} {:.2f} times their contrast", 0.5, SELDOM),
    "noise": Scale("grain is {} {:.1f} levels", SELDOM, 0.3),
    "blocks": Scale("steps between JPEG's blocks are {} {:.2f} times those within", SELDOM, 0.3),
}
BOUNDS = {"low": "at most", "high": "at least"}
NAMES = {(name, end): f"{getattr(LOOKS[name], end)} images" for name in SCALES for end in ENDS}


def look_candidates(looks: Mapping[str, Array]) -> Iterator[Candidate]:
    """Takes each look's number for each image."""
    for name, measured in looks.items():
        values = measured.astype(float).round(DECIMALS)
        scale = SCALES[name]
        for end in ENDS:
            for tail in tails(values, end):
                edge = float(values[tail.edge])
                share = max(len(tail.members) / len(values), 0.01)
                bound = scale.words.format(BOUNDS[end], edge)
                yield Candidate(
                    kind="look",
                    by=name,
                    name=NAMES[name, end],
                    bounds=f"the {share:.0%} whose {bound}",
                    members=tail.members,
                    priority=tail.priority * getattr(scale, end),
                    low=edge if end == "high" else None,
                    high=edge if end == "low" else None,
                    end=end,
                )
