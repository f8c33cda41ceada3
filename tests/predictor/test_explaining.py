"""Contributions, against Shapley's formula worked through `predict` alone."""

import subprocess
import sys
from dataclasses import replace
from itertools import product
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from safetensors.torch import load_file
from scipy.special import logit
from support import EVERY_KIND, ROOT, quick_fit, shop

import polytask
from examples import angle_kind, location_role
from polytask import DataWarning, PolytaskError
from polytask.predictor.explaining import background, shapley, tables
from polytask.tables.transform import Transform

COLUMNS = ["city", "signup", "income", "visits", "member", "tags", "bought"]
OUTPUTS = ["clicked", "spend", "tier.low", "tier.mid", "tier.top"]


def training_rows(frame, run):
    held_out = pd.concat([pd.read_parquet(f"{run}/predictions/{split}.parquet") for split in ("val", "test")])
    return frame.drop(index=held_out["_row"])


def scaled(model, rows, output):
    predicted = model.predict(rows)[output].to_numpy()
    return predicted if output == "spend" else logit(predicted)


def exact_shapley(model, row, others, output):
    """Every subset of the columns takes the row's values, in all the `others`."""
    columns, subsets = list(others), list(product([False, True], repeat=others.shape[1]))
    mixed = [others.assign(**{c: row[c] for c, own in zip(columns, subset, strict=True) if own}) for subset in subsets]
    worth = scaled(model, pd.concat(mixed), output).reshape(len(subsets), -1).mean(1)
    values = pd.Series(0.0, columns)
    for subset, value in zip(subsets, worth, strict=True):
        for column, own in zip(columns, subset, strict=True):
            values[column] += (1 if own else -1) * value / (len(columns) * comb(len(columns) - 1, sum(subset) - own))
    return values, worth[0]


def assert_sums_to_predictions(model, rows):
    explained = model.explain(rows)
    for output, frame in explained.items():
        np.testing.assert_allclose(frame.sum(axis=1), scaled(model, rows, output), rtol=1e-5, atol=1e-5)
    return explained


@pytest.fixture(scope="module")
def model(shop_run):
    return polytask.load(shop_run)


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    """With gaps, and a city too rare for any path to start at. Also gives its training rows."""
    frame, run = shop(), tmp_path_factory.mktemp("linear") / "run"
    frame.loc[::17, "income"], frame.loc[::23, "member"], frame.loc[:1, "city"] = np.nan, None, "Lagos"
    fitted = quick_fit(frame, ["clicked", "spend"], model="ridge", drop=["tier"], run_dir=run)
    return fitted, training_rows(frame, run)[COLUMNS]


@pytest.mark.parametrize("output", ["clicked", "spend"])
def test_a_linear_models_contributions_are_the_exact_shapley_values(linear, output):
    model, training = linear
    rows = shop(2, 5).assign(city=["Lagos", "Oslo"], income=[np.nan, 900.0])
    found = model.explain(rows)[output]
    for at, row in rows.iterrows():
        values, baseline = exact_shapley(model, row, training, output)
        np.testing.assert_allclose(found.loc[at], [*values, baseline], rtol=1e-6, atol=1e-6)


def test_they_are_the_coefficient_times_the_distance_from_the_training_mean():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(400, 120)) @ rng.normal(size=(120, 120))).add_prefix("x")
    model = quick_fit(x.assign(y=x @ rng.normal(size=120)), "y", model="ridge", run_dir="run")
    coefficients = np.linalg.lstsq(x.assign(one=1), model.predict(x).y)[0][:-1]
    expected = coefficients * (x[:3] - training_rows(x, "run").mean())
    np.testing.assert_allclose(model.explain(x[:3])["y"][x.columns], expected, atol=1e-4)


@pytest.mark.parametrize("output", ["clicked", "tier.mid"])
def test_a_networks_contributions_are_near_the_exact_ones(model, shop_run, output):
    training, row = training_rows(shop(), shop_run), shop(1, 5)
    independent = pd.DataFrame({c: training[c].sample(frac=1, random_state=n).values for n, c in enumerate(COLUMNS)})
    values, _ = exact_shapley(model, row.iloc[0], independent, output)
    errors = model.explain(row)[output].iloc[0][COLUMNS] - values
    assert errors.abs().sum() < 0.05 * values.abs().sum()


class Formula(torch.nn.Module):
    """Gives one function of `income` and `visits` as the first and third outputs, and 0 as the others."""

    def __init__(self, schema, function):
        super().__init__()
        self.positions = [schema.position(schema.feature(name)).start for name in ("income", "visits")]
        self.function = function
        self.register_buffer("uses", torch.tensor([[1.0], [0], [1], [0], [0]]).double())

    def forward(self, inputs):
        return self.uses * self.function(*inputs.numeric[:, self.positions].double().T)


def test_an_interaction_is_shared_equally_and_ignored_columns_get_nothing(model):
    product_model = replace(model, module=Formula(model.schema, torch.mul), background={})
    with pytest.warns(DataWarning, match="medians"):
        found = assert_sums_to_predictions(product_model, shop(3, 1).assign(income=[500, 900, 2000]))["clicked"]
    np.testing.assert_allclose(found.income, found.visits)
    assert found.income.any() and not found.drop(columns=["income", "visits"]).any(axis=None)


def test_log_odds_stay_exact_where_a_probability_rounds_to_one(model):
    steep = replace(model, module=Formula(model.schema, lambda income, visits: 1000 * visits))
    row, visits = {**shop(1).iloc[0], "visits": 19}, model.schema.feature("visits")
    found, logit_of_row = steep.explain(row), 1000 * (19 - visits.center) / visits.scale
    assert steep.predict(row).clicked.item() == 1
    assert found["clicked"].sum(axis=1).item() == pytest.approx(logit_of_row)
    assert found["tier.low"].sum(axis=1).item() == pytest.approx(logit_of_row - np.log(2))
    assert not found["clicked"].drop(columns=["visits", "_baseline"]).any(axis=None)


LEARNERS = {
    "lightgbm": {"model": "lightgbm"},
    "ensemble": {"strategy": {"name": "bagging", "members": 2, "feature_fraction": 0.5}},
    "forest": {"model": {"name": "random_forest", "trees": 5}},
    "process": {"model": {"name": "mtgp", "steps": 5, "points": 50}},
    "refit": {"refit": True, "importance": True},
    "streamed": {"streaming": True},
}


@pytest.mark.parametrize("settings", LEARNERS.values(), ids=LEARNERS)
@pytest.mark.slow(but=["lightgbm", "ensemble"])
def test_every_learners_contributions_sum_to_its_predictions(settings):
    model = quick_fit(shop(300), tasks=EVERY_KIND, epochs=1, **settings)
    assert model.background
    assert list(assert_sums_to_predictions(model, shop(3, 1))) == [*OUTPUTS, "bought", "bought.joint"]


def test_a_plugins_kind_and_role_are_explained():
    rng = np.random.default_rng(0)
    place = rng.choice(location_role.Location.example, 200)
    frame = pd.DataFrame({"place": place, "noise": rng.normal(size=200), "spend": 90 + 50 * (place == place[0])})
    model = quick_fit(frame, tasks=[{"name": "spend", "kind": "angle"}], epochs=1)
    assert model.transform.columns["place"] == "location" and isinstance(model.schema.targets[0], angle_kind.Angle)
    explained = assert_sums_to_predictions(model, frame[:3])
    assert list(explained) == ["spend"] and list(explained["spend"]) == ["place", "noise", "_baseline"]


def test_a_task_column_sets_the_baseline_and_has_no_contribution():
    frame = shop()[[*COLUMNS, "spend"]]
    model = quick_fit(frame, "spend", task_column="city", model="shared_ridge", run_dir="run")
    rows = shop(12, 1)
    rows.loc[0, "city"] = "Lagos"  # predicted from the shared part
    found = assert_sums_to_predictions(model, rows)["spend"]
    assert list(found) == [*COLUMNS[1:], "_baseline"]
    for city, baseline in zip(rows.city, found["_baseline"], strict=True):
        assert baseline == pytest.approx(model.predict(training_rows(frame, "run").assign(city=city)).spend.mean())


def test_a_rows_contributions_depend_on_nothing_but_the_row(model, shop_run, monkeypatch):
    rows = shop(7, 1)
    together = model.explain(rows)
    torch.manual_seed(1)
    assert all(frame.equals(together[name]) for name, frame in polytask.load(shop_run).explain(rows).items())
    monkeypatch.setattr(shapley, "BLOCK_CELLS", 1)
    for name, frame in model.explain(rows[::-2]).items():  # float32 rounding differs with the size of a batch
        np.testing.assert_allclose(frame, together[name][::-2], atol=1e-6 * together[name].abs().max(axis=None))
    reordered = model.explain(rows.iloc[:, ::-1])["clicked"]
    assert list(reordered) == [*COLUMNS[::-1], "_baseline"]
    np.testing.assert_allclose(reordered[COLUMNS], together["clicked"][COLUMNS], atol=1e-6)


def test_the_result_is_of_the_inputs_kind(model):
    rows = shop(3, 1).set_axis(["c", "a", "a"])
    found = model.explain(rows)
    assert list(found) == OUTPUTS and list(found["spend"]) == [*COLUMNS, "_baseline"]
    assert found["spend"].index.equals(rows.index) and found["spend"]["_baseline"].nunique() == 1
    for other, kind in ((pl.from_pandas(rows), pl.DataFrame), (pa.Table.from_pandas(rows), pa.Table)):
        frame = model.explain(other)["spend"]
        assert isinstance(frame, kind)
        np.testing.assert_allclose(frame.to_pandas(), found["spend"])
    np.testing.assert_allclose(model.explain(rows.iloc[0].to_dict())["spend"], found["spend"][:1], atol=1e-3)
    for nothing in (rows[:0], [], pd.DataFrame()):
        assert model.explain(nothing)["spend"].shape == (0, 8)
    with pytest.raises(PolytaskError, match="lacks the model's column 'visits'"):
        model.explain(rows.drop(columns="visits"))


def test_inputs_with_reserved_names_get_a_suffix(cli):
    names = {"visits": "_baseline", "income": "_baseline.contribution", "city": "_row"}
    frame = shop(200).rename(columns=names)[[*names.values(), "spend"]]
    found = assert_sums_to_predictions(quick_fit(frame, "spend", model="ridge", run_dir="run"), frame[:5])["spend"]
    assert list(found) == ["_baseline.contribution.contribution", "_baseline.contribution", "_row", "_baseline"]
    frame[:5].to_csv("new.csv", index=False)
    assert cli("explain", "run", "new.csv", "-o", "out.parquet", "--keep", "_row")[0] == 0
    written = pd.read_parquet("out.parquet")
    assert written["_row.value"].tolist() == frame["_row"][:5].tolist() and written["_row"].tolist() == [*range(5)]
    np.testing.assert_allclose(written["_row.contribution"], found["_row"])


def has_background(folder):
    return any(key.startswith("background") for path in folder.rglob("weights.safetensors") for key in load_file(path))


FOLDERS = sorted(path.parent for path in ROOT.glob("tests/stored/*/expected.csv"))
STORED = {folder.name: folder for folder in FOLDERS if not has_background(folder)}


@pytest.mark.parametrize("folder", STORED.values(), ids=STORED)
@pytest.mark.slow(but=["1-maml", "1-routed", "2-network"])
def test_a_model_stored_without_a_background_compares_with_the_blank_row(folder):
    model = polytask.load(folder)
    with pytest.warns(DataWarning, match="saved without a summary of its training rows"):
        explained = model.explain(rows := shop(2, 1))
    for output, frame in explained.items():
        predicted, total = model.predict(rows)[output], frame.sum(axis=1)
        is_number = output == "spend"
        np.testing.assert_allclose(total if is_number else 1 / (1 + np.exp(-total)), predicted, rtol=1e-4, atol=1e-6)


def test_a_model_for_a_users_own_trainer_has_no_background_and_compares_with_the_blank_row():
    model = polytask.MultiTaskModule.from_data(polytask.TableDataModule(shop(100), targets=["spend"])).predictor()
    with pytest.warns(DataWarning, match="saved without a summary of its training rows"):
        explained = model.explain(rows := shop(2, 1))
    np.testing.assert_allclose(explained["spend"].sum(axis=1), model.predict(rows)["spend"], rtol=1e-4)


def test_the_background_does_not_show_which_values_went_together(model):
    random = torch.Generator().manual_seed(0)
    rows = model.schema.blank_inputs(5000).map(lambda x: torch.randint(4, x.shape, generator=random).to(x.dtype))
    rows = rows.replace(numeric=torch.randn(rows.numeric.shape, generator=random))
    reshuffled = rows.map(lambda x: x.gather(0, torch.rand(x.shape, generator=random).argsort(0)))
    stored, other = (background.background_of(model.schema, each) for each in (rows, reshuffled))
    assert all(torch.equal(stored[name], other[name]) for name in stored)
    assert stored["numeric.sizes"].max() == background.BINS and stored["numeric.counts"].min() > 100


def test_a_histogram_keeps_rare_flags_gaps_and_the_size_of_a_long_vocabulary(model):
    rows = model.schema.blank_inputs(5000)
    rows.numeric[:3, 0], rows.numeric[:, 1], rows.categorical[:, 0] = 1, torch.nan, torch.arange(5000)
    stored = background.background_of(model.schema, rows)
    histograms = background.histograms_in(model.schema, stored)
    flag, gaps, slots = histograms[0], histograms[1], histograms[model.schema.numeric]
    assert flag.values.tolist() == [0, 1] and flag.counts.tolist() == [4997, 3]
    assert gaps.values.isnan().all() and gaps.counts.tolist() == [5000]
    assert len(slots.values) == 1 + background.EXACT_SLOTS + background.BINS and slots.counts.sum() == 5000


def test_the_command_streams_a_row_for_each_row_and_output(cli, model, shop_run, monkeypatch):
    (rows := shop(9, 1)).to_csv("new.csv", index=False)
    expected = model.explain(rows)
    monkeypatch.setattr(Transform, "chunk_rows", 4)
    monkeypatch.setattr(tables, "CHUNK_CELLS", 3 * 8 * 5)
    status, out, _ = cli("explain", shop_run, "new.csv", "-o", "out.csv", "--keep", "id,visits")
    written = pd.read_csv("out.csv")
    assert status == 0 and "45 rows" in out
    assert list(written) == ["id", "visits.value", "_row", "_output", *COLUMNS, "_baseline"]
    assert written["_output"].tolist() == OUTPUTS * 9
    for output, own in written.groupby("_output"):
        assert own["id"].tolist() == (own["_row"] + 1).tolist() == rows["id"].tolist()
        assert own["visits.value"].tolist() == rows.visits.tolist()
        np.testing.assert_allclose(own[[*COLUMNS, "_baseline"]], expected[output], atol=1e-3)


def test_the_command_takes_an_empty_file_and_refuses_bad_input(cli, shop_run):
    shop(2)[:0].to_csv("empty.csv", index=False)
    assert cli("explain", shop_run, "empty.csv", "-o", "out.csv", "--keep", "id")[0] == 0
    assert list(pd.read_csv("out.csv")) == ["id", "_row", "_output", *COLUMNS, "_baseline"]
    for words, message in (
        (["-o", "empty.csv"], "is the input"),
        (["-o", "bad.xlsx"], "Cannot write"),
        (["-o", "bad.csv", "--keep", "idd"], "Did you mean 'id'"),
    ):
        status, _, error = cli("explain", shop_run, "empty.csv", *words)
        assert status == 2 and message in error
    assert not list(Path().glob("*bad*"))


def test_the_commands_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "polytask", "explain", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--keep" in done.stdout and " torch\n" not in done.stderr
