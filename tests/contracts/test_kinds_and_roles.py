"""What every task kind and every column role must do. A new one is picked up unasked, from its `example`."""

import ast
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import ROOT, assert_export_matches, encoded_like, exported_inputs, prepared, quick_fit, shop

import polytask
from examples import angle_kind, location_role
from polytask.columns import ROLES, Role, Texts
from polytask.metrics.values import metric_title
from polytask.nn import ENCODERS, Encoder
from polytask.tasks import KINDS, Task

ROWS = 400
QUICK = {"model": "shared_bottom", "optimizer": {"lr": 0.02}}
# Images have tests/pretrained/.
WITH_EXAMPLES = [name for name in ROLES.names() if hasattr(ROLES[name], "example")]
NEEDS = {"ridge": "least_squares", "lightgbm": "lightgbm_objective", "random_forest": "outputs_for_mean"}


def table_for_kind(kind):
    """`x` tells the label `y` but for some noise. `other` is a second task."""
    rng, labels = np.random.default_rng(0), np.array(KINDS[kind].example)
    level = rng.integers(0, len(labels), ROWS)
    x = level + rng.normal(0, 0.15, ROWS)
    return pd.DataFrame({"x": x, "y": pd.Series(labels[level]).where(rng.random(ROWS) > 0.1), "other": x > 0.5})


def table_for_role(role):
    """The cell of `x`, which is sometimes empty, tells the label `y`. Nothing else does."""
    rng, cells = np.random.default_rng(0), np.array(ROLES[role].example)
    level = rng.integers(0, len(cells), ROWS)
    x = pd.Series(cells[level]).where(rng.random(ROWS) > 0.03)
    return pd.DataFrame({"x": x, "noise": rng.normal(size=ROWS), "y": level + rng.normal(0, 0.1, ROWS)})


def named_if_need_be(role):
    return {"x": role} if ROLES[role].recognises is Role.recognises else None


def least(kind, r2):
    """The main metric of a model with this R2. The pinball loss grows with the errors, and not with their squares."""
    return 1 - (1 - r2) ** 0.5 if KINDS[kind].loss_metric == "pinball_loss" else r2


def quick(settings):
    return settings if settings.get("model") in NEEDS else QUICK | settings


def fit_kind(kind, **settings):
    return quick_fit(table_for_kind(kind), tasks=[{"name": "y", "kind": kind}, "other"], epochs=6, **quick(settings))


@pytest.mark.parametrize("kind", KINDS.names())
@pytest.mark.slow(but=["angle", "binary", "multiclass", "regression"])  # tests/tasks/ has the others
def test_every_kind_learns_reports_saves_loads_and_exports(kind):
    frame, model = table_for_kind(kind), fit_kind(kind, run_dir="run", weighting="uncertainty")
    assert model.metrics["test"]["y"][KINDS[kind].main_metric] > least(kind, 0.8)
    assert model.metrics["test"]["y"].keys() == {*model.schema.targets[0].all_metrics, "rows"}
    assert f"{metric_title(KINDS[kind].main_metric)} " in Path("run/report.html").read_text()
    stored = pd.read_parquet("run/predictions/test.parquet")
    test_rows, loaded = frame.iloc[stored["_row"]], polytask.load("run")
    assert loaded.predict(test_rows)["y"].tolist() == pytest.approx(stored["y"].tolist())
    assert loaded.evaluate(test_rows)["tasks"]["y"] == pytest.approx(model.metrics["test"]["y"])
    assert_export_matches(loaded, frame[:9])


@pytest.mark.parametrize("kind", KINDS.names())
def test_every_kind_is_cross_validated_and_averaged(kind):
    metrics, main = fit_kind(kind, folds=2).metrics, KINDS[kind].main_metric
    low, high = metrics["intervals"]["cv"]["y"][main]
    assert least(kind, 0.7) < low <= metrics["cv"]["y"][main] <= high <= 1
    assert metrics["test"]["y"][main] > least(kind, 0.8)


@pytest.mark.parametrize("model", NEEDS)
@pytest.mark.parametrize("kind", KINDS.names())
def test_every_kind_suits_the_solved_models_or_is_refused(kind, model):
    if getattr(KINDS[kind], NEEDS[model]) is getattr(Task, NEEDS[model]):
        with pytest.raises(polytask.PolytaskError, match=f"cannot fit this kind of task: 'y' .{kind}."):
            fit_kind(kind, model=model)
    else:
        assert fit_kind(kind, model=model).metrics["test"]["y"][KINDS[kind].main_metric] > least(kind, 0.7)


@pytest.mark.parametrize("kind", KINDS.names())
def test_every_kinds_loss_is_finite_and_its_ensemble_of_one_model_is_that_model(kind):
    data = prepared(table_for_kind(kind), tasks=[{"name": "y", "kind": kind}])
    (task,), rows = data.schema.targets, data.train.rows
    labels = rows.shaped(0)[None] if task.label_shape else rows.labels.T
    outputs = torch.randn(1, task.width, labels.shape[1], generator=torch.Generator().manual_seed(0)).double()
    for size in (0, 1, 50):
        losses = task.loss(size * outputs.float(), labels)
        assert losses.shape == labels.shape[:2] and losses.isfinite().all()
    twice = task.combine(outputs.repeat(2, 1, 1), torch.full((2, 1, 1), 0.5), "mean")
    torch.testing.assert_close(task.activate(twice), task.activate(outputs[0]))


@pytest.mark.parametrize("role", WITH_EXAMPLES)
def test_every_role_is_recognised_learns_saves_loads_and_exports(role):
    frame = table_for_role(role)
    model = quick_fit(frame, "y", epochs=6, run_dir="run", importance=True, roles=named_if_need_be(role), **QUICK)
    assert model.transform.columns["x"] == role and model.metrics["test"]["y"]["r2"] > 0.7
    assert next(iter(model.metrics["importance"]["y"])) == "x"
    assert polytask.load("run").predict(frame).equals(model.predict(frame))
    assert_export_matches(model, frame[:40])


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "ridge"},
        {"model": "lightgbm"},
        {"model": "single_task", "streaming": True},
        {"strategy": {"name": "pretrain", "epochs": 1}},
        {"strategy": {"name": "bagging", "members": 3, "feature_fraction": 0.5}},
        {"strategy": "ewc"},
        {"folds": 2},
    ],
    ids=["ridge", "lightgbm", "streamed", "pretrain", "bagging", "ewc", "folds"],
)
@pytest.mark.parametrize("role", WITH_EXAMPLES)
@pytest.mark.slow(
    but=["location-ridge", "location-lightgbm", "location-streamed", "location-bagging", "location-folds"]
)
def test_every_role_suits_the_other_features(role, settings):
    frame = table_for_role(role).assign(noise=lambda rows: rows.x)  # whichever column a member of a bag sees, it tells
    model = quick_fit(frame, "y", epochs=6, roles={"x": role, "noise": role}, **quick(settings))
    assert model.metrics["test"]["y"]["r2"] > 0.4


@pytest.mark.parametrize("role", WITH_EXAMPLES)
def test_a_frame_its_file_and_the_exports_script_are_encoded_alike(role):
    frame = table_for_role(role).convert_dtypes()  # so that a gap is pd.NA
    data = prepared(frame, targets="y", roles=named_if_need_be(role))
    frame.to_csv("t.csv", index=False)
    np.testing.assert_array_equal(encoded_like(data, "t.csv"), encoded_like(data, frame))
    np.testing.assert_array_equal(exported_inputs(data, frame.to_dict("records")), encoded_like(data, frame))


def test_predict_and_the_exports_script_both_refuse_infinity():
    data, rows = prepared(table_for_role("numeric"), targets="y"), [{"x": np.inf, "noise": 0}]
    with pytest.raises(polytask.PolytaskError, match="infinite"):
        encoded_like(data, rows)
    with pytest.raises(ValueError, match="infinite"):
        exported_inputs(data, rows)


def test_the_parts_of_a_date_equal_those_of_pandas():
    seconds = np.random.default_rng(0).integers(-3e9, 3e9, 500)
    times, split = pd.DatetimeIndex(seconds.astype("datetime64[s]")).as_unit("us"), ROLES["date"].split
    assert split(times.to_numpy(), "day").tolist() == times.day.tolist()
    assert split(times.to_numpy(), "trend") == pytest.approx(seconds / 86400)
    for part, expected in {"month": times.month, "weekday": times.dayofweek + 1, "hour": times.hour}.items():
        texts = split(times.to_numpy(), part)
        assert [int(texts.values[at]) for at in texts.positions] == expected.tolist()


@pytest.mark.parametrize(("example", "name"), [(angle_kind, "bedtime"), (location_role, "climate")])
@pytest.mark.slow
def test_the_examples_run_and_their_models_name_the_missing_plugin(example, name, cli, monkeypatch):
    example.main()
    assert json.loads(Path(name, "metrics.json").read_text())["summary"]["test"]["score"] > 0.9
    imported = {getattr(each, "module", None) or each.names[0].name for each in imports_in(f"{name}_prepare.py")}
    assert {each.partition(".")[0] for each in imported} <= {"numpy", *sys.stdlib_module_names}
    monkeypatch.delitem(KINDS._entries, "angle")
    monkeypatch.delitem(ROLES._entries, "location")
    status, _, error = cli("export", name, "-o", "again.onnx")
    assert status == 2 and "which is not registered" in error and "--plugin" in error


def imports_in(path):
    return [
        each for each in ast.walk(ast.parse(Path(path).read_text())) if isinstance(each, ast.Import | ast.ImportFrom)
    ]


def test_a_kinds_settings_are_checked_and_stored():
    frame = table_for_kind("angle")
    with pytest.raises(polytask.PolytaskError, match="Did you mean 'period'"):
        prepared(frame, tasks=[{"name": "y", "kind": "angle", "periode": 24}])
    with pytest.raises(polytask.PolytaskError, match="period=-1 is not valid"):
        prepared(frame, tasks=[{"name": "y", "kind": "angle", "period": -1}])
    with pytest.raises(polytask.PolytaskError, match="Did you mean 'angle'"):
        prepared(frame, tasks=[{"name": "y", "kind": "angel"}])
    quick_fit(frame, tasks=[{"name": "y", "kind": "angle", "period": 400}], epochs=1, run_dir="run", **QUICK)
    assert polytask.load("run").schema.targets[0].period == 400


def first_letter(cells, part):
    return Texts([text and text[0] for text in cells.values], cells.positions)


def with_pandas(cells, part):
    return Texts(pd.Series(cells.values).tolist(), cells.positions)


def test_a_role_may_only_split_its_column_and_an_export_needs_no_more_than_numpy(monkeypatch):
    role = type("Initial", (Role,), {"parts": {"initial": "categorical"}, "split": staticmethod(first_letter)})
    monkeypatch.setitem(ROLES._entries, "initial", role)
    model = quick_fit(shop(100)[["city", "spend"]], "spend", epochs=1, roles={"city": "initial"}, **QUICK)
    assert sorted(model.schema.feature("city").categories) == ["n", "o", "s", "z"]
    role.split = staticmethod(with_pandas)
    with pytest.raises(polytask.PolytaskError, match="uses pd from pandas"):
        model.export("model.onnx")


def test_an_encoder_finds_a_columns_name_place_and_vocabulary(monkeypatch):
    class IsOslo(Encoder):
        def __init__(self, schema, copies):
            super().__init__()
            self.city, self.width = schema.feature("city"), 1
            self.position, self.slot = schema.position(self.city), 1 + self.city.categories.index("oslo")

        def forward(self, inputs):
            return (inputs[self.city.input][:, self.position] == self.slot).T[None].float()

    monkeypatch.setitem(ENCODERS._discover(), "is_oslo", IsOslo)
    frame = shop(300).assign(oslo=lambda rows: rows.city == "Oslo", area=lambda rows: rows.tier)
    quick_fit(frame, "oslo", encoder="is_oslo", run_dir="run", **QUICK)
    model = polytask.load("run")
    assert model.evaluate(frame)["tasks"]["oslo"]["auc"] == 1
    assert model.schema.feature("signup", "month").title == "signup (month)"
    with pytest.raises(polytask.PolytaskError, match="Did you mean 'city'"):
        model.schema.feature("cty")


def test_nothing_outside_a_registry_compares_the_name_of_a_kind_or_role():
    def compared_texts(path):
        comparisons = (each for each in ast.walk(ast.parse(path.read_text())) if isinstance(each, ast.Compare))
        return {part.value for each in comparisons for part in ast.walk(each) if isinstance(part, ast.Constant)}

    names = {*KINDS.names(), *ROLES.names()} - {"categorical", "vector", "text"}  # which are also types of cell
    assert [path.name for path in (ROOT / "src").rglob("*.py") if compared_texts(path) & names] == []


def test_a_backbone_takes_any_kind_with_its_settings():
    tasks = [{"name": "hour", "kind": "angle", "period": 24}]
    module = polytask.MultiTaskModule.from_backbone(torch.nn.Identity(), 3, tasks=tasks, model="shared_bottom")
    hours = module(torch.randn(50, 3))["hour"]
    assert hours.shape == (50,) and 0 <= hours.min() <= hours.max() <= 24


def test_a_kind_that_derives_from_another_keeps_neither_its_columns_nor_its_shortcuts(monkeypatch):
    class Percentile(KINDS["regression"]):
        share: float = 0.5

        def loss(self, outputs, labels):
            errors = labels - outputs[:, 0]
            return torch.maximum(self.share * errors, (self.share - 1) * errors)

    monkeypatch.setitem(KINDS._entries, "percentile", Percentile)
    frame = shop(400)[["visits", "spend"]]
    assert prepared(frame, targets="spend").schema.targets[0].kind == "regression"
    tasks = [{"name": f"p{share}", "label": "spend", "kind": "percentile", "share": share / 10} for share in (1, 9)]
    predicted = quick_fit(frame, tasks=tasks, epochs=10, monitor="p1.mae", **QUICK).predict(frame)
    assert (frame.spend < predicted.p1).mean() < 0.35 and (frame.spend < predicted.p9).mean() > 0.65
    with pytest.raises(polytask.PolytaskError, match="cannot fit this kind"):
        quick_fit(frame, tasks=tasks, model="lightgbm")


def test_a_definition_that_could_not_work_is_refused(monkeypatch):
    with pytest.raises(polytask.PolytaskError, match="higher is better"):

        class ByError(KINDS["regression"]):
            main_metric = "mae"

    with pytest.raises(polytask.PolytaskError, match="defines fit, which only the owner of an input needs"):
        type("Log", (ROLES["numeric"],), {"fit": lambda self, feature, values, options: feature})
    monkeypatch.setitem(ROLES._entries, "ratio", type("Ratio", (ROLES["numeric"],), {"input": "numeric"}))
    with pytest.raises(polytask.PolytaskError, match="Two column roles own the input 'numeric'"):
        prepared(shop(50), targets="spend")


FILLED_LATER = {}
FILLED_LATER["Oslo"] = "north"


def by_table(cells, part):
    return Texts([FILLED_LATER.get(text, "other") for text in cells.values], cells.positions)


def test_an_export_refuses_a_constant_that_it_cannot_copy_whole(monkeypatch):
    role = type("Region", (Role,), {"parts": {"region": "categorical"}, "split": staticmethod(by_table)})
    monkeypatch.setitem(ROLES._entries, "region", role)
    data = prepared(shop(100)[["city", "spend"]], targets="spend", roles={"city": "region"})
    with pytest.raises(polytask.PolytaskError, match="Cannot export FILLED_LATER"):
        exported_inputs(data, [{"city": "Oslo"}])


def test_brackets_within_a_lists_items_stay():
    frame = pd.DataFrame({"tags": ["[new]|sale|[hot]", "sale", "sale|[hot]"] * 20, "y": np.arange(60.0)})
    assert sorted(prepared(frame, targets="y", lists="tags").schema.feature("tags").categories) == [
        "[hot]",
        "[new]",
        "sale",
    ]


@pytest.mark.parametrize("kind", [kind for kind in KINDS.names() if KINDS[kind].__module__.startswith("polytask")])
def test_every_kind_finds_the_outputs_behind_its_predictions(kind):
    (task,) = prepared(table_for_kind(kind), tasks=[{"name": "y", "kind": kind}]).schema.targets
    predictions = task.activate(torch.randn(task.width, 9, generator=torch.Generator().manual_seed(0)).double())
    torch.testing.assert_close(task.activate(task.outputs_for(predictions)), predictions)
