"""Put numbers and lists into words, for messages, summaries and pages."""

import difflib
import unicodedata
from collections.abc import Iterable

# A line break; the zero-width non-joiner and joiner, as in Persian and in emoji; and Mongolian's separator.
SPELLING = "\n\u200c\u200d\u180e"


def listed(items: Iterable[object], most: int = 5, joiner: str = ", ") -> str:
    """The first few, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return joiner.join(texts[:most]) + more


def counted(number: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("ss") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def share(value: float | None, interval: tuple[float, float] | None = None) -> str:
    if value is None:
        return "-"
    if interval is None:
        return f"{value:.1%}"
    return f"{value:.1%} ({interval[0]:.0%} to {interval[1]:.0%})"


def points(drop: float) -> str:
    """A fraction as percentage points. Adding zero turns -0.0 into 0.0."""
    return f"{round(100 * drop, 1) + 0.0:.1f}"


def points_within(drop: float, interval: tuple[float, float] | None) -> str:
    if interval is None:
        return points(drop)
    return f"{points(drop)} ({points(interval[0])} to {points(interval[1])})"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with a space before it, that names the nearest known word. It may be empty."""
    nearest = difflib.get_close_matches(word, list(known), 1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def printable(text: str) -> str:
    """Names come from users' files, and must not drive the terminal or turn the text around them."""
    if text.isprintable():
        return text
    return "".join(x if x.isprintable() or _is_spelling(x) else repr(x)[1:-1] for x in text)


def _is_spelling(character: str) -> bool:
    return character in SPELLING or unicodedata.category(character) == "Zs"
