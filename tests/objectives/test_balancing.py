"""Weightings that adapt, and gradient methods."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import MIXED, fitter_for, prepared, quick_fit, shop
from torchjd.aggregation import MGDA
from torchjd.scalarization import IMTLL, STCH

from polytask import PolytaskError
from polytask.objectives import GRADIENTS, WEIGHTINGS, TaskLosses
from polytask.objectives.jacobians import correction, jacobian
from polytask.objectives.method_state import ResumableMethod
from polytask.training.stage import Stage

ALL = torch.ones(3, dtype=torch.bool)


def test_dwa_follows_the_last_two_epochs():
    weighting, ones = WEIGHTINGS["dwa"](MIXED), TaskLosses(torch.ones(3), ALL)
    for epoch in ([2.0, 1.0, 4.0], [1.0, 1.0, 1.0]):
        torch.testing.assert_close(weighting(ones), torch.ones(3))
        weighting.end_epoch(TaskLosses(torch.tensor(epoch), ALL))
    exps = np.exp(np.array([0.5, 1, 0.25]) / 2)
    np.testing.assert_allclose(weighting(ones), 3 * exps / exps.sum(), rtol=1e-6)


def test_geometric_has_the_value_and_gradient_of_the_geometric_mean():
    values = torch.tensor([0.5, 2.0, 27.0], requires_grad=True)
    ours, plain = WEIGHTINGS["geometric"](MIXED)(TaskLosses(values, ALL)).sum(), values.prod() ** (1 / 3)
    torch.testing.assert_close(*((each, torch.autograd.grad(each, values)) for each in (ours, plain)))


def test_random_weights_are_a_softmax_of_standard_normals():
    torch.manual_seed(0)
    weighting = WEIGHTINGS["random"](MIXED)
    draws = torch.stack([weighting(TaskLosses(torch.ones(3), ALL)) for _ in range(2000)])
    torch.testing.assert_close(draws.sum(1), torch.ones(2000))
    assert (draws[:, 0] / draws[:, 1]).log().var() == pytest.approx(2, rel=0.1)


def test_imtl_has_torchjds_total_and_is_at_rest_where_every_scaled_loss_is_1():
    weighting, reference, values = WEIGHTINGS["imtl"](MIXED), IMTLL(3), torch.tensor([0.5, 2.0, 27.0])
    weighting.log_scale.data = reference.log_scale.data = -values.log()
    torch.testing.assert_close(weighting(TaskLosses(values + 1, ALL)).sum(), reference(values + 1))
    weighting(TaskLosses(values, ALL)).sum().backward()
    torch.testing.assert_close(weighting.log_scale.grad, torch.zeros(3))


def test_stch_follows_the_log_losses_and_then_torchjds_smooth_maximum_of_the_relative_ones():
    weighting = WEIGHTINGS["stch"](MIXED, mu=0.3, warmup=2)
    values, nadir = torch.tensor([0.5, 2.0, 27.0], requires_grad=True), torch.tensor([0.6, 3.0, 25.0])

    def assert_follows(total, present=ALL):
        found = weighting(TaskLosses(values, present)).sum()
        torch.testing.assert_close(*(torch.autograd.grad(loss, values) for loss in (found, total)))

    for epoch in (2 * nadir + 1, nadir):
        assert_follows(values.log().sum())
        weighting.end_epoch(TaskLosses(epoch, ALL))
    weighting.end_epoch(TaskLosses(torch.ones(3), ALL))
    assert_follows(3 * STCH(0.3, torch.ones(3))((values / nadir).log()))
    assert_follows(2 * STCH(0.3, torch.ones(2))((values / nadir).log()[::2]), torch.tensor([True, False, True]))


def test_gradnorm_settles_where_pulls_follow_the_rates_of_learning():
    weighting, norms = WEIGHTINGS["gradnorm"](MIXED, alpha=1.0), torch.tensor([1.0, 4.0, 2.0])
    weighting(TaskLosses(torch.tensor([1.0, 2.0, 4.0]), ALL, lambda: norms))
    optimizer = torch.optim.Adam(weighting.parameters(), 0.005)
    for _ in range(600):
        optimizer.zero_grad()
        terms = weighting(TaskLosses(torch.ones(3), ALL, lambda: norms))
        terms.sum().backward()
        optimizer.step()
    expected = torch.tensor([1, 0.5, 0.25]) / norms
    torch.testing.assert_close(terms.detach(), 3 * expected / expected.sum(), atol=0.02, rtol=0)


@pytest.mark.slow
def test_uncertainty_recovers_the_ratio_of_two_noise_variances():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    frame = pd.DataFrame({"u": x[:, 0], "v": x[:, 1]})
    frame["quiet"], frame["noisy"] = x.sum(1) + rng.normal(0, 0.5, 4000), 3 * x[:, 0] + rng.normal(0, 2, 4000)
    model = quick_fit(
        frame, ["quiet", "noisy"], 25, weighting="uncertainty", model={"dropout": 0}, patience=25, run_dir="run"
    )
    last = pd.read_csv("run/stages/joint/history.csv").iloc[-1]
    quiet, noisy = (task.scale**2 / (2 * last[f"train/weight/{task.name}"]) for task in model.schema.targets)
    assert noisy / quiet == pytest.approx(16, rel=0.1) and quiet == pytest.approx(0.25, rel=0.1)


def surrogate_gradient(name, rows):
    theta = torch.zeros(len(rows[0]), requires_grad=True)
    terms = 1 + torch.as_tensor(rows) @ theta
    (
        terms.sum() + correction(ResumableMethod(GRADIENTS[name]()), terms, terms.detach(), range(len(rows)), [theta])
    ).backward()
    return theta.grad


def test_pcgrad_on_two_conflicting_gradients():
    assert surrogate_gradient("pcgrad", [[1.0, 0.0], [-1.0, 1.0]]).tolist() == [0.5, 1.5]


@pytest.mark.parametrize("name", [name for name in GRADIENTS.names() if name != "sum"])
@pytest.mark.parametrize(
    "rows", [[[0.0, 0.0]] * 2, [[1.0, 2.0], [0.0, 0.0], [2.0, 1.0]], [[1.0, 2.0]] * 2, [[1e-6, 0.0], [0.0, 1e3]]]
)
def test_every_method_survives_degenerate_gradients_and_never_ascends_where_tasks_agree(name, rows):
    gradient = surrogate_gradient(name, rows)
    assert gradient.isfinite().all() and (torch.tensor(rows) @ gradient >= -1e-3).all()


def test_the_step_gives_shared_parameters_the_aggregate_and_the_others_their_own_gradient():
    data = prepared(shop(), targets=["clicked", "spend", "tier"])
    parts = fitter_for(data, gradients="mgda", model={"dropout": 0}).parts_for(Stage("joint"))
    module, network, step = parts.module, parts.module.network, parts.loader.sampler(0, 0)
    names, parameters = zip(*network.named_parameters(), strict=True)
    losses = module.objective.cell_losses(network(step.batch.inputs), step.batch).mean(1)
    each = [dict(zip(names, torch.autograd.grad(loss, parameters, retain_graph=True), strict=True)) for loss in losses]
    shared = [name for name in names if name not in network.owners]
    outcome = module.objective(network, step)
    outcome.total.backward()
    torch.testing.assert_close(outcome.total, losses.sum())
    expected = MGDA()(torch.stack([torch.cat([task[name].flatten() for name in shared]) for task in each]))
    torch.testing.assert_close(torch.cat([network.get_parameter(name).grad.flatten() for name in shared]), expected)
    for name in network.owners:
        torch.testing.assert_close(network.get_parameter(name).grad, sum(task[name] for task in each))


def test_on_a_tables_features_the_encoder_gets_their_aggregate_in_one_backward_pass():
    data = prepared(shop(), targets=["clicked", "spend", "tier"])
    gradients = {"name": "mgda", "wrt": "features"}
    parts = fitter_for(data, gradients=gradients, model={"dropout": 0}).parts_for(Stage("joint"))
    objective, network, step = parts.module.objective, parts.module.network, parts.loader.sampler(0, 0)
    encoder = list(network.encoder.parameters())
    above = [weight for name, weight in network.named_parameters() if name.startswith("architecture.")]
    above = [weight for weight in above if weight not in set(map(network.get_parameter, network.owners))]
    features = network.encoder(step.batch.inputs)
    losses = objective.cell_losses(network(step.batch.inputs, features), step.batch).mean(1)
    of_above, of_features = MGDA()(jacobian(list(losses), [*above, features])).tensor_split([-features.numel()])
    expected = torch.autograd.grad(features, encoder, of_features.view_as(features))

    passes = []
    encoder[0].register_hook(passes.append)
    objective(network, step).total.backward()
    torch.testing.assert_close([weight.grad for weight in encoder], list(expected))
    torch.testing.assert_close(torch.cat([weight.grad.flatten() for weight in above]), of_above)
    assert len(passes) == 1


@pytest.mark.slow
def test_surgery_with_clipping_accumulation_bf16_and_absent_tasks():
    frame = shop()
    frame.loc[frame.id % 20 > 0, "spend"] = np.nan
    trainer = {"precision": "bf16-mixed", "gradient_clip_val": 1.0, "accumulate_grad_batches": 2}
    model = quick_fit(
        frame, ["clicked", "spend", "tier"], 12, gradients="pcgrad", weighting="gradnorm", trainer=trainer
    )
    assert model.metrics["val"]["clicked"]["auc"] > 0.7


def test_balancing_what_is_not_shared_is_refused():
    with pytest.raises(PolytaskError, match="gradients=pcgrad acts on shared parameters"):
        quick_fit(shop(), ["clicked", "spend"], model="single_task", gradients="pcgrad")


def test_the_history_has_losses_weights_gate_use_and_cosines():
    frame = shop().assign(minus=lambda f: -f.spend)
    quick_fit(frame, ["spend", "minus"], model="mmoe", weighting={"eta": {"minus": 3}}, run_dir="run")
    first = pd.read_csv("run/stages/joint/history.csv").iloc[0]
    assert (first["train/weight/spend"], first["train/weight/minus"]) == (1, 3)
    assert first["train/loss"] == pytest.approx(first["train/loss/spend"] + first["train/loss/minus"])
    assert first.filter(like="gate/gates.0/spend/").sum() == pytest.approx(1) and abs(first["cosine/spend/minus"]) < 1
