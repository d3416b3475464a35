"""Errors whose message names the cause and the next step."""

from collections.abc import Iterable

ONE_CLASS_EACH = "weaklink audits models that give each image one class."


class WeaklinkError(Exception):
    exit_status = 3


class InputError(WeaklinkError):
    """The model, the data or an option is at fault."""

    exit_status = 2


class ServiceError(WeaklinkError):
    """The service, its device or the disk failed."""


class WeaklinkWarning(UserWarning):
    """The work goes on, but its result may not be what was meant."""


def listed(items: Iterable[object], most: int = 5, joiner: str = ", ") -> str:
    """The first few offenders, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return joiner.join(texts[:most]) + more
