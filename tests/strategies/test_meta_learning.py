import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import MIXED, assert_export_matches, fitter_for, network_for, prepared, quick_fit, random_rows

import polytask
from polytask.nn import MODELS
from polytask.nn.adapters import Adaptable, Descent, LearnedUpdates
from polytask.objectives.adaptation import QueryLoss, TrajectoryLoss, adapt
from polytask.objectives.losses import CellLosses
from polytask.strategies._family import Family
from polytask.tables.datasets.sinusoid import sinusoid

WAVES = sinusoid(task_count=40)["path"].to_pandas()


def adaptable(name="ple", rows=24):
    schema, batch = random_rows(MIXED, rows)
    return Adaptable.of(network_for(schema, batch, name), {"name": "descent", "steps": 2, "rate": 0.1}), batch


def descended(network, rows, steps=2):
    """One task, by torch's own SGD."""
    network = copy.deepcopy(network)
    optimizer = torch.optim.SGD([network.get_parameter(name) for name in network.shapes], 0.1)
    for _ in range(steps):
        network.zero_grad()
        CellLosses(network.schema)(network(rows.inputs), rows).mean(1).sum().backward()
        optimizer.step()
    return network


@pytest.mark.parametrize("name", [name for name in MODELS.names() if MODELS[name].__module__.startswith("polytask.")])
def test_the_vectorised_inner_loop_equals_sgd_task_by_task(name):
    network, rows = adaptable(name)
    members = list(torch.arange(24).split([3, 12, 9]))
    expected = torch.stack([descended(network, rows.take(each)).start() for each in members])
    torch.testing.assert_close(adapt(network, rows, members), expected)


def test_the_meta_gradient_matches_finite_differences():
    network, rows = adaptable()
    network, loss = network.double(), QueryLoss(Descent(steps=2, rate=0.1), 4, first_order=False)
    rows = type(rows)(
        rows.inputs.replace(numeric=rows.inputs.numeric.double()), rows.labels.double(), rows.observed, rows.weights
    )
    parameters = [each for name, each in network.named_parameters() if not name.endswith("missing")]
    for parameter, gradient in zip(parameters, torch.autograd.grad(loss(network, rows).sum(), parameters), strict=True):
        start, direction, ends = parameter.data.clone(), torch.randn_like(parameter), []
        for step in (1e-7, -1e-7, 0):
            parameter.data = start + step * direction
            ends.append(loss(network, rows).sum().item())
        assert float((gradient * direction).sum()) == pytest.approx((ends[0] - ends[1]) / 2e-7, rel=1e-4, abs=1e-6)


def test_first_order_is_the_query_gradient_at_the_adapted_weights():
    network, rows = adaptable(rows=8)
    QueryLoss(network.adapter, 4, first_order=True)(network, rows).mean(1).sum().backward()
    adapted, query = descended(network, rows.take(slice(4))), rows.take(slice(4, 8))
    adapted.zero_grad()
    CellLosses(network.schema)(adapted(query.inputs), query).mean(1).sum().backward()
    for name in network.shapes:
        torch.testing.assert_close(network.get_parameter(name).grad, adapted.get_parameter(name).grad)


def test_the_learned_optimisers_slope_equals_backpropagation_through_the_run():
    torch.manual_seed(0)
    rule, weights, state, losses, gradients = LearnedUpdates(steps=6, hidden=4), torch.randn(1, 5), None, [], []
    torch.nn.init.normal_(rule.output.weight)
    for _ in range(6):
        losses.append(weights.pow(4).sum())
        gradients.append(4 * weights.detach()[0] ** 3)
        update, state = rule(gradients[-1][None], state)
        weights = weights + update
    totals = (sum(losses) / 6, TrajectoryLoss(1, 6).slope(rule, torch.stack(gradients)))
    torch.testing.assert_close(*(torch.autograd.grad(each, list(rule.parameters())) for each in totals))


def test_the_learned_optimisers_cell_is_torchs():
    rule, cell, state, expected = LearnedUpdates(steps=2, hidden=3), torch.nn.LSTMCell(2, 3), None, None
    order = torch.arange(12).view(4, 3)[[0, 1, 3, 2]].flatten()
    rule.gates.weight.data = torch.cat([cell.weight_ih, cell.weight_hh], 1)[order]
    rule.gates.bias.data = (cell.bias_ih + cell.bias_hh)[order]
    for gradients in torch.randn(2, 1, 5):
        _, state = rule(gradients, state)
        expected = cell(torch.cat([gradients.abs().log() / 10, gradients.sign()]).T, expected)
    torch.testing.assert_close(state[0].T, expected[0])


def test_held_out_tasks_are_whole_and_the_same_for_every_seed():
    data = prepared(WAVES, targets=["y"], task_column="task")
    family, other = (Family(fitter_for(data, seed=seed), 0.2, 5) for seed in (0, 1))
    parts = [set(each.tolist()) for each in (family.training, family.val.tasks, family.test.tasks)]
    assert list(map(len, parts)) == [24, 8, 8] and len(set.union(*parts)) == 40
    assert set(data.train.rows.inputs.group[family.data.train.rows.observed[:, 0]].tolist()) == parts[0]
    assert torch.equal(family.test.tasks, other.test.tasks)
    assert not set(family.val.queries.ids) & set(data.train.ids[torch.cat(family.val.supports)])


@pytest.mark.slow
def test_a_new_task_is_fitted_from_ten_rows(cli):
    words = "data=sinusoid data.task_count=100 strategy=maml model=shared_bottom trainer.max_epochs=8 logger=csv"
    status, output, _ = cli("train", *words.split(), "hydra.run.dir=run")
    meta, model = polytask.load("run").metrics["meta"], polytask.load("run")
    assert status == 0 and "15 held-out tasks" in output and "Held-out" in Path("run/report.html").read_text()
    assert meta["after"]["targets"]["y"]["mse"] < meta["before"]["targets"]["y"]["mse"] / 2
    wave = pd.DataFrame({"x": (x := np.linspace(-5, 5, 100)), "y": 4 * np.sin(x - 3)})
    wave[::10].to_csv("few.csv", index=False)
    assert cli("adapt", "run", "few.csv", "-o", "new")[0] == 0
    adapted = polytask.load("new")
    errors = [
        np.square(each.y - wave.y).mean() for each in (model.predict(wave.assign(task="new")), adapted.predict(wave))
    ]
    assert errors[1] < errors[0] / 3
    assert adapted.predict(wave).equals(model.adapt(wave[::10].assign(task="new")).predict(wave))
    assert_export_matches(adapted, wave[:9])
    model.combine = {"y": 1}
    assert "rank_score" in model.adapt(wave[::10]).predict(wave)
    WAVES[:80].to_csv("two.csv", index=False)
    for words, message in (
        ("adapt run few.csv -o new", "never overwritten"),
        ("adapt run two.csv -o other", "one at a time"),
        ("export run", "polytask adapt"),
    ):
        status, _, error = cli(*words.split())
        assert status == 2 and message in error


@pytest.mark.slow
def test_a_learned_optimiser_trains_unseen_tasks():
    strategy = {"name": "learned_optimizer", "steps": 30, "epochs": 3}
    settings = {"model": {"name": "shared_bottom", "hidden": [16], "tower": [16]}, "task_column": "task", "refit": True}
    model = quick_fit(WAVES, ["y"], 3, strategy=strategy, **settings)
    before, after = (model.metrics["meta"][key]["targets"]["y"]["mse"] for key in ("before", "after"))
    assert after < 0.8 * before


def test_refusals_name_the_fix(shop_run):
    with pytest.raises(polytask.PolytaskError, match="strategy=maml"):
        polytask.load(shop_run).adapt(WAVES)
    for rows, settings, message in ((WAVES, {}, "data.task_column"), (WAVES[:80], {"task_column": "task"}, "3 tasks")):
        with pytest.raises(polytask.PolytaskError, match=message):
            quick_fit(rows, ["y"], strategy="maml", **settings)
