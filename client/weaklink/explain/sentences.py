"""An explanation in plain words."""

from collections.abc import Iterator

import numpy as np

from weaklink.decisions import NOTHING
from weaklink.explain.record import ChannelEffect, Deletion, Explained, ExplainSummary
from weaklink.layers import find_layer
from weaklink.outline import Block, Heading, Table
from weaklink.page.charts import Line, LineChart
from weaklink.wording import counted

METHODS = {
    "gradient": "Gradient times activation",
    "grad-cam": "Grad-CAM",
    "occlusion": "Occlusion",
}
# The step of the deletion test that is put in words, unless an earlier one halves the score.
USUAL_STEP = 3
# A map is trusted if at some step it leaves less than this share of the score that random ones leave.
BEATS_RANDOM = 0.7

# The outline gives details for up to this many decisions, and names this many channels of each.
DETAILED = 3
NAMED_CHANNELS = 5


def percent(score: float) -> str:
    return "over 99%" if score > 0.995 else "under 1%" if score < 0.005 else f"{score:.0%}"


def decision(summary: ExplainSummary, entry: Explained) -> str:
    """Say what the model decided, and what came next."""
    names = summary.names
    if entry.prediction == NOTHING:
        return "The model finds no confident object."
    verb = "finds" if entry.box else "says"
    text = f"The model {verb} {names[entry.prediction]} ({percent(entry.score)})."
    if entry.runner_up == NOTHING:
        return f"{text} No other class has a box there."
    return f"{text} Its rival is {names[entry.runner_up]} ({percent(entry.runner_up_score)})."


def map_name(summary: ExplainSummary, test: Deletion) -> str:
    at = f" at {find_layer(summary.layers, test.layer).name}" if test.layer else ""
    return METHODS[test.method] + at


def deletion(entry: Explained) -> str:
    """Say how the leading map did in the deletion test, beside random maps."""
    scores = entry.deletions[0].scores
    step = next((at for at, score in enumerate(scores) if score < entry.score / 2), USUAL_STEP)
    before = percent(entry.score)
    after = percent(scores[step])
    change = f"takes the score from {before} to {after}"
    if before == after:
        change = f"leaves the score at {after}"
    text = (
        f"Blurring the {100 * entry.shares[step]:.2g}% of the image where the map is strongest "
        f"{change}. Blurring as much at random leaves {percent(entry.random_scores[step])}."
    )
    if np.all(np.array(scores) > BEATS_RANDOM * np.array(entry.random_scores)):
        text += " So the map does not clearly beat a random one: do not rely on it."
    return text


def channels(summary: ExplainSummary, entry: Explained) -> str:
    """Say how many channels it takes to change the decision."""
    total = sum(layer.channels for layer in summary.layers)
    how = "zeroed" if summary.suppression == "zero" else "suppressed as in the audit"
    opening = f"Each of {counted(total, 'channel')} was {how} in turn."
    if entry.flipping_channels:
        return f"{opening} {entry.flipping_channels:,} of them can change this decision alone."
    if entry.flipped_together:
        return f"{opening} None changes this decision alone, and the first {entry.flipped_together} below do together."
    return f"{opening} None changes this decision alone. Those below weaken it most."


def effect(summary: ExplainSummary, entry: Explained, measured: ChannelEffect) -> str:
    """Say what becomes of the decision without one channel."""
    names = summary.names
    if measured.after != entry.prediction:
        return f"becomes {names[measured.after]}"
    return f"stays; then comes {names[measured.rival]}" if measured.rival != NOTHING else "stays"


def outline(summary: ExplainSummary) -> Iterator[Block]:
    for entry in summary.images:
        headline = f"{entry.image}: {decision(summary, entry)}"
        if len(summary.images) > DETAILED or not entry.deletions:
            yield headline
            continue
        yield Heading(headline)
        yield f"The best map is {map_name(summary, entry.deletions[0])}. {deletion(entry)}"
        yield channels(summary, entry)
        rows = [
            [summary.channel_name(x.channel), effect(summary, entry, x), percent(x.score)]
            for x in entry.effects[: max(NAMED_CHANNELS, entry.flipped_together or 0)]
        ]
        yield Table(["Channel", "Without it, the answer", ">Score left"], rows)
        yield ""


def deletion_chart(entry: Explained) -> LineChart:
    return LineChart(
        title="The score as the image is blurred",
        axis="Share of the image",
        ticks=[f"{100 * share:.2g}%" for share in (0, *entry.shares)],
        own=Line("By the map", [entry.score, *entry.deletions[0].scores]),
        control=Line("At random", [entry.score, *entry.random_scores]),
    )
