"""Warn of a long audit before it sweeps, and say how to be quicker."""

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.graded_sweep import Sweeper
from weaklink.audit.saved_sweep import SavedSweep
from weaklink.wording import duration

# An audit that will take longer than this says so, and suggests this sample.
LONG_SECONDS = 600
QUICK_SAMPLE = 4
# No screen's share of the sweep's work is known beforehand. Its time is given for these two shares.
USUAL_SHARES = (0.15, 0.5)
IF_SAMPLED = (
    f" For the worst channels much sooner, stop it and use --sample {QUICK_SAMPLE} or "
    "--time-budget 5m: a few images are swept, and only the leading channels are measured on the "
    "rest. A later run in the same folder goes on from there."
)
IF_ONE_LAYER = (
    " To be quicker, stop it and choose one late layer with --layer. `weaklink layers` shows what "
    "each costs."
)


def say_if_long(sweeper: Sweeper, saved: SavedSweep, wanted: Array, is_screened: bool) -> None:
    """Its times are of the work that is left on the wanted rows."""
    pace = sweeper.pace
    say = sweeper.reporter.say
    advice = IF_ONE_LAYER if len(sweeper.model.layers) > 1 else ""
    if pace.overrun_seconds:
        say(
            "This will overrun the time budget: the least that an audit does takes about "
            f"{duration(pace.overrun_seconds)} here.{advice}"
        )
    in_full = pace.expected_seconds(
        saved.images_left(wanted) @ sweeper.channel_costs / pace.image_cost
    )
    unseen = int(np.count_nonzero(saved.is_untouched(wanted)))
    if in_full <= LONG_SECONDS or (is_screened and not unseen):
        return
    if unseen <= QUICK_SAMPLE:
        say(f"This audit will take about {duration(in_full)}.{advice * (unseen == len(wanted))}")
        return

    least, most = (pace.screened_seconds(unseen, share) for share in USUAL_SHARES)
    screened = (
        f"about {duration(least)} to {duration(most)}, if the screen needs the usual "
        f"{USUAL_SHARES[0]:.0%} to {USUAL_SHARES[1]:.0%} of the sweep's work. That share is not "
        "known beforehand."
    )
    opening = f"This audit will take about {duration(in_full)}."
    if is_screened:
        opening = f"This audit will take {screened} An exact one takes about {duration(in_full)}."
    elif least < in_full:
        opening += (
            " With --screen, which runs only the suppressions that could flip a decision and bounds "
            f"what it misses, it would take {screened}"
        )
    say(opening + IF_SAMPLED)
