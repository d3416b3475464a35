"""Warn of a long audit before it sweeps, and say how to be quicker."""

from weaklink.audit.pace import Pace
from weaklink.progress import Reporter
from weaklink.wording import duration

# An audit that will take longer than this says so, and suggests this sample.
LONG_SECONDS = 600
QUICK_SAMPLE = 4
# No screen's share of the sweep's work is known beforehand. Its time is given for these two shares.
USUAL_SHARES = (0.15, 0.5)


def say_if_long(
    pace: Pace, images: int, layers: int, is_screened: bool, reporter: Reporter
) -> None:
    """The audit wants to sweep so many images, in so many layers."""
    advice = ""
    if layers > 1:
        advice = (
            " To be quicker, stop it and choose one late layer with --layer. `weaklink layers` "
            "shows what each costs."
        )
    if pace.overrun_seconds:
        reporter.say(
            f"This will overrun the time budget: the least that an audit does takes about "
            f"{duration(pace.overrun_seconds)} here.{advice}"
        )
    if pace.expected_seconds() <= LONG_SECONDS:
        return
    in_full = duration(pace.expected_seconds())
    if images <= QUICK_SAMPLE:
        reporter.say(f"This audit will take about {in_full}.{advice}")
        return
    least, most = USUAL_SHARES
    screened = (
        f"about {duration(pace.expected_seconds(least))} to {duration(pace.expected_seconds(most))}, "
        f"if the screen needs {least:.0%} to {most:.0%} of the sweep's work, as is usual. That share "
        "is not known beforehand"
    )
    opening = (
        f"This audit will take about {in_full}. With --screen, which runs only the suppressions that "
        f"could flip a decision and bounds what it misses, it would take {screened}."
    )
    if is_screened:
        opening = (
            f"This screened audit will take {screened}, and all of it would take about {in_full}."
        )
    reporter.say(
        f"{opening} For the worst channels much sooner, stop it and use --sample {QUICK_SAMPLE} or "
        "--time-budget 5m: a few images are swept, and only the leading channels are measured on "
        "the rest. A later run in the same folder goes on from there."
    )
