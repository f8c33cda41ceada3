"""`init=RUN_DIR`, and values of the task column that training lacked."""

import numpy as np
import pandas as pd
import pytest
from logs import three_tables
from support import quick_fit, shop

import polytask
from polytask import DataWarning, PolytaskError
from polytask.training import fitter

STILL = {"optimizer": {"lr": 1e-12}, "sparse_lr": 1e-12, "epochs": 1, "calibrate": False}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.slow
def test_the_next_day_starts_from_the_model_and_adds_its_new_items(sparse, tmp_path):
    log, _, items = three_tables(2000)
    log = polytask.history(log, of="item", by="user", time="at", name="seen", length=3).drop(columns="at")
    is_new = log["item"].isin(["I1", "I2"])
    monday = log[~is_new].assign(
        seen=lambda rows: [[each for each in row if each not in ("I1", "I2")] for row in rows.seen]
    )
    tuesday = log.assign(spend=3 * log.spend, click=log.click.where(~is_new, log["item"] == "I1").astype(int))
    settings = {"sequences": {"column": "seen", "like": "item"}, "group": "user", "combine": {"click": 1}}
    settings["calibrate"] = False  # each day's validation rows would give another calibration
    join = {"path": items[["item", "price"]], "key": "item"}
    old = quick_fit(monday, ["click", "spend"], encoder={"sparse": sparse}, join=join, run_dir="monday", **settings)
    before = contents(tmp_path / "monday")

    still = quick_fit(tuesday, init="monday", **STILL)
    pd.testing.assert_frame_equal(still.predict(monday), old.predict(monday), rtol=1e-4)
    assert still.schema.targets == old.schema.targets and still.schema.feature("price") == old.schema.feature("price")
    *known, first, second = still.schema.feature("seen").categories
    assert tuple(known) == old.schema.feature("item").categories and {first, second} == {"i1", "i2"}

    dearer = {"path": join["path"].assign(price=5.0), "key": "item"}
    new = quick_fit(tuesday.drop(columns="spend"), "click", init="monday", join=dearer, epochs=4)
    clicks = new.predict(tuesday).click.groupby(tuesday["item"]).mean()
    assert clicks["I1"] > clicks["I2"] + 0.3 and set(new.transform.joins[0].rows["price"].to_pylist()) == {5.0}
    assert contents(tmp_path / "monday") == before


def test_a_model_of_many_ids_takes_one_epoch_unless_patience_is_set(monkeypatch):
    log = three_tables(400)[0].drop(columns="at")
    quick_fit(log, "click", run_dir="monday", epochs=1)
    monkeypatch.setattr(fitter, "MANY_IDS", 30)
    runs = (quick_fit(log, init="monday", epochs=3, patience=patience) for patience in (None, 5))
    assert [each.metrics["train"]["epochs"] for each in runs] == [1, 3]


@pytest.fixture(scope="module")
def by_city(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cities")
    quick_fit(shop().query("city != 'Oslo'"), ["clicked", "spend"], task_column="city", run_dir=folder)
    return folder


def test_a_new_value_of_the_task_column_becomes_a_task(by_city):
    old, new, known = polytask.load(by_city), quick_fit(shop(), init=by_city, **STILL), shop().query("city != 'Oslo'")
    assert new.schema.groups == (*old.schema.groups, "Oslo")
    pd.testing.assert_frame_equal(new.predict(known), old.predict(known), rtol=1e-3)


def test_the_table_of_roles_tells_labels_from_columns_that_the_model_lacks(by_city, capsys):
    polytask.fit(shop().assign(rain=1.5), init=by_city, trainer={"max_epochs": 1})
    shown = " ".join(capsys.readouterr().out.split())
    assert "source model id, rain" in shown and "label clicked, spend" in shown and "task column city" in shown


def test_an_unseen_task_gets_the_mean_of_the_known_ones_on_request(by_city, cli):
    model, rows = polytask.load(by_city), shop(40)
    with pytest.raises(PolytaskError, match="unseen_tasks=True"):
        model.predict(rows)
    with pytest.warns(DataWarning, match=r"Unseen tasks: \d+ rows \(Oslo"):
        found = model.predict(rows, unseen_tasks=True, coverage=0.5)
    is_new = rows.city == "Oslo"
    mean = np.mean([model.predict(rows[is_new].assign(city=city)) for city in model.schema.groups], 0)
    np.testing.assert_allclose(found[is_new][["clicked", "spend"]], mean, rtol=1e-5)
    pd.testing.assert_frame_equal(found[~is_new], model.predict(rows[~is_new], coverage=0.5), rtol=1e-5)
    rows.to_csv("rows.csv", index=False)
    assert cli("predict", by_city, "rows.csv", "-o", "p.csv", "--unseen-tasks")[0] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"targets": ["clicked", "bought"]}, "init keeps the model's tasks, which lack 'bought'"),
        ({"strategy": "bagging"}, "init goes on training all tasks together"),
        ({"model": "auto"}, "does not take init"),
    ],
)
def test_what_init_cannot_do_is_refused(by_city, settings, message):
    with pytest.raises(PolytaskError, match=message):
        quick_fit(shop(), init=by_city, **settings)
