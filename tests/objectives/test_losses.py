from dataclasses import replace
from typing import ClassVar

import pytest
import torch
from support import MIXED, random_rows
from torch.nn import functional

from polytask import PolytaskError
from polytask.objectives import WEIGHTINGS, TaskLosses
from polytask.objectives.losses import CellLosses
from polytask.tasks import Task


def test_losses_are_torchs_own_over_the_observed_rows():
    schema, rows = random_rows(MIXED)
    rows = replace(rows, observed=torch.rand(16, 3) < 0.6, weights=torch.rand(16, 3))
    outputs, (a, b, c) = torch.randn(5, 16, requires_grad=True), rows.labels.T
    plain = [
        functional.binary_cross_entropy(outputs[0].sigmoid(), a, reduction="none"),
        functional.cross_entropy(outputs[1:4].T, b.long(), reduction="none"),
        functional.mse_loss(outputs[4], c, reduction="none"),
    ]
    sums = rows.per_task(CellLosses(schema)(outputs, rows), 1)
    expected = [(plain[k] * rows.weights[:, k])[rows.observed[:, k]].sum() for k in range(3)]
    torch.testing.assert_close(sums, torch.stack(expected))
    sums.sum().backward()
    assert torch.equal(outputs.grad[[0, 1, 4]].T != 0, rows.observed)


def test_a_task_column_sends_each_row_to_its_own_task():
    _, rows = random_rows(MIXED, groups=("g", "h"))
    values = torch.randn(3, 16)
    expected = [values[s, rows.inputs.group == g].sum() for s in range(3) for g in range(2)]
    torch.testing.assert_close(rows.per_task(values, 2), torch.stack(expected))


def losses(*values):
    return TaskLosses(torch.tensor(values), torch.ones(len(values), dtype=torch.bool))


def test_fixed_weights_go_by_name():
    weighting = WEIGHTINGS["fixed"](MIXED, eta={"c": 3})
    assert weighting(losses(1.0, 2.0, 4.0)).tolist() == [1, 2, 12]
    with pytest.raises(PolytaskError, match="Unknown task 'cc' in weighting.eta. Did you mean 'c'"):
        WEIGHTINGS["fixed"](MIXED, eta={"cc": 3})


def test_uncertainty_is_the_gaussian_likelihood_and_may_be_negative():
    weighting = WEIGHTINGS["uncertainty"](MIXED)
    weighting.log_variance.data = torch.tensor([-1.0, 0.5, -6.0])
    terms, s = weighting(losses(0.3, 0.7, 0.002)), weighting.log_variance
    torch.testing.assert_close(terms[:2], torch.tensor([0.3, 0.7]) / s[:2].exp() + s[:2] / 2)
    gaussian = functional.gaussian_nll_loss(torch.tensor(0.002).sqrt(), torch.tensor(0.0), s[2].exp())
    torch.testing.assert_close(terms[2], gaussian)
    assert terms.sum() < 0


class LogNormal(Task):
    example: ClassVar = (2.0, 30.0)

    def loss(self, outputs, labels):
        return (outputs[:, 0] - labels.log()).square()


def test_a_missing_label_costs_nothing_where_the_loss_is_infinite_at_zero():
    schema, rows = random_rows((LogNormal(name="cost", kind="regression"),), rows=2)
    rows = replace(rows, labels=torch.tensor([[1.0], [0.0]]), observed=torch.tensor([[True], [False]]))
    outputs = torch.full((1, 2), 3.0, requires_grad=True)
    losses = CellLosses(schema)(outputs, rows)
    losses.sum().backward()
    assert losses.tolist() == [[9, 0]] and outputs.grad.tolist() == [[6, 0]]


def test_a_loss_of_the_wrong_shape_is_named(monkeypatch):
    monkeypatch.setattr(LogNormal, "loss", lambda self, outputs, labels: (outputs[:, 0] - labels).mean())
    with pytest.raises(PolytaskError, match=r"LogNormal.loss must return a loss for each task and row"):
        CellLosses(random_rows((LogNormal(name="cost", kind="regression"),))[0])
