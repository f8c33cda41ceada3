"""The cell parser's two twins, in Python and in SQL, give a model the same inputs."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from support import encoded_like, exported_inputs, prepared, with_label

from polytask.tables.plain_rows import PlainReader

CITIES = ["Oslo", "São Paulo", "NA", "7", "12.5", "unknown"]


def pick(rng, *options):
    return options[rng.integers(len(options))]


def number(rng):
    value = float(rng.normal() * 10.0 ** rng.integers(-8, 12))
    return pick(rng, value, np.float64(value), round(value, 3), int(value), np.int64(value), -999, -999.0)


def flag(rng):
    word = pick(rng, "yes", "no", "y", "n", "true", "false", "t", "f", "0", "1")
    return pick(rng, word, word.upper(), word.title(), True, False, 0, 1, 0.0, 1.0)


def time(rng):
    when = datetime(1960, 1, 1) + timedelta(microseconds=int(rng.integers(2_500_000_000_000_000)))
    zoned = when.replace(tzinfo=pick(rng, UTC, timezone(timedelta(minutes=30 * int(rng.integers(-20, 20))))))
    precision = pick(rng, "seconds", "milliseconds", "microseconds")
    spelt = pick(rng, when, zoned).isoformat(pick(rng, " ", "T"), precision).replace("+00:00", "Z")
    return pick(rng, when, when.date(), zoned, spelt, when.isoformat(" ", "minutes"), str(when.date()))


def category(rng):
    city = pick(rng, *CITIES, "Lima")
    return pick(rng, city, city.upper(), f"  {city} ", "", 7, 7.0, 12.5)


def tags(rng):
    items = [pick(rng, "a", "B", " c", "7", "new") for _ in range(rng.integers(5))]
    return pick(rng, items, "|".join(items), str(items))


DRAWS = {"number": number, "flag": flag, "time": time, "category": category, "tags": tags}


@pytest.fixture(scope="module")
def data():
    times = [f"20{10 + at}-{at % 12 + 1:02}-{at + 1:02} {at:02}:30" for at in range(24)]
    rows = with_label(
        number=[0.5, 2.25, -3.0], flag=["yes", "no"], time=times, category=CITIES, tags=["a|b", "c|7", "a"]
    )
    return prepared(rows, targets="y", categorical="category", lists="tags", missing=["-999", "unknown"])


def drawn_rows(seed, count):
    """With an odd seed, all of a column's cells have one Python type, so that the database gets a typed column."""
    rng, columns = np.random.default_rng(seed), {}
    for name, draw in DRAWS.items():
        cells = [draw(rng) for _ in range(30 * count)]
        cells = [cell for cell in cells if not seed % 2 or type(cell) is type(cells[0])][:count]
        columns[name] = [cell if rng.random() < 0.9 else pick(rng, None, float("nan")) for cell in cells]
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize("seed", [0, 1, 3, 5, 7])
def test_random_plain_cells_are_encoded_as_the_database_encodes_them(data, seed):
    rows = drawn_rows(seed, 200)
    expected = encoded_like(data, rows)
    inputs = PlainReader(data.schema, data.transform).inputs(rows, takes_unseen=False)
    np.testing.assert_array_equal(np.hstack([part.double() for part in inputs.tensors.values()]), expected)
    np.testing.assert_array_equal(exported_inputs(data, rows), expected)


@pytest.mark.filterwarnings("ignore::polytask.DataWarning")
@pytest.mark.parametrize("verbatim", [(), "kind"])
@pytest.mark.parametrize(
    "cells",
    [
        [["a", "b"], ["a"], ["b", None, "c"], [], None],
        [["a", "b"], "Oslo", ("a", "c"), None],
        [[1, 2], [2.5, None, 3], [4]],
        [[True, False], [True]],
        [["a", 1], ["a"]],
    ],
    ids=["text", "among text", "numbers", "flags", "mixed items"],
)
def test_an_export_reads_a_list_in_a_category_column_as_predict_does(cells, verbatim):
    data = prepared(with_label(kind=cells), targets="y", categorical="kind", verbatim=verbatim)
    rows = [{"kind": cell} for cell in cells]
    expected = encoded_like(data, rows)
    assert len(np.unique(expected)) > 1
    np.testing.assert_array_equal(exported_inputs(data, rows), expected)
