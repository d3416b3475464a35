"""Make a set shorter, once it is known to reach its goal."""

import bisect
from collections.abc import Callable, Sequence

from weaklink.search.greedy import Item


def shortest_prefix(items: Sequence[Item], is_enough: Callable[[list[Item]], bool]) -> list[Item]:
    """Find by bisection how few of the first items are enough. At least one is kept.

    All of them together are taken to be enough, and are not tried.
    """
    whole = list(items)
    count = bisect.bisect_left(range(len(whole)), True, lo=1, key=lambda n: is_enough(whole[:n]))
    return whole[:count]


def pruned(
    items: Sequence[Item],
    costs: Callable[[list[list[Item]]], Sequence[float]],
    highest_cost: float,
    is_finished: Callable[[list[Item]], bool],
) -> list[Item]:
    """Drop the items that later ones have made needless, for as long as the cost stays low enough.

    `costs` measures several sets at once. The last item, which reached the goal, always stays.
    """
    kept = list(items)
    while len(kept) > 1 and not is_finished(kept):
        shorter = [kept[:place] + kept[place + 1 :] for place in range(len(kept) - 1)]
        measured = costs(shorter)
        if min(measured) > highest_cost:
            break
        kept = shorter[measured.index(min(measured))]
    return kept
