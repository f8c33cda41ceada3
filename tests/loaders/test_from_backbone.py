"""`MultiTaskModule.from_backbone`: any module and any loader."""

import copy
import subprocess
import sys
from typing import Annotated

import pytest
import torch
from backbone_runs import trainer_for
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

from polytask import MultiTaskModule, PolytaskError
from polytask.core.settings import OnlyWith
from polytask.nn import MODELS
from polytask.objectives import GRADIENTS, WEIGHTINGS
from polytask.training.schedulers import SCHEDULERS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")

TASKS = [
    {"name": "sign", "kind": "binary"},
    {"name": "largest", "kind": "multiclass", "classes": 3},
    {"name": "size", "kind": "regression", "mean": 100, "scale": 10},
    {"name": "both", "kind": "binary", "given": "sign"},
]
X = torch.randn(256, 3, generator=torch.Generator().manual_seed(0))
LABELS = {"sign": X[:, 0] > 0, "largest": X.argmax(1), "size": 100 + 10 * X[:, 1], "both": X[:, 2] > 0}
EVERY = [
    (registry.kind, name)
    for registry in (MODELS, WEIGHTINGS, GRADIENTS)
    for name in registry.names()
    if registry[name].__module__.startswith("polytask.")
]


class Scaled(nn.Module):
    """It has a scalar parameter and buffers, as real backbones do."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers, self.scale = nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16)), nn.Parameter(torch.tensor(1.0))

    def forward(self, x):
        return self.scale * self.layers(x)


def batches(labels=LABELS):
    return [(X[rows], {name: each[rows] for name, each in labels.items()}) for rows in torch.arange(256).split(64)]


def trained(module, loader, epochs=1, val=None, **arguments):
    trainer = trainer_for(epochs, **arguments)
    trainer.fit(module, DataLoader(loader, batch_size=None), val and DataLoader(val, batch_size=None))
    return trainer


def module_for(backbone=None, **settings):
    return MultiTaskModule.from_backbone(backbone or Scaled(), **{"width": 16, "tasks": TASKS} | settings)


@pytest.mark.parametrize(("group", "name"), EVERY)
@pytest.mark.slow(but=["model-single_task", "model-esmm", "model-cls", "weighting-gradnorm", "gradients-mgda"])
def test_every_architecture_weighting_and_gradient_method_learns(group, name):
    module = module_for(optimizer={"lr": 0.01}, **{group: name})
    metrics = trained(module, batches(), 12, batches(), check_val_every_n_epoch=12).callback_metrics
    found = module(X)
    accuracy = (found["largest"].argmax(1) == LABELS["largest"]).float().mean()
    assert accuracy > 0.75 and metrics["val/accuracy/largest"] == pytest.approx(accuracy)
    assert ((found["sign"] > 0.5) == LABELS["sign"]).float().mean() > 0.8
    assert (found["size"] - LABELS["size"]).abs().mean() < 5


def test_the_loss_is_each_tasks_mean_over_its_labelled_rows():
    module, every_other = module_for(nn.Linear(3, 16)), torch.arange(256) % 2 == 0
    gaps = {"largest": LABELS["largest"].where(every_other, -1), "size": LABELS["size"].where(~every_other, torch.nan)}
    found, passed = module(X), LABELS["sign"]
    expected = (
        functional.binary_cross_entropy(found["sign"], passed.float())
        + functional.nll_loss(found["largest"].log(), gaps["largest"], ignore_index=-1)
        + ((found["size"] - gaps["size"]) / 10).square().nanmean()
        + functional.binary_cross_entropy(found["both"][passed], LABELS["both"][passed].float())
    )
    torch.testing.assert_close(module.training_step((X, LABELS | gaps), 0), expected)


def test_a_task_without_labels_keeps_its_own_copy_of_the_backbone_still():
    backbone = Scaled()
    module = module_for(backbone, model="single_task")
    before = copy.deepcopy(module.network.encoder.backbones)
    trained(module, batches({"sign": LABELS["sign"]}), precision="bf16-mixed")
    moved = [
        bool(old[0].scale != new[0].scale) for old, new in zip(before, module.network.encoder.backbones, strict=True)
    ]
    assert moved == [True, False, False, False] and backbone.scale != 1


def test_frozen_layers_their_mode_and_the_users_random_numbers_are_left_alone():
    backbone = Scaled()
    before = copy.deepcopy(backbone.layers.requires_grad_(False).eval().state_dict())
    module, after = module_for(backbone, model={"dropout": 0.5}), []
    for seed in (1, 2):
        torch.manual_seed(seed)
        trainer = trained(module, batches())
        after.append(torch.rand(1))
    assert after[0] != after[1]
    torch.testing.assert_close(backbone.layers.state_dict(), before, atol=0, rtol=0)
    predicted = trainer.predict(module, DataLoader(batches(), batch_size=None))
    torch.testing.assert_close(torch.cat([each["size"] for each in predicted]), module(X)["size"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": [{"name": "a", "kind": "multiclass"}]}, "needs its number of classes"),
        ({"tasks": [{"name": "a", "kind": "binary", "classes": 3}]}, "has 2 classes, not 3"),
        ({"tasks": [{"name": "a", "kind": "binery"}]}, "Did you mean 'binary'"),
        ({"tasks": [{"name": "a", "kind": "binary", "given": "a"}]}, "is a circle"),
        ({"tasks": [{"name": "a", "kind": "count", "mean": 5, "scale": 2}]}, "takes no mean"),
        ({"tasks": [{"name": "a", "kind": "proportion", "scale": 2}]}, "takes no scale"),
        ({"tasks": [{"name": "a", "kind": "binary", "mean": 1}]}, "takes no mean"),
        ({"tasks": TASKS[:1] * 2}, "Two tasks are called"),
        ({"tasks": TASKS[:3], "model": "esmm"}, "needs a funnel"),
        ({"tasks": TASKS[:3], "model.entire_space": True}, "model.entire_space=true needs a funnel"),
        ({"model": "single_task", "gradients": "pcgrad"}, "gradients=pcgrad acts on shared parameters"),
        ({"model": "single_task", "weighting": "gradnorm"}, "weighting=gradnorm acts on shared parameters"),
        ({"tasks": TASKS[:1], "gradients": "pcgrad"}, "gradients would have no effect"),
        ({"tasks": TASKS[:1], "weighting": "famo"}, "weighting would have no effect"),
        ({"model": {"name": "single_task", "routing": True}}, "model.routing would have no effect"),
        ({"model": "ridge"}, "not a neural model"),
        ({"optimizer": {"rate": 1}}, "Unknown key 'optimizer.rate'"),
        ({"encoder": "conv"}, "the backbone is the encoder"),
        ({"backbone": nn.LazyLinear(16)}, "lazy layers"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(PolytaskError, match=message):
        module_for(**settings)


def test_a_bad_batch_is_named():
    module = module_for()
    for batch, message in [
        ((X, LABELS["sign"]), r"must be \(x, \{task: labels\}\)"),
        ((X, {"sing": LABELS["sign"]}), r"unknown task 'sing' \(a tensor \[256\]\). Did you mean 'sign'"),
        ((X, LABELS | {"largest": LABELS["largest"] + 1}), "has the label 3. Give a class from 0 to 2"),
        ((X, LABELS | {"largest": X}), r"have shape \[256, 3\]"),
        ((X[:5], LABELS), r"shape \[256\], and its features call for \[5\]"),
    ]:
        with pytest.raises(PolytaskError, match=message):
            module.training_step(batch, 0)
    with pytest.raises(PolytaskError, match="Pass width=16"):
        module_for(width=8)(X)


def test_a_plugins_setting_that_needs_another_is_refused(monkeypatch):
    def stepped(optimizer, step_count, *, falls: bool = False, every: Annotated[int, OnlyWith("falls", True)] = 1):
        return None

    monkeypatch.setitem(SCHEDULERS._entries, "stepped", stepped)
    assert module_for(scheduler={"name": "stepped", "falls": True, "every": 2}).settings.scheduler["every"] == 2
    with pytest.raises(PolytaskError, match="scheduler.every would have no effect: it needs scheduler.falls=true"):
        module_for(scheduler={"name": "stepped", "every": 2})


WITHOUT_TABLES = """
import sys
import lightning, torch, polytask

rows = [(x, {"sign": int(x[0] > 0), "size": x[1]}) for x in torch.randn(16, 3)]
loader = torch.utils.data.DataLoader(rows, 8)
tasks = [{"name": "sign", "kind": "binary"}, {"name": "size", "kind": "regression"}]
module = polytask.MultiTaskModule.from_backbone(torch.nn.Linear(3, 8), 8, tasks=tasks, scheduler="cosine")
trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_progress_bar=False)
trainer.fit(module, loader, loader)
trainer.test(module, loader, ckpt_path="best", verbose=False)
trainer.predict(module, loader)
of_tables = ("duckdb", "polytask.tables", "polytask.columns", "polytask.pretrained")
print("loaded", [name for name in sys.modules if name.startswith(of_tables)])
"""


@pytest.mark.slow
def test_training_and_scoring_a_backbone_load_no_code_for_tables():
    ended = subprocess.run([sys.executable, "-c", WITHOUT_TABLES], capture_output=True, text=True)
    assert ended.stdout.endswith("loaded []\n"), ended.stderr
