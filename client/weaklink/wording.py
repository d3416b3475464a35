"""Put numbers and lists into words, for messages, summaries and pages."""

import difflib
import unicodedata
from collections.abc import Iterable

# These characters print nothing, and yet belong to text: a line break, the zero-width non-joiner and
# joiner of Persian and of emoji, and Mongolian's vowel separator.
SPELLING = "\n\u200c\u200d\u180e"


def listed(items: Iterable[object], most: int = 5, joiner: str = ", ") -> str:
    """Joins the first few items, and says how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return joiner.join(texts[:most]) + more


def counted(number: int, noun: str) -> str:
    """Puts a number before its noun, as in "1 class" and "1,200 images"."""
    plural = f"{noun}es" if noun.endswith("ss") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def share(value: float | None, interval: tuple[float, float] | None = None) -> str:
    """Writes a fraction and its interval as percentages, as in "91.2% (88% to 94%)"."""
    if value is None:
        return "-"
    if interval is None:
        return f"{value:.1%}"
    return f"{value:.1%} ({interval[0]:.0%} to {interval[1]:.0%})"


def points(drop: float) -> str:
    """Writes a difference of two fractions in percentage points, as in "4.5"."""
    # Adding zero turns -0.0 into 0.0.
    return f"{round(100 * drop, 1) + 0.0:.1f}"


def points_within(drop: float, interval: tuple[float, float] | None) -> str:
    """Writes a difference and its interval in percentage points, as in "4.5 (2.0 to 7.1)"."""
    if interval is None:
        return points(drop)
    return f"{points(drop)} ({points(interval[0])} to {points(interval[1])})"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Suggests the nearest known word, in a sentence with a space before it, if any word is near."""
    nearest = difflib.get_close_matches(word, list(known), 1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def printable(text: str) -> str:
    """Spells out control characters as escapes.

    Names come from users' files, and must not drive the terminal or turn the text around them.
    """
    if text.isprintable():
        return text
    return "".join(char if _is_harmless(char) else repr(char)[1:-1] for char in text)


def _is_harmless(char: str) -> bool:
    return char.isprintable() or char in SPELLING or unicodedata.category(char) == "Zs"


def capitalised(text: str) -> str:
    """Starts a text with a capital, unless its first word is spelt like mAP."""
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]
