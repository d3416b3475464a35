"""Let a flag take several values, as in `--channel 1 2`. The parser only takes `--channel 1 --channel 2`."""

import re

INDICES = re.compile(r"\d{1,6}(-\d{1,6})?(,\d{1,6}(-\d{1,6})?)*,?")
# A channel is written as relu2[5] or as relu2:5.
CHANNEL = re.compile(r"[^-].*(\[\d+\]|:\d+),?")


def with_lists_spread(arguments: list[str]) -> list[str]:
    return _spread(_spread(arguments, "--channel", INDICES), "--off", CHANNEL)


def _spread(arguments: list[str], flag: str, value: re.Pattern[str]) -> list[str]:
    """Repeats the flag before each further argument that looks like one of its values."""
    result: list[str] = []
    for argument in arguments:
        follows = result[-2:-1] == [flag] and value.fullmatch(argument)
        result += [flag, argument] if follows else [argument]
    return result
