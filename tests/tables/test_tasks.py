"""Every way that tasks meet data."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import prepared, real_data, shop

from polytask import DataWarning, PolytaskError

WHOLE = {"val": 0, "test": 0}


def target(values, **spec):
    frame = pd.DataFrame({"x": np.random.default_rng(0).random(30), "y": np.resize(np.array(values, object), 30)})
    return prepared(frame, tasks=[{"name": "y", **spec}], split=WHOLE)


@pytest.mark.parametrize(
    ("values", "spec", "kind", "classes"),
    [
        ([0, 1, 1], {}, "binary", ("0", "1")),
        ([1.0, -1.0], {}, "binary", ("-1", "1")),
        (["yes", "yes", "no"], {}, "binary", ("no", "yes")),
        ([True, False], {}, "binary", ("false", "true")),
        (["churned", "stayed", "stayed"], {}, "binary", ("stayed", "churned")),
        (["churned", "stayed", "stayed"], {"positive": "Stayed"}, "binary", ("churned", "stayed")),
        ([0, 1], {"positive": False}, "binary", ("1", "0")),
        (["none", "mild", "severe", "n/a"], {}, "multiclass", ("mild", "none", "severe")),
        ([0, 1, 2], {}, "multiclass", ("0", "1", "2")),
        ([0, 1, 2], {"kind": "regression"}, "regression", ()),
        ([5, 20, 100], {}, "regression", ()),
        ([5, 20, 100], {"kind": "multiclass"}, "multiclass", ("5", "20", "100")),
    ],
)
def test_kinds_and_positive_classes(values, spec, kind, classes):
    (task,) = target(values, **spec).schema.targets
    assert (task.kind, task.classes) == (kind, classes)


def test_a_missing_label_is_masked_and_its_row_stays():
    frame = shop()
    frame.loc[::3, "clicked"] = None
    train = prepared(frame, targets=["clicked", "spend"], split=WHOLE).train
    assert train.rows.observed.numpy().tolist() == frame[["clicked", "spend"]].notna().to_numpy().tolist()
    assert train.rows.labels[:, 1].mean() == pytest.approx(0, abs=1e-6) and np.array_equal(
        train.values[:, 1], frame.spend
    )


def test_sql_labels_where_and_weights():
    frame = shop().rename(columns={"spend": "net spend"})
    task = {"name": "big", "label": '"Net Spend" > 400 and member', "where": "city = 'Oslo'", "weight": "visits"}
    data = prepared(frame, tasks=[task], split=WHOLE)
    oslo = (frame.city == "Oslo").to_numpy()
    expected = np.where(oslo, (frame["net spend"] > 400) & (frame.member == "yes"), np.nan)
    np.testing.assert_array_equal(data.train.values[:, 0], expected)
    np.testing.assert_allclose(
        data.train.rows.weights[oslo, 0], frame.visits[oslo] / frame.visits[oslo].mean(), rtol=1e-6
    )
    assert not {"city", "net spend", "member", "visits"} & set(data.transform.columns)


@pytest.mark.parametrize(("class_weight", "ratio"), [("balanced", 2), ({"a": 5}, 5)])
def test_class_weights(class_weight, ratio):
    weights = target(["a", "b", "b"], class_weight=class_weight).train.rows.weights[:, 0]
    assert weights[0] / weights[1] == pytest.approx(ratio) and weights.mean() == pytest.approx(1)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"label": "(select count(*) from read_text('shop.csv')) > 0"}, "nor one SQL expression"),
        ({"label": "spend > 1; select 2"}, "nor one SQL expression"),
        ({"label": "spnd > 1"}, "Did you mean 'spend'"),
        ({"label": "city + 1"}, "Cannot compute"),
        ({"label": "sum(spend)"}, "one value per row"),
        ({"label": "spend", "where": "visits > 99"}, "no values"),
        ({"label": "tier", "kind": "binary"}, "has 3 values"),
        ({"label": "clicked", "positive": "yse"}, "Did you mean 'yes'"),
        ({"label": "city", "kind": "regression"}, "not a number"),
        ({"label": "signup"}, "classes in"),
        ({"label": "clicked", "weight": "city"}, "must be a number"),
        ({"label": "clicked", "given": "t"}, "circle"),
        ({"lable": "clicked"}, "Did you mean 'label'"),
    ],
)
def test_a_bad_task_is_refused(task, message):
    with pytest.raises(PolytaskError, match=message):
        prepared(shop(), tasks=[{"name": "t", **task}])


def test_a_task_column_makes_a_task_per_value():
    frame = shop()
    data = prepared(frame, targets="spend", task_column="city")
    assert [task.name for task in data.schema.tasks] == sorted(set(frame.city)) and "city" not in data.transform.columns
    for split in (data.train, data.val, data.test):
        assert [data.schema.groups[g] for g in split.rows.inputs.group] == frame.city[split.ids].tolist()
        assert split.rows.inputs.group.bincount().min() >= 0.14 * frame.city.value_counts().min()


def test_one_file_per_task_with_differing_columns_and_several_files_for_one():
    frame = shop()
    frame[:200][["visits", "city", "clicked"]].rename(columns={"clicked": "y"}).to_csv("a.csv", index=False)
    for name, part in (("b1.csv", frame[200:400]), ("b2.csv", frame[400:])):
        part[["income", "visits", "spend"]].rename(columns={"spend": "y"}).to_csv(name, index=False)
    tasks = [{"name": "a", "label": "y", "path": "a.csv"}, {"name": "b", "label": "y", "path": "b*.csv"}]
    data = prepared(None, tasks=tasks, split=WHOLE)
    assert [task.kind for task in data.schema.tasks] == ["binary", "regression"]
    assert data.train.rows.observed.tolist() == [[True, False]] * 200 + [[False, True]] * 400
    assert {f.column: f.optional for f in data.transform.features} == {"city": True, "income": True, "visits": False}


def test_roles_are_inferred_and_can_be_forced():
    frame = shop().assign(
        n=range(600), same=1, nothing=None, name=lambda f: "n" + f.id.astype(str), store_id=lambda f: f.visits % 7
    )
    data = prepared(frame, targets=["clicked", "spend"], drop="tier")
    assert data.transform.columns == {
        **{"bought": "boolean", "city": "categorical", "income": "numeric", "member": "boolean", "signup": "date"},
        **{"store_id": "categorical", "tags": "list", "visits": "numeric"},
    }
    assert (
        data.left_out.items()
        >= {"n": "row id", "same": "constant", "nothing": "empty", "name": "row id or free text"}.items()
    )
    forced = prepared(
        frame, targets="clicked", numeric=["id", "store_id"], categorical=["visits", "tags"]
    ).transform.columns
    assert [forced[name] for name in ("id", "store_id", "visits", "tags")] == ["numeric"] * 2 + ["categorical"] * 2


def test_verbatim_keeps_spellings_apart():
    frame = shop().assign(grade=np.resize(["A", "a", "01", "1"], 600))
    with pytest.warns(DataWarning, match="data.verbatim"):
        merged = prepared(frame[["grade", "clicked"]], targets="clicked")
    apart = prepared(frame[["grade", "clicked"]], targets="clicked", verbatim="grade")
    assert (merged.schema.categorical, apart.schema.categorical) == ((4,), (5,))


def test_transforms_are_fitted_on_training_rows_only():
    frame = shop()
    data = prepared(frame, targets=["clicked", "spend"])
    held = np.concatenate([data.val.ids, data.test.ids])
    frame.loc[held, ["income", "city", "spend"]] = [1e9, "Atlantis", 1e9]
    again = prepared(frame, targets=["clicked", "spend"])
    assert (again.transform, again.schema) == (data.transform, data.schema)


def test_a_random_split_spreads_a_rare_label_and_follows_only_its_own_seed():
    frame = shop().assign(rare=lambda f: f.id % 150 == 0)
    for seed in range(4):
        data = prepared(frame, targets=["clicked", "rare"], split={"seed": seed})
        assert [split.values[:, 1].sum() for split in (data.train, data.val, data.test)] == [2, 1, 1]
        assert sorted(np.concatenate([data.train.ids, data.val.ids, data.test.ids])) == list(range(600))
    assert not np.array_equal(data.test.ids, prepared(frame, targets=["clicked", "rare"]).test.ids)


def test_splits_by_group_by_time_and_by_file():
    frame = shop().assign(user=lambda f: "u" + (f.id % 40).astype(str))

    def parts(column, **split):
        data = prepared(frame, targets="clicked", split={"column": column, **split})
        assert len(data.test) == pytest.approx(90, abs=8)
        return [frame[column][split.ids] for split in (data.train, data.val, data.test)]

    assert sum(part.nunique() for part in parts("user", by="group")) == 40
    train, val, test = parts("signup", by="time")
    assert train.max() < val.min() and val.max() < test.min()
    shop(50, 1).to_csv("val.csv", index=False)
    data = prepared(frame.drop(columns="user"), targets="clicked", val_path="val.csv")
    assert data.val.ids.tolist() == list(range(50)) and len(data.train) + len(data.test) == 600


@pytest.mark.parametrize(("label", "leak"), [("spend", "spend * 1.19"), ("bought", "bought * spend"), ("tier", "tier")])
def test_a_column_that_gives_a_label_away_is_named(label, leak):
    frame = shop(2000)
    with pytest.warns(DataWarning) as caught:
        prepared(frame.assign(leak=frame.eval(leak, engine="python")), targets=label)
    assert [str(each.message).split(":")[0] for each in caught] == [f"Column 'leak' gives {label!r} away"]


@real_data("hillstrom")
def test_hillstroms_spend_gives_conversion_away():
    with pytest.warns(DataWarning, match="'spend' gives 'conversion' away"):
        prepared(Path(os.environ["POLYTASK_DATA"], "hillstrom/hillstrom.csv"), targets=["visit", "conversion"])


def test_a_date_may_give_a_label_away_and_an_exposure_does_not():
    rng = np.random.default_rng(0)
    days, years = rng.integers(1000, size=2000), rng.uniform(1, 1000, 2000)
    frame = pd.DataFrame({"day": pd.to_datetime(days, unit="D"), "years": years, "y": days, "n": rng.poisson(years)})
    with pytest.warns(DataWarning) as caught:
        prepared(frame, tasks=["y", {"name": "n", "kind": "count", "exposure": "years"}])
    leaks = [text.split(":")[0] for each in caught if " away" in (text := str(each.message))]
    assert leaks == ["Column 'day' gives 'y' away"]
