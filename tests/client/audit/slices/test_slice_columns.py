"""Which slices a column of the user's table offers."""

import datetime

import numpy as np
import pytest

from weaklink.audit.slices.by_column import column_candidates

ROWS = np.arange(100)
CLASSES = ROWS % 4
DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(int(row)) for row in ROWS]


def offered(cells, name="x"):
    return column_candidates({name: [str(cell) for cell in cells]}, CLASSES)


def test_each_value_is_a_slice_however_it_is_spelled_and_so_is_a_blank():
    candidates, _ = offered(["Oslo", "Oslo", "OSLO", "3", "3.0", "", "NA", "1.10", "1.1", "3"] * 10)
    sizes = {x.value: len(x.members) for x in candidates}
    assert sizes == {"Oslo": 30, "3": 30, "": 10, "NA": 10, "1.10": 10, "1.1": 10}
    assert {"images whose x is blank", 'images whose x is "Oslo"'} < {x.words for x in candidates}


@pytest.mark.parametrize(
    ("cells", "high"),
    [
        (ROWS * 1.5, 13.5),
        ([f"{row * 1.5}".replace(".", ",") for row in ROWS], 13.5),
        ([f"{row * 1.5} ms" for row in ROWS], 13.5),
        ([f"{row * 150000:,}" for row in ROWS], 1350000),
        ([f"{row - 50:e}" for row in ROWS * 2], -32),
        ([*ROWS[:98] * 2, "n/a", ""], 18),
        (DAYS, "2024-01-10"),
        ([f"{day}T13:05:09+02:00" for day in DAYS], "2024-01-10T13:05:09"),
        ([f"{day:%d-%b-%y}" for day in DAYS], "2024-01-10"),
        ([f"{day:%B %d, %Y}" for day in DAYS], "2024-01-10"),
        ([f"{day:%d.%m.%Y}" for day in DAYS], "2024-01-10"),
        ([f"{day:%m/%d/%y} 1:05 PM" for day in DAYS], "2024-01-10T13:05:00"),
    ],
)
def test_numbers_and_dates_are_cut_in_their_own_order(cells, high):
    lowest = offered(cells)[0][0]
    assert lowest.members.tolist() == list(range(10))
    assert (lowest.low, lowest.high) == (None, high)
    assert str(cells[9]) in lowest.words


def test_a_range_in_the_middle_is_a_slice():
    (middle,) = (x for x in offered(DAYS, "day")[0] if x.members.tolist() == list(range(40, 50)))
    assert middle.words == "images whose day is from 2024-02-10 to 2024-02-19"


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("serial", [f"a{row}" for row in ROWS], "no value"),
        ("number", ROWS[::-1], "no value"),
        ("patient_id", ROWS // 2 * 7, "no value"),
        ("split", ["val"] * 100, "same value"),
        ("species", CLASSES + 5, "repeats or groups the labels"),
        ("is_dog", CLASSES < 2, "repeats or groups the labels"),
        ("Predicted label", ROWS // 10, "a model's answers"),
        ("day", [f"{1 + row % 12}/{1 + row // 12}/2024" for row in ROWS], "day or the month"),
        ("weight", [f"1,{row:03}" for row in ROWS], "decimals or thousands"),
    ],
)
def test_a_column_with_no_slices_says_why(name, cells, reason):
    candidates, (skipped,) = offered(cells, name)
    assert candidates == []
    assert skipped.name == name
    assert reason in skipped.reason
