"""A run that resumes encodes its rows with the schema and the transform that it stored when it began."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from logs import three_tables
from support import EVERY_KIND, quick_fit, shop

import polytask
from polytask import PolytaskError
from polytask.run import on_table
from polytask.tables.labels import inference

LOG, _, ITEMS = three_tables(300)
COUNTS = [{"name": "visits", "kind": "count", "exposure": "income"}, {"name": "spend", "weight": "id"}]
STREAMED = {"targets": ["clicked", "spend"], "model": "shared_bottom", "streaming": True}
CASES = {
    "every kind": (shop(150), {"tasks": EVERY_KIND, "model": "shared_bottom"}),
    "task column": (shop(150), {"targets": ["clicked", "spend"], "task_column": "city"}),
    "exposure": (shop(150), {"tasks": COUNTS, "model": "lightgbm"}),
    "refit": (shop(150), {"targets": "spend", "split": {"by": "time", "column": "signup"}}),
    "join": (LOG, {"targets": "click", "join": {"path": "items.parquet", "key": "item"}, "group": "user"}),
    "streamed": (shop(150), STREAMED),
    "blend": (shop(150), {"targets": "spend", "model": {"name": "auto", "portfolio": ["ridge", "pooled"]}, "folds": 2}),
}


def stopped_before_saving(monkeypatch, frame, **settings):
    write_model = on_table.write_model

    def stopping(folder, *arguments, **options):
        write_model(folder, *arguments, **options)
        if folder.parent.name == "run":
            raise OSError("stopped")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="stopped"):
        patch.setattr(on_table, "write_model", stopping)
        quick_fit(frame, run_dir="run", epochs=1, **{"model": "ridge"} | settings)
    return polytask.load("run")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_resuming_infers_nothing(monkeypatch, case):
    frame, settings = CASES[case]
    ITEMS[["item", "price"]].to_parquet("items.parquet")
    first = stopped_before_saving(monkeypatch, frame, **settings)
    monkeypatch.setattr(inference, "_infer_task", None)
    resumed = polytask.fit(frame, resume="run", verbose=False)
    assert resumed.schema == first.schema and resumed.transform.model_dump_json() == first.transform.model_dump_json()
    pd.testing.assert_frame_equal(resumed.predict(frame), first.predict(frame))


def test_a_streamed_file_resumes_from_its_cached_shards_or_else_from_its_stored_transform(monkeypatch):
    shop(150).to_csv("shop.csv", index=False)
    expected = stopped_before_saving(monkeypatch, "shop.csv", cache_dir="shards", **STREAMED).predict("shop.csv")
    shutil.copytree("run", "copy")
    monkeypatch.setattr(inference, "_infer_task", None)
    pd.testing.assert_frame_equal(polytask.fit(resume="run", verbose=False).predict("shop.csv"), expected)
    assert len(list(Path("shards").glob("*/"))) == 1
    shutil.rmtree("shards")
    pd.testing.assert_frame_equal(polytask.fit(resume="copy", verbose=False).predict("shop.csv"), expected)


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.slow
def test_changed_data_is_refused(monkeypatch, is_stored):
    frame = shop(100)
    stopped_before_saving(monkeypatch, frame, targets="spend")
    if not is_stored:
        shutil.rmtree("run/inputs")
    for changed, column in (
        (frame.assign(income=2 * frame.income), "income"),
        (frame.assign(rain=frame.id % 7 / 2), "rain"),
        (frame.drop(columns="city"), "city"),
    ):
        with pytest.raises(PolytaskError, match=f"the data has changed: the cells of '{column}' differ"):
            polytask.fit(changed, resume="run", verbose=False)
    assert polytask.fit(frame, resume="run", verbose=False).metrics["test"]["spend"]["r2"] > 0.5
