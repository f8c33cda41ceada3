"""Provides MovieLens 100K (Harper and Konstan 2015)."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from polytask.tables.catalogue import DATASETS
from polytask.tables.datasets._delimited import read_delimited
from polytask.tables.datasets._download import Download

SOURCE = Download(
    "https://files.grouplens.org/datasets/movielens/ml-100k.zip",
    "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
    ("ml-100k/u.data", "ml-100k/u.user", "ml-100k/u.item", "ml-100k/u.genre"),
    zipped=True,
)
RATINGS, USERS, ITEMS, GENRES = 100_000, 943, 1_682, 19
WHOLE, TEXT = pa.int64(), pa.string()


@DATASETS.register("movielens")
def movielens() -> dict[str, Any]:
    """Gives one row per rating, in the published order, with what is known of the user and the film."""
    ratings = SOURCE.read("ml-100k/u.data", _ratings)
    users = SOURCE.read("ml-100k/u.user", _users)
    genres = SOURCE.read("ml-100k/u.genre", _genres)
    items = SOURCE.read("ml-100k/u.item", lambda path: _items(path, genres))
    for key, details in (("user_id", users), ("item_id", items)):
        positions = ratings[key].to_numpy() - 1
        for name in details.column_names:
            ratings = ratings.append_column(name, details[name].take(positions))
    return {"path": ratings}


def _ratings(path: Path) -> pa.Table:
    table = read_delimited(path, dict.fromkeys(("user_id", "item_id", "rating", "rated_at"), WHOLE), RATINGS, "\t")
    for name, most in (("user_id", USERS), ("item_id", ITEMS), ("rating", 5)):
        values = table[name].to_numpy()
        if values.min() < 1 or values.max() > most:
            raise ValueError(f"a {name} lies outside 1 to {most:,}")
    return table.set_column(3, "rated_at", table["rated_at"].cast(pa.timestamp("s")))


def _users(path: Path) -> pa.Table:
    return _numbered(path, {"age": WHOLE, "gender": TEXT, "occupation": TEXT, "zip_code": TEXT}, USERS)


def _genres(path: Path) -> list[str]:
    return list(read_delimited(path, {"name": TEXT, "position": WHOLE}, GENRES, "|")["name"].to_pylist())


def _items(path: Path, genres: list[str]) -> pa.Table:
    columns = dict.fromkeys(("title", "released", "on_video", "url"), TEXT) | dict.fromkeys(genres, pa.bool_())
    table = _numbered(path, columns, ITEMS)
    flags = np.stack([table[genre].to_numpy() for genre in genres], 1)
    return pa.table(
        {
            "release_year": [int(date[-4:]) if date else None for date in table["released"].to_pylist()],
            "genres": [[genres[index] for index in np.flatnonzero(row)] for row in flags],
        }
    )


def _numbered(path: Path, columns: Mapping[str, pa.DataType], rows: int) -> pa.Table:
    """Reads a file whose first column counts from 1, without that column."""
    table = read_delimited(path, {"id": WHOLE, **columns}, rows, "|")
    if not np.array_equal(table["id"].to_numpy(), np.arange(1, rows + 1)):
        raise ValueError(f"its ids do not count from 1 to {rows:,}")
    return table.drop_columns("id")
