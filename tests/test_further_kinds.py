"""Counts, amounts, ordered classes, quantiles and proportions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk
from support import assert_export_matches, prepared, quick_fit
from torch import distributions

import polytask
from polytask import DataWarning, PolytaskError
from polytask.metrics.values import task_metrics
from polytask.nn import MODELS
from polytask.objectives import GRADIENTS, WEIGHTINGS
from polytask.objectives.losses import CellLosses
from polytask.tasks import Task

GRADES = ["poor", "fair", "good", "excellent"]
CUTS = np.array([-1.5, 0.0, 2.0])
TASKS = {
    "count": {"name": "claims", "kind": "count", "exposure": "years"},
    "amount": {"name": "cost", "kind": "amount"},
    "ordinal": {"name": "grade", "kind": "ordinal", "order": GRADES},
    "quantile": {"name": "days", "kind": "quantile"},
    "proportion": {"name": "share", "kind": "proportion"},
}
FUNNEL = ["bought", {"name": "spend", "kind": "amount", "given": "bought"}]
ALL = [*TASKS.values(), *FUNNEL]
NAMES = ["claims", "cost", "grade", "days", "share", "bought", "spend"]
SMALL = {"name": "shared_bottom", "hidden": [32], "tower": [16], "dropout": 0}


def truth(x, years):
    """By column of `predict`."""
    chances = np.diff(expit(CUTS - 2 * x[:, None]), prepend=0, append=1)
    return {
        "claims": years * np.exp(0.5 + x),
        "cost": expit(x) * np.exp(5 + x / 2 + 0.5**2 / 2),  # the mean of a lognormal, not its median
        "cost.nonzero": expit(x),
        **{f"grade.{name}": chances[:, at] for at, name in enumerate(GRADES)},
        **{f"days{end}": 10 * x + (3 + x) * stats.norm.ppf(q) for end, q in ((".q10", 0.1), ("", 0.5), (".q90", 0.9))},
        "share": expit(1.5 * x),
        "spend.joint": expit(-x) * 40 * np.exp(x / 3),
    }


def table(rows=500, seed=0):
    rng = np.random.default_rng(seed)
    x, years = rng.uniform(-1.5, 1.5, rows), rng.uniform(0.1, 2, rows)
    means, bought = truth(x, years), rng.random(rows) < expit(-x)
    return pd.DataFrame(
        {
            "x": x,
            "z": rng.normal(size=rows),
            "years": years,
            "claims": rng.poisson(means["claims"]),
            "cost": (rng.random(rows) < expit(x)) * rng.lognormal(5 + x / 2, 0.5),
            "grade": np.array(GRADES)[np.searchsorted(CUTS, 2 * x + rng.logistic(size=rows))],
            "days": rng.normal(10 * x, 3 + x),
            "share": rng.beta(5 * means["share"], 5 * (1 - means["share"])),
            "bought": bought,
            "spend": bought * rng.gamma(4, 10 * np.exp(x / 3)),
        }
    )


def fit(tasks=ALL, frame=None, **settings):
    named = [task if isinstance(task, str) else task["name"] for task in tasks]
    frame = (table() if frame is None else frame).drop(columns=[name for name in NAMES if name not in named])
    return quick_fit(frame, tasks=tasks, **{"model": SMALL} | settings)


def assert_is_sound(model):
    rows = table(60, seed=5).assign(shop="a")
    predicted = model.predict(rows)
    assert np.isfinite(predicted.select_dtypes("number")).all(axis=None)
    assert (predicted[["claims", "cost", "spend", "spend.joint"]] >= 0).all(axis=None)
    assert (predicted["days.q10"] <= predicted["days"]).all() and (predicted["days"] <= predicted["days.q90"]).all()
    np.testing.assert_allclose(predicted[[f"grade.{name}" for name in GRADES]].sum(axis=1), 1)
    np.testing.assert_allclose(model.predict(rows.assign(years=2 * rows.years)).claims, 2 * predicted.claims)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    return fit(frame=table(12_000), epochs=8, run_dir=folder), folder


# The truth of generated data


def assert_recovers(model, tolerance):
    rows = table(2000, seed=1)
    predicted = model.predict(rows)
    for name, expected in truth(rows.x.to_numpy(), rows.years.to_numpy()).items():
        if name in predicted:
            assert np.abs(predicted[name] - expected).mean() < tolerance * np.abs(expected).mean(), name
    assert predicted.cost.sum() == pytest.approx(truth(rows.x.to_numpy(), 1)["cost"].sum(), rel=0.05)  # medians: 0.88


def test_a_network_recovers_the_truth(trained):
    assert_recovers(trained[0], 0.1)
    assert trained[0].metrics["test"]["days"]["coverage"] == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    "model",
    [
        {"name": "lightgbm", "leaves": 3, "feature_fraction": 1},
        {"name": "extra_trees", "min_leaf": 100, "trees": 30, "feature_fraction": 1},
        {"name": "random_forest", "min_leaf": 200, "trees": 20, "feature_fraction": 1},
    ],
    ids=lambda model: model["name"],
)
@pytest.mark.slow(but=["lightgbm", "extra_trees"])
def test_trees_recover_the_truth_and_export(model):
    tasks = ALL if model["name"] == "lightgbm" else [task for task in ALL if task != TASKS["quantile"]]
    trees = fit(tasks, table(12_000), model=model)
    assert_recovers(trees, 0.12)
    assert_export_matches(trees, table(30))


def test_the_columns_of_a_prediction(trained):
    model, folder = trained
    assert list(model.predict(table(3))) == [
        *("claims", "cost", "cost.nonzero", "grade", *(f"grade.{name}" for name in GRADES)),
        *("days", "days.q10", "days.q90", "share", "bought"),
        *("spend", "spend.nonzero", "spend.joint", "spend.joint.nonzero"),
    ]
    assert_is_sound(polytask.load(folder))
    assert_export_matches(model, table(30))
    assert all(name in (folder / "report.html").read_text() for name in ("tweedie_deviance", "kappa", "coverage"))


def test_intervals_stay_within_the_range_of_the_labels(trained):
    rows = table(3000, seed=2)
    predicted = trained[0].predict(rows, coverage=0.9)
    for name in ("claims", "cost", "share"):
        assert rows[name].between(predicted[f"{name}.low"], predicted[f"{name}.high"]).mean() > 0.87
        assert predicted[f"{name}.low"].min() == 0
    assert predicted["share.high"].max() == 1 and "days.low" not in predicted


def test_contributions_sum_to_the_prediction(trained):
    rows = table(4)
    explained, predicted = trained[0].explain(rows), trained[0].predict(rows)
    for name in ("claims", "cost", "days.q90", "share", "spend.joint"):
        np.testing.assert_allclose(explained[name].sum(axis=1), predicted[name], rtol=1e-4)
    assert explained["claims"].years.abs().min() > 0 and not explained["cost"].years.abs().max() > 1e-3


# Losses and metrics against other libraries


def loss_of(task, outputs, labels):
    return task.loss(outputs[None], labels[None])[0]


def test_the_losses_are_those_of_the_distributions():
    torch.manual_seed(0)
    outputs, uniform = torch.randn(4, 50).double(), torch.rand(50).double()

    counts = torch.poisson(3 * uniform)
    perfect = distributions.Poisson(counts.clamp_min(1e-300)).log_prob(counts)
    expected = perfect - distributions.Poisson(outputs[0].exp()).log_prob(counts)
    torch.testing.assert_close(loss_of(Task(name="y", kind="count"), outputs[:1], counts), expected)

    amounts = counts * uniform
    sizes = amounts.clamp_min(1e-9)
    of_size = distributions.Exponential(1 / sizes).log_prob(sizes) - distributions.Exponential(
        (-outputs[1]).exp()
    ).log_prob(sizes)
    expected = (amounts > 0) * of_size - distributions.Bernoulli(logits=outputs[0]).log_prob((amounts > 0).double())
    torch.testing.assert_close(loss_of(Task(name="y", kind="amount"), outputs[:2], amounts), expected)

    expected = -distributions.Bernoulli(logits=outputs[0], validate_args=False).log_prob(uniform)
    torch.testing.assert_close(loss_of(Task(name="y", kind="proportion"), outputs[:1], uniform), expected)

    pinball = [sk.mean_pinball_loss(uniform, each, alpha=q) for each, q in zip(outputs, (0.1, 0.5, 0.9), strict=False)]
    assert loss_of(Task(name="y", kind="quantile"), outputs[:3], uniform).mean() == pytest.approx(2 * np.mean(pinball))


@pytest.mark.parametrize("classes", [2, 3, 6])
def test_the_ordinal_link_is_the_cumulative_logit(classes):
    task = Task(name="y", kind="ordinal", classes=tuple(map(str, range(classes))))
    labels = torch.tensor([each for each in range(classes) for _ in range(10 * each + 9)]).double()
    raw = task.initial_bias(torch.zeros(1, classes), labels, torch.ones_like(labels)).T.repeat(1, 5).double()
    raw[0] = scores = torch.tensor([-30, -1, 0, 2, 30])
    shares = np.arange(1, classes + 1) / np.arange(1, classes + 1).sum()
    thresholds = stats.logistic.ppf(shares.cumsum()[:-1])
    expected = np.diff(stats.logistic.cdf(thresholds, loc=scores[:, None]), prepend=0, append=1)
    np.testing.assert_allclose(task.link(raw).exp().T, expected, atol=1e-6)


@pytest.fixture(params=[False, True], ids=["plain", "weighted"])
def measure(request):
    weights = np.random.default_rng(1).integers(1, 4, 500) * 1.0 if request.param else None

    def measured(task, predicted, labels, exposures=None):
        found = task_metrics(task, predicted, labels, weights=weights, exposures=exposures)
        return {name: found["weighted_" * request.param + name] for name in task.metrics}

    return measured, {"sample_weight": weights}


def test_the_metrics_of_a_count(measure):
    (measured, weights), rows, task = measure, table(), Task(name="y", kind="count")
    y, years = rows.claims.to_numpy(), rows.years.to_numpy()
    predicted, w = 1.1 * truth(rows.x.to_numpy(), years)["claims"], weights["sample_weight"]
    found = measured(task, predicted, y)
    assert found["poisson_deviance"] == pytest.approx(sk.mean_poisson_deviance(y, predicted, **weights))
    assert found["d2"] == pytest.approx(sk.d2_tweedie_score(y, predicted, power=1, **weights))
    assert found["total_ratio"] == pytest.approx(np.average(predicted, weights=w) / np.average(y, weights=w))
    of_rates = sk.d2_tweedie_score(y / years, predicted / years, power=1, sample_weight=years * (1 if w is None else w))
    assert measured(task, predicted, y, years)["d2"] == pytest.approx(of_rates)


def test_the_metrics_of_an_amount(measure):
    (measured, weights), rows, task = measure, table(), Task(name="y", kind="amount")
    y, predicted = rows.cost.to_numpy(), truth(rows.x.to_numpy(), 1)["cost"]
    found = measured(task, np.column_stack([predicted, y > 0]), y)
    assert found["tweedie_deviance"] == pytest.approx(sk.mean_tweedie_deviance(y, predicted, power=1.5, **weights))
    assert found["d2"] == pytest.approx(sk.d2_tweedie_score(y, predicted, power=1.5, **weights))

    def gini(scores):
        ranked = y[np.argsort(scores)].repeat(1 if w is None else w[np.argsort(scores)].astype(int))
        return 1 - 2 * sk.auc(np.linspace(0, 1, len(ranked) + 1), np.append(0, ranked.cumsum()) / ranked.sum())

    w = weights["sample_weight"]
    assert found["gini"] == pytest.approx(gini(predicted) / gini(y))
    constant = measured(task, np.full((len(y), 2), np.average(y, weights=w)), y)
    assert [constant[name] for name in ("gini", "d2", "total_ratio")] == pytest.approx([0, 0, 1], abs=1e-9)


def test_the_metrics_of_ordered_classes(measure):
    (measured, weights), rows = measure, table()
    y, means = rows.grade.map(GRADES.index).to_numpy(), truth(rows.x.to_numpy(), 1)
    chances = np.column_stack([means[f"grade.{name}"] for name in GRADES])
    found, guesses = measured(Task(name="y", kind="ordinal", classes=GRADES), chances, y), chances.argmax(1)
    at_most, said = y[:, None] <= np.arange(3), chances.cumsum(1)[:, :3]
    assert found["rps"] == pytest.approx(sk.mean_squared_error(at_most, said, **weights))
    assert found["d2"] == pytest.approx(sk.r2_score(at_most, said, multioutput="variance_weighted", **weights))
    assert found["kappa"] == pytest.approx(sk.cohen_kappa_score(y, guesses, weights="quadratic", **weights))
    assert found["mae"] == pytest.approx(sk.mean_absolute_error(y, guesses, **weights))


def test_the_metrics_of_quantiles(measure):
    (measured, weights), rows = measure, table()
    y, means, w = rows.days.to_numpy(), truth(rows.x.to_numpy(), 1), weights["sample_weight"]
    by_level = {0.1: means["days.q10"], 0.5: means["days"], 0.9: means["days.q90"]}
    found = measured(Task(name="y", kind="quantile"), np.column_stack(list(by_level.values())), y)
    loss = np.mean([sk.mean_pinball_loss(y, each, alpha=q, **weights) for q, each in by_level.items()])
    assert found["pinball_loss"] == pytest.approx(loss)
    assert found["coverage"] == pytest.approx(np.average((by_level[0.1] <= y) & (y <= by_level[0.9]), weights=w))
    repeated = y.repeat(1 if w is None else w.astype(int))
    constants = {q: np.full(len(y), np.quantile(repeated, q, method="inverted_cdf")) for q in by_level}
    least = np.mean([sk.mean_pinball_loss(y, each, alpha=q, **weights) for q, each in constants.items()])
    assert found["d2"] == pytest.approx(1 - loss / least)


def test_the_metrics_of_a_proportion(measure):
    (measured, weights), rows = measure, table()
    y, predicted = rows.share.to_numpy(), truth(rows.x.to_numpy(), 1)["share"]
    found, w = measured(Task(name="y", kind="proportion"), predicted, y), weights["sample_weight"]
    as_two_rows = np.append(y, 1 - y) * (1 if w is None else np.tile(w, 2))
    expected = sk.log_loss(np.repeat([1, 0], len(y)), np.tile(predicted, 2), sample_weight=as_two_rows)
    assert found["log_loss"] == pytest.approx(expected)
    assert found["r2"] == pytest.approx(sk.r2_score(y, predicted, **weights))


@pytest.mark.parametrize("size", [1, 1000])
def test_the_losses_start_alike_and_an_untrained_model_scores_about_zero(size):
    frame = table(4000).eval(f"claims = claims * {size}\ncost = cost * {size}\ndays = days * {size}")
    model = fit(list(TASKS.values()), frame, epochs=1, optimizer={"lr": 1e-12})
    assert all(abs(next(iter(task.values()))) < 0.08 for task in model.metrics["test"].values())
    rows = prepared(frame.drop(columns=["bought", "spend"]), tasks=list(TASKS.values())).train.rows
    losses = CellLosses(model.schema)(model.module(rows.inputs), rows).mean(1)
    assert 0.25 < losses.min() <= losses.max() < 1.5


# With the other features


@pytest.mark.parametrize(
    "settings",
    [
        *({"model": name} for name in MODELS.names()),
        *({"weighting": name} for name in WEIGHTINGS.names()),
        *({"gradients": name} for name in GRADIENTS.names()),
        {"model": SMALL | {"members": 3}},
        {"model": "single_task", "streaming": True, "refit": True},
        {"task_column": "shop", "calibrate": True, "importance": True, "tune_thresholds": True},
        {"task_column": "shop", "model": "lightgbm"},
        {"folds": 2, "calibrate": True},
        {"strategy": {"name": "bagging", "members": 2, "feature_fraction": 0.3}},
        {"strategy": {"name": "ensemble", "members": 2, "combine": "weighted"}},
        {"strategy": {"name": "pretrain", "epochs": 1}},
        {"strategy": "finetune"},
    ],
    ids=lambda settings: "-".join(
        each["name"] if isinstance(each, dict) else key if each is True else str(each) for key, each in settings.items()
    ),
)
@pytest.mark.slow(but=["esmm", "aitm", "shared_bottom1", "bagging", "shop-lightgbm", "2-calibrate"])
def test_all_kinds_train_together(settings):
    assert_is_sound(fit(frame=table().assign(shop=["a", "b"] * 250), epochs=1, **settings))


def test_extreme_labels_stay_finite_in_bf16():
    frame = table()
    frame.loc[::50, ["claims", "cost", "days", "years"]] = [10**9, 1e15, -1e12, 1e-6]
    frame.loc[1::50, ["cost", "share", "years"]] = [1e-20, 1.0, 1e6]
    assert_is_sound(fit(frame=frame, trainer={"precision": "bf16-mixed"}, optimizer={"lr": 0.05}))


@pytest.mark.parametrize("model", ["ridge", "shared_bottom"])
@pytest.mark.slow
def test_an_average_of_folds_is_exported(model):
    tasks = [TASKS["ordinal"]] if model == "ridge" else ALL
    assert_export_matches(fit(tasks, model=model, folds=2, epochs=1), table(20))


def test_ewc_samples_labels_of_every_kind_that_has_a_likelihood():
    tasks = [task for kind, task in TASKS.items() if kind != "quantile"]
    model = fit(tasks, strategy="ewc", epochs=1)
    assert all(each.isfinite().all() for each in model.memory.values())
    with pytest.raises(PolytaskError, match=r"cannot fit this kind of task: 'days' \(quantile\)"):
        fit(list(TASKS.values()), strategy="ewc")


def test_meta_learning_takes_an_exposure():
    frame = table(600).assign(shop=np.arange(600) % 20)
    model = fit([TASKS["count"]], frame, task_column="shop", strategy={"name": "maml", "shots": 5}, epochs=1)
    rows = table(20)
    adapted = model.adapt(rows)
    np.testing.assert_allclose(
        adapted.predict(rows.assign(years=2 * rows.years)).claims, 2 * adapted.predict(rows).claims
    )


def test_a_transfer_takes_the_new_tasks_exposure_and_drops_the_old_one():
    frame = table().assign(months=lambda rows: 12 * rows.years)
    fit([TASKS["count"]], frame, drop="months", run_dir="old")
    transfer = {"strategy": {"name": "transfer", "source": "old"}}
    model = fit([TASKS["count"] | {"exposure": "months"}], frame, **transfer)
    assert model.transform.columns == {"x": "numeric", "z": "numeric", "months": "exposure"}
    with pytest.raises(PolytaskError, match="reads 'z' as an input, so it cannot be the exposure"):
        fit([TASKS["count"] | {"exposure": "z"}], frame, **transfer)


def test_auto_blends_the_members_that_fit_the_kinds():
    model = fit(model={"name": "auto", "portfolio": ["ridge", "lightgbm", "shared_bottom"], "seconds": 50}, folds=2)
    assert_is_sound(model)
    blend = model.metrics["blend"]
    assert "cannot fit this kind" in blend["left_out"]["ridge"]
    assert blend["members"]["lightgbm"]["weights"]["days"] > 0.3  # the network has had two epochs


def test_a_comparison_judges_each_kind_by_its_own_error():
    trainer = {"max_epochs": 1, "accelerator": "cpu"}
    polytask.compare(
        table(), tasks=ALL, models=["shared_bottom"], seeds=1, folds=0, trainer=trainer, run_dir="c", verbose=False
    )
    entry = json.loads(Path("c/compare.json").read_text())["models"]["lightgbm"]
    metrics = json.loads(Path("c", entry["run_dir"], "metrics.json").read_text())
    judged = {name: task["metric"] for name, task in entry["tasks"].items()}
    assert list(judged.values())[:6] == ["poisson_deviance", "tweedie_deviance", "rps", "pinball_loss", "mse", "auc"]
    for name, metric in judged.items():
        assert entry["tasks"][name]["mean"] == pytest.approx(metrics["test"][name][metric])
    assert entry["test_score"] == pytest.approx(metrics["summary"]["test"]["score"])


def test_lightgbm_fits_a_task_whose_labels_are_all_zero():
    frame = table().assign(shop=["a", "b"] * 250)
    frame.loc[frame.shop == "b", ["claims", "cost", "share"]] = 0
    predicted = fit(frame=frame, task_column="shop", model="lightgbm").predict(frame[frame.shop == "b"])
    assert predicted[["claims", "cost", "share"]].max(axis=None) < 0.01


# Labels and settings


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("claims", -1, "label -1 in data row 8, and the kind count takes whole numbers from 0 up"),
        ("claims", 0.5, "label 0.5 in data row 8"),
        ("cost", -0.01, "label -0.01 in data row 8, and the kind amount takes numbers from 0 up"),
        ("share", 1.2, "label 1.2 in data row 8, and the kind proportion takes numbers from 0 to 1"),
        ("grade", "superb", "label 'superb' in data row 8, and knows only poor, fair, good"),
        ("years", np.nan, "no exposure in data row 8"),
        ("years", -1, "the exposure -1 in data row 8"),
        ("years", 0, "the count 2 and the exposure 0 in data row 8"),
    ],
)
def test_a_wrong_cell_is_refused_with_its_row(column, cell, message, trained):
    frame = table().astype({"claims": float})
    frame.loc[7, "claims"] = 2
    frame.loc[7, column] = cell
    for use in (lambda: fit(frame=frame), lambda: trained[0].evaluate(frame)):
        with pytest.raises(PolytaskError, match=message):
            use()


def test_an_exposure_is_no_input_and_an_odd_one_is_reported(trained):
    rows = table(1).iloc[[0] * 4].assign(years=[1, np.nan, 0, -3])
    with pytest.warns(DataWarning) as warned:
        predicted = trained[0].predict(rows)
    assert [str(each.message)[:14] for each in warned] == ["Empty exposure", "Negative expos"]
    assert predicted.claims.tolist() == pytest.approx([predicted.claims.iloc[0]] * 2 + [0, 0], abs=1e-6)
    assert np.ptp(predicted.cost) < 1e-3


@pytest.mark.parametrize(
    ("tasks", "settings", "message"),
    [
        ([TASKS["count"]], {"numeric": "years"}, "an exposure is never an input"),
        ([TASKS["amount"]], {"roles": {"years": "exposure"}}, "Name it only in its task"),
        ([TASKS["count"] | {"exposure": "yeras"}], {}, "Did you mean 'years'"),
        ([{"name": "grade", "kind": "ordinal"}], {}, "are words, whose order is not known"),
        ([TASKS["ordinal"] | {"order": [*GRADES, "Poor"]}], {}, "each once"),
        ([TASKS["quantile"] | {"quantiles": [10, 90]}], {}, "quantiles.0=10 is not valid"),
        ([TASKS["quantile"]], {"monitor": "coverage"}, "cannot rank checkpoints"),
        (["bought", TASKS["count"] | {"given": "bought"}], {}, "only its last may be an amount"),
        ([TASKS["amount"], {"name": "bought", "given": "cost"}], {}, "steps must be binary"),
    ],
)
def test_wrong_settings_are_refused(tasks, settings, message):
    with pytest.raises(PolytaskError, match=message):
        fit(tasks, **settings)


def ordered_by(frame, **task):
    return prepared(frame, tasks=[{"name": "y", "kind": "ordinal", **task}]).schema.targets[0].classes


def test_an_order_comes_from_the_setting_a_categorical_or_the_numbers():
    rows = table(200)
    frame = rows[["x"]].assign(y=pd.Categorical(rows.grade, [*GRADES, "unseen"], ordered=True))
    frame.to_parquet("t.parquet")
    enum = pl.DataFrame({"x": rows.x, "y": pl.Series(rows.grade.tolist(), dtype=pl.Enum([*GRADES, "unseen"]))})
    assert ordered_by(frame) == ordered_by("t.parquet") == ordered_by(enum) == (*GRADES, "unseen")
    assert ordered_by(frame, order=[each.upper() for each in GRADES[::-1]]) == tuple(GRADES[::-1])
    numbers = frame.assign(y=rows.grade.map(dict(zip(GRADES, [-1, 2, 9, 10], strict=True))))
    assert ordered_by(numbers) == ("-1", "2", "9", "10")
    assert ordered_by(frame.assign(y=rows.grade.replace("poor", "NA")), order=["NA", *GRADES[1:]])[0] == "NA"
    predicted = quick_fit(numbers, tasks=[{"name": "y", "kind": "ordinal"}], model="ridge").predict(numbers)
    assert list(predicted) == ["y", "y.-1", "y.2", "y.9", "y.10", "y.mean"] and predicted.y.dtype == "int64"
    np.testing.assert_allclose(predicted["y.mean"], predicted.iloc[:, 1:5] @ [-1, 2, 9, 10])


def test_the_median_is_always_among_the_quantiles():
    model = fit([TASKS["quantile"] | {"quantiles": [0.975, 0.07]}], epochs=1)
    assert list(model.predict(table(2))) == ["days", "days.q7", "days.q97.5"]


def test_labels_that_look_like_a_kind_keep_theirs_and_get_a_hint(cli):
    rng = np.random.default_rng(0)
    frame = table().assign(
        stars=rng.integers(1, 6, 500), few=rng.poisson(0.3, 500), colour=rng.choice(list("rgb"), 500)
    )
    targets = [*NAMES, "stars", "few", "colour"]
    data = prepared(frame, targets=targets)
    assert {target.kind for target in data.schema.targets} == {"regression", "multiclass", "binary"}
    hints = {"claims": "count", "cost": "amount", "grade": "ordinal", "share": "proportion", "spend": "amount"}
    assert data.resembled == {name: [kind] for name, kind in (hints | {"stars": "ordinal", "few": "count"}).items()}
    frame.to_csv("t.csv", index=False)
    _, printed, _ = cli("train", "data=table", "data.path=t.csv", "data.targets=[claims]", "model=ridge", "logger=csv")
    assert "looks like" in printed and "{name: claims, kind: count}" in printed
