from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import FUNNEL, MIXED, binary_tasks, network_for, quick_fit, random_rows, shop
from torch import nn

import polytask
from polytask import PolytaskError
from polytask.metrics.continual import forgetting
from polytask.nn import MODELS
from polytask.nn.growth import Growth
from polytask.objectives.anchors import Anchors, Elastic
from polytask.objectives.fisher import fisher_diagonal, with_sampled_labels
from polytask.objectives.losses import CellLosses
from polytask.schema import Schema

BUILT_IN = [name for name in MODELS.names() if MODELS[name].__module__.startswith("polytask.nn")]


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_fisher_is_that_of_a_loop_over_rows_for_any_batch_size(name):
    schema, rows = random_rows((*MIXED, *FUNNEL), 5)
    network = network_for(schema, rows, name).eval()
    expected = {key: 0 for key, _ in network.named_parameters()}
    for row in (rows.take(slice(at, at + 1)) for at in range(5)):
        loss = CellLosses(schema)(network(row.inputs), row).sum()
        for key, gradient in zip(expected, torch.autograd.grad(loss, list(network.parameters())), strict=True):
            expected[key] += gradient.square() / 5
    for chunk in (2, 5):
        torch.testing.assert_close(fisher_diagonal(schema, network, rows, chunk), expected, rtol=1e-3, atol=1e-7)


class Linear(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.tensor([[1.0, -2.0, 0.5]]))

    def forward(self, inputs):
        return self.w @ inputs.numeric.T


def test_the_sampled_fisher_of_logistic_and_linear_regression():
    for target in (MIXED[0], MIXED[2]):
        schema, rows = random_rows((target,), 40_000)
        model, x = Linear(), rows.inputs.numeric
        p = model(rows.inputs).sigmoid().T
        expected = ((p * (1 - p) if target.classes else 2) * x**2).mean(0, keepdim=True)
        sampled = with_sampled_labels(schema, model, rows, torch.Generator().manual_seed(0))
        torch.testing.assert_close(fisher_diagonal(schema, model, sampled)["w"], expected, rtol=0.05, atol=0)


def test_one_anchor_has_the_gradient_of_the_sum_over_tasks():
    torch.manual_seed(0)
    model, pairs = Linear(), [(torch.rand(1, 3) * torch.tensor([1, 1, 0]), torch.randn(1, 3)) for _ in range(3)]
    summed, online = Anchors({}, {}), Anchors({}, {})
    for later in (Anchors({"w": fisher}, {"w": centre}) for fisher, centre in pairs):
        summed, online = summed.joined(later, None), online.joined(later, 0.5)
    plain = sum(7 / 2 * (fisher * (model.w - centre) ** 2).sum() for fisher, centre in pairs)
    torch.testing.assert_close(*(torch.autograd.grad(each, model.w) for each in (Elastic(summed, 7)(model), plain)))
    faded = pairs[0][0] / 4 + pairs[1][0] / 2 + pairs[2][0]
    torch.testing.assert_close(Elastic(online, 2)(model), (faded * (model.w - pairs[2][1]) ** 2).sum())


def test_forgetting_is_the_best_earlier_figure_less_the_last():
    matrix = [[0.9, 0.99, 0.5], [0.95, 0.8, 0.5], [0.6, 0.85, 0.9]]
    assert forgetting(matrix, [0, 1, 2]) == pytest.approx((0.35 - 0.05) / 2)
    assert forgetting([[0.9]], [0]) is None


def rivals(tasks="abc", rows=500):
    """A task per group, each with its own direction in the same eight columns."""
    x = np.random.default_rng(0).normal(size=(rows, 8))
    parts = [pd.DataFrame(x).add_prefix("x").assign(task=t, y=x[:, 2 * "abcd".index(t)] * 3) for t in tasks]
    return pd.concat(parts)


def learn(frame, run_dir=None, **strategy):
    model = {"name": "shared_bottom", "hidden": [16]}
    strategy = {"name": "ewc", **strategy}
    return quick_fit(frame, ["y"], 12, task_column="task", model=model, strategy=strategy, run_dir=run_dir)


@pytest.mark.slow
def test_the_penalty_curbs_forgetting_and_earlier_heads_do_not_move():
    plain = learn(rivals(), strength=0).metrics["continual"]
    model = learn(rivals(), "run", order=["b"])
    report = model.metrics["continual"]
    assert report["tasks"] == ["b", "a", "c"] and report["forgetting"] < plain["forgetting"] / 2
    assert report["matrix"][-1] == [model.metrics["test"][task]["r2"] for task in "bac"]
    second = torch.load("run/stages/ewc-2-a/last.ckpt", weights_only=True)["polytask"]["selection"]["weights"]
    for name in model.module.owners:
        assert torch.equal(model.module.get_parameter(name)[:2], second[name][:2])


@pytest.mark.slow
def test_a_finished_model_learns_a_new_group_without_the_old_rows():
    old = learn(rivals("cd"), "first")
    old.save("saved")
    before = old.evaluate(rivals("cd"))["summary"]["score"]
    kept, lost = (learn(rivals("a"), source="saved", strength=strength) for strength in (100, 0))
    assert kept.schema.groups == ("c", "d", "a") and kept.metrics["test"]["a"]["r2"] > 0.5
    falls = [before - each.evaluate(rivals("cd"))["summary"]["score"] for each in (kept, lost)]
    assert falls[0] < falls[1] / 2


@pytest.mark.slow
def test_a_finished_model_learns_a_new_label_column(cli):
    quick_fit(
        shop(),
        ["clicked", "spend"],
        8,
        drop=["tier"],
        strategy={"name": "ewc", "order": [["clicked", "spend"]]},
        run_dir="first",
    )
    shop(600, 1).drop(columns=["clicked", "spend"]).to_csv("later.csv", index=False)
    words = [
        "data=table",
        "data.path=later.csv",
        "strategy=ewc",
        "strategy.source=first",
        "trainer.max_epochs=12",
        "logger=csv",
    ]
    assert cli("train", *words, "data.targets=[tier]", "hydra.run.dir=second")[0] == 0
    old, new = (polytask.load(run).evaluate(shop(500, 2))["tasks"] for run in ("first", "second"))
    assert new["tier"]["auc"] > 0.65 and new["spend"]["r2"] > old["spend"]["r2"] - 0.05
    assert "reads 'bought' as an input" in cli("train", *words, "data.targets=[bought]")[2]
    assert Path("second/stages/ewc-1-tier").is_dir()


@pytest.mark.parametrize("groups", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        *({"name": name} for name in BUILT_IN),
        {"name": "cross_stitch", "mix": "attention"},
        {"name": "ple", "gate": "topk", "own_experts": 2},
        {"name": "cls", "blocks": 2, "gate": "mlp"},
    ],
    ids=str,
)
def test_any_network_takes_more_tasks_and_predicts_its_old_ones_as_before(settings, groups):
    targets = (MIXED[1], *FUNNEL)
    schema, rows = random_rows(targets, groups=("p", "q") if groups else ())
    wider, more = (
        random_rows(targets, groups=("p", "q", "r")) if groups else random_rows((*targets, *binary_tasks(1), MIXED[2]))
    )
    old = network_for(schema, rows, **settings).eval()
    for parameter in old.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    grown = Growth(old, Schema(**wider.model_dump()), more).network
    torch.testing.assert_close(grown(rows.inputs)[: schema.offsets[-1]], old(rows.inputs), atol=1e-5, rtol=1e-4)


def test_mistakes(shop_run):
    for strategy, message in (
        ({"order": ["clickd"]}, "Did you mean 'clicked'"),
        ({"order": ["spend", "spend"]}, "repeats"),
        ({"source": shop_run}, "no Fisher information"),
        ({"source": "nowhere"}, "no model in"),
    ):
        with pytest.raises(PolytaskError, match=message):
            quick_fit(shop(100), ["clicked", "spend"], strategy={"name": "ewc", **strategy})
