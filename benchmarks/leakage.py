"""The leakage checks on real tables: where they warn, and what they add to preparing the data.

python benchmarks/leakage.py [alarms] [found] [cost]
"""

import re
import time
import warnings
from collections.abc import Iterator
from itertools import product
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from common import header, main, row
from tables import FOLDER, described

from polytask import PolytaskError
from polytask.config.composing import composed, settings_of
from polytask.core.settings import checked
from polytask.tables.catalogue import open_dataset
from polytask.tables.leakage.checks import Leakage, check_leakage
from polytask.tables.prepare import prepare
from polytask.tables.spec import TableSpec

BUILT_IN = ("census", "hillstrom", "landmine", "movielens", "sarcos", "school")
Opened = tuple[TableSpec, dict[str, Any]]


def built_in(name: str) -> Opened:
    return open_dataset(settings_of(composed([f"data={name}"])).data, {})


def suite() -> Iterator[tuple[str, Opened]]:
    """The tables of $POLYTASK_DATA/suite, if it is there, all split at random."""
    for name, table in (described() if FOLDER.exists() else {}).items():
        tasks = [{"name": target, "kind": kind} for target, kind in table["targets"].items()]
        lists = ["fingerprint"] if name == "tox21" else []
        settings = {"path": str(FOLDER / table["file"]), "tasks": tasks, "drop": table["drop"], "lists": lists}
        yield name, (checked(TableSpec, settings, "data"), {})


def warning_for(opened: Opened) -> str:
    with warnings.catch_warnings(record=True, action="always") as caught:
        prepare(*opened)
    return next((str(each.message) for each in caught if "data.split.by=group" in str(each.message)), "")


def alarms() -> None:
    header("table", "warning")
    for name, opened in [*suite(), *((name, built_in(name)) for name in BUILT_IN)]:
        try:
            row([name, re.sub(r"(?<=\d\))\. .*", "", warning_for(opened))])
        except PolytaskError as error:
            row([name, f"not read: {error}"])


def repeated(ids: int, each: int, correlation: float, traits: bool, seed: int) -> Opened:
    """The ids are whole numbers in a column whose name is no hint."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(ids), each)
    y = correlation**0.5 * rng.normal(size=ids)[who] + (1 - correlation) ** 0.5 * rng.normal(size=len(who))
    columns = {"c": who, "x": rng.normal(size=len(who)), "y": y}
    if traits:
        columns |= {"age": rng.integers(40, 85, ids)[who], "sex": rng.integers(2, size=ids)[who]}
    return TableSpec(targets=("y",)), {"path": pd.DataFrame(columns)}


def found() -> None:
    correlations = (0, 0.3, 0.9)
    header("ids", "rows of each", "with age and sex", *(f"correlation {each}" for each in correlations))
    for ids, each, traits in product((20, 42, 500), (3, 50), (True, False)):
        tables = [
            [repeated(ids, each, correlation, traits, seed) for seed in range(20)] for correlation in correlations
        ]
        counts = [sum(bool(warning_for(opened)) for opened in draws) for draws in tables]
        row([ids, each, "yes" if traits else "no", *counts])


def whole_numbers(rows: int, columns: int, values: int) -> Opened:
    """Every column could be an id, which is the most work."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(values, size=(rows, columns))).add_prefix("x")
    return TableSpec(targets=("y",)), {"path": frame.assign(y=frame.x0 / values + rng.normal(0, 0.3, rows))}


def cost() -> None:
    header("table", "prepare, CPU seconds", "of that, the checks")
    tables = {"census": built_in("census"), "movielens": built_in("movielens")}
    tables |= {name: opened for name, opened in suite() if name == "osales"}
    tables["1,000 rows, 1,000 columns"] = whole_numbers(1000, 1000, 200)
    tables["3 million rows, 10 columns"] = whole_numbers(3_000_000, 10, 1_000_000)
    for name, opened in tables.items():
        totals, checks = zip(*(seconds(opened) for _ in range(3)), strict=True)
        row([name, f"{median(totals):.1f}", f"{median(np.divide(checks, totals)):.1%}"])


def seconds(opened: Opened) -> tuple[float, float]:
    """Of `prepare`, and of the checks within it."""
    spent = []

    def timed(*arguments: Any) -> Leakage:
        before = time.process_time()
        leakage = check_leakage(*arguments)
        spent.append(time.process_time() - before)
        return leakage

    start = time.process_time()
    with mock.patch("polytask.tables.prepare.check_leakage", timed):
        prepare(*opened)
    return time.process_time() - start, spent[0]


if __name__ == "__main__":
    main(alarms, found, cost)
