"""The ways in which the classes of tags or boxes could map to the model's."""

from collections.abc import Collection
from dataclasses import dataclass

from weaklink.data.labels.class_names import ClassName
from weaklink.data.labels.mappings import mappings
from weaklink.data.sources.dataset import Annotations
from weaklink.errors import InputError
from weaklink.wording import listed


@dataclass(frozen=True)
class NumberedOrder:
    # From the labels' own number for a class to the model's.
    indices: dict[int, int]
    names: list[str]
    description: str


def numbered_orders(
    labels: Annotations,
    used: Collection[int],
    count: int,
    given: list[ClassName],
    own: list[ClassName],
) -> list[NumberedOrder]:
    """`used` are the numbers that occur. `given` and `own` are the user's and the model's names."""
    known = given or own
    are_named = any(name != str(number) for number, name in labels.classes.items())
    if known and are_named:
        return _by_name(labels, used, count, given, own)
    numbers = sorted(labels.classes)
    ways = {"the labels' numbers are output indices": {number: number for number in numbers}}
    if not labels.are_indices:
        ways["the labels' numbers count from 1"] = {number: number - 1 for number in numbers}
        # Roboflow lists the name of the project as a first category, which nothing has.
        kept = numbers[1:] if len(numbers) == count + 1 else numbers
        if len(kept) == count:
            ways = {"in the labels' own order": {x: index for index, x in enumerate(kept)}} | ways
    orders: dict[tuple[int, ...], NumberedOrder] = {}
    for description, indices in ways.items():
        if all(0 <= indices.get(number, -1) < count for number in used):
            by_index = {
                index: labels.classes[number] for number, index in indices.items() if are_named
            }
            names = [x.shown for x in known] or [
                by_index.get(x, f"class {x}") for x in range(count)
            ]
            key = tuple(indices[number] for number in sorted(used))
            orders.setdefault(key, NumberedOrder(indices, names, description))
    if not orders:
        advice = "Name the model's classes with --classes"
        if not are_named:
            advice = f"Number them from 0 to {count - 1}, in the model's order"
        raise InputError(
            f"The labels have {len(numbers)} classes, numbered up to {max(used)} "
            f"({listed(labels.classes.values())}), and the model has {count}. {advice}, or pass "
            "--labels none to audit the images alone."
        )
    return list(orders.values())


def _by_name(
    labels: Annotations,
    used: Collection[int],
    count: int,
    given: list[ClassName],
    own: list[ClassName],
) -> list[NumberedOrder]:
    """A class that nothing has need not be one of the model's."""
    try:
        found = mappings(list(labels.classes.values()), count, given, own)
    except InputError:
        found = mappings([labels.classes[number] for number in sorted(used)], count, given, own)
    if labels.are_indices and (
        in_order := [x for x in found if x.description.endswith("own order")]
    ):
        found = in_order
    return [
        NumberedOrder({x: way.indices[labels.classes[x]] for x in used}, way.names, way.description)
        for way in found
    ]
