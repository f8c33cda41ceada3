"""The further kinds' losses and metrics, against other libraries."""

import numpy as np
import pytest
import torch
from further_kinds import GRADES, TASKS, fit, table, truth
from scipy import stats
from sklearn import metrics as sk
from support import prepared
from torch import distributions

from polytask.metrics.values import task_metrics
from polytask.objectives.losses import CellLosses
from polytask.tasks import Task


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
