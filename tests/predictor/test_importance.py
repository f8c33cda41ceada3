"""Permutation importance after training, and what `importance=true` stores and draws."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import quick_fit, shop

import polytask
from polytask import PolytaskError
from polytask.report.calibration import calibration_section
from polytask.report.columns import SHOWN_CHARTS, column_sections
from polytask.report.page import write_page
from polytask.schema import Schema
from polytask.tasks import Task


def test_the_fall_in_r2_and_its_spread_follow_the_theory():
    """Shuffling a column that carries a share s of y's variance costs 2 s of R2, give or take 2 s / sqrt(rows)."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 3)), columns=["a", "b", "unused"])
    frame["y"] = 2 * frame.a + frame.b
    found = quick_fit(frame, "y", model="ridge").importance(frame, repeats=60)
    assert list(found) == ["task", "column", "importance", "std"] and found.column.tolist() == ["a", "b", "unused"]
    shares = np.array([4 * frame.a.var(), frame.b.var(), 0]) / frame.y.var()
    np.testing.assert_allclose(found.importance, 2 * shares, rtol=0.02, atol=1e-4)
    np.testing.assert_allclose(found["std"], 2 * shares / np.sqrt(len(frame)), rtol=0.3, atol=1e-4)


def test_it_is_seeded_and_covers_the_tasks_that_have_labels(shop_run):
    model, rows = polytask.load(shop_run), shop(100, 1).drop(columns="tier").set_axis(range(100, 200))
    found = model.importance(rows, repeats=2)
    assert found.task.tolist() == ["clicked"] * 7 + ["spend"] * 7 and found.index.tolist() == [*range(14)]
    assert model.importance(pl.from_pandas(rows), repeats=2)["importance"].to_list() == found.importance.tolist()
    assert not model.importance(rows, repeats=2, seed=1).equals(found)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (shop(20), {"repeats": 1}, "at least 2"),
        (shop(20), {"repeats": 2.5}, "whole number"),
        (shop(20), {"seed": None}, "seed must be"),
        (shop(20).drop(columns=["clicked", "spend", "tier"]), {}, "label"),
        (shop(1), {}, "No task can be scored on 1 row"),
    ],
)
def test_bad_input_is_refused(shop_run, rows, settings, message):
    with pytest.raises(PolytaskError, match=message):
        polytask.load(shop_run).importance(rows, **settings)


def test_a_run_stores_and_draws_importance_and_contributions(tmp_path):
    frame = shop(400)
    model = quick_fit(frame, ["clicked", "spend"], model="ridge", importance=True, run_dir="run")
    val = frame.iloc[pd.read_parquet("run/predictions/val.parquet")["_row"]]
    for task, column, fall, std in model.importance(val, repeats=3).itertuples(index=False):
        stored = [model.metrics[key][task][column] for key in ("importance", "importance_std")]
        assert stored == pytest.approx([fall, std])
    for output, explained in model.explain(val).items():
        stored = model.metrics["contributions"][output]
        assert next(iter(stored)) == "visits" and list(stored.values()) == sorted(stored.values(), reverse=True)
        assert stored["visits"] == pytest.approx(explained.visits.abs().mean(), rel=0.05)
    page = (tmp_path / "run/report.html").read_text()
    for title in ("Permutation importance", "Contributions"):
        section = page.partition(f"<h2>{title}</h2>")[2].partition("</section>")[0]
        assert section.count("<svg") == section.count(">visits</text>") == 2


def test_the_charts_stay_few_and_names_stay_text(tmp_path):
    values = {f"column {n}": n / 1000 for n in range(1000)} | {"<script>": 2.0, "$x_1$": 3.0}
    tasks = {f"<b>{n}": values for n in range(100)}
    (section,) = column_sections({"importance": tasks})  # as a run stored it before it had a spread
    assert len(section.pictures) == SHOWN_CHARTS and [row[0] for row in section.tables[0].rows] == list(tasks)
    names = re.findall(r">([^<]*)</text>", section.pictures[0].svg)[-10:]
    assert names[:3] == ["$x_1$", "&lt;script&gt;", "column 999"]
    write_page(tmp_path / "page.html", "", "", [section])
    assert not re.search("<script|<b>", (tmp_path / "page.html").read_text())


@pytest.mark.parametrize("count", [8, 13])
def test_every_calibration_line_has_a_name_and_a_colour_of_its_own(count, tmp_path):
    rng, names = np.random.default_rng(0), [f"task {n}" for n in range(count)]
    columns = {name + suffix: rng.random(40) for name in names for suffix in ("", ".label")}
    pd.DataFrame(columns).to_parquet(path := tmp_path / "test.parquet")
    schema = Schema(targets=tuple(Task(name=name, kind="binary", classes=("0", "1")) for name in names))
    legends = [picture.legend for picture in calibration_section(schema, path).pictures]
    assert sorted(name for legend in legends for _, name in legend) == sorted(names)
    assert all(len(dict(legend)) == len(legend) for legend in legends)
