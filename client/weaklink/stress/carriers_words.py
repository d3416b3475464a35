"""Say which channels carry a condition's harm, for the terminal and the page alike."""

from weaklink.outline import Block, Heading
from weaklink.stress.carriers_schema import LEAST_RESTORED, Carriers, Restoration
from weaklink.wording import counted

TITLE = "Which channels carry the harm"
TO_STAND_OUT = "To stand out, they would have to win back half, and twice as much as random ones."


def carriers_outline(carriers: Carriers) -> list[Block]:
    return [Heading(TITLE), *carriers_sentences(carriers)]


def carriers_sentences(carriers: Carriers) -> list[str]:
    """Gives the finding, and then the evidence for it."""
    harm = f"the harm of {carriers.words}"
    if carriers.verdict == "no_layers":
        return [f"No hidden layer of the model is wide enough to trace {harm} to a few channels."]
    if carriers.proof is None:
        return [f"Too few images were affected to trace {harm} to channels. Give more images."]

    names = ", ".join(carriers.names)
    evidence = _evidence(carriers, carriers.proof)
    if carriers.verdict == "few":
        verb = "carries" if len(carriers.channels) == 1 else "carry"
        return [
            f"{counted(len(carriers.channels), 'channel')} {verb} most of {harm}: {names}.",
            evidence,
        ]
    if carriers.verdict == "unproven":
        finding = f"{names} may carry {harm}, but it takes more images to prove that."
    elif carriers.used_gradients:
        verb = "is" if carriers.proof.interval[1] < LEAST_RESTORED else "seems to be"
        finding = (
            f"The harm of {carriers.words} {verb} spread over many channels: no small set of the "
            f"{carriers.searched_channels:,} stands out."
        )
    else:
        finding = (
            f"The harm of {carriers.words} seems to be spread over many channels. The model has no "
            "gradients, so only the channels that change most were tried."
        )
    return [finding, f"{evidence} {TO_STAND_OUT}" if carriers.verdict == "spread" else evidence]


def _evidence(carriers: Carriers, proof: Restoration) -> str:
    count = len(carriers.channels)
    if carriers.verdict == "spread":
        channels = "the best channel" if count == 1 else f"the best {count} channels"
    else:
        channels = "this channel" if count == 1 else "these channels"
    low, high = proof.interval
    return (
        f"On {counted(proof.images, 'harmed image')} that played no part in the choice, giving "
        f"{channels} the values from the unchanged image wins back {proof.restored:.0%} of what was "
        f"lost ({low:.0%} to {high:.0%}). As many random channels win back {proof.control:.0%}."
    )
