"""The module that the user passed is the one that trains and is scored, with the average of its weights."""

import copy
import threading
from pathlib import Path

import lightning
import pytest
import torch
from backbone_runs import TASKS, X, batches, module_for, trainer_for
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.checkpoint import checkpoint

from polytask import PolytaskError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")


class Entangled(nn.Module):
    """It has a hook that closes over it, a tied weight, a parametrised layer, and a part that cannot be copied."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.utils.parametrizations.weight_norm(nn.Linear(3, 8))
        self.second, self.third, self.norm = nn.Linear(8, 8), nn.Linear(8, 8), nn.BatchNorm1d(8)
        self.third.weight, self.lock = self.second.weight, threading.Lock()
        self.third.register_forward_hook(lambda _, __, output: setattr(self, "tapped", output))

    def forward(self, x):
        self.third(self.second(self.norm(self.first(x))))
        return self.tapped


class EachStep(lightning.Callback):
    def __init__(self, look):
        self.look = look

    def on_train_batch_end(self, trainer, module, *_):
        self.look(module)


@pytest.mark.parametrize("model", ["shared_bottom", "single_task"])
def test_hooks_ties_and_parametrisations_train_and_are_scored(model):
    backbone = Entangled()
    module, trainer = module_for(backbone, model=model, optimizer={"lr": 0.01}), trainer_for(8)
    trainer.fit(module, batches(), batches())
    assert min(trainer.callback_metrics[f"val/auc/{task}"] for task in "ab") > 0.97
    assert sum(isinstance(part, Entangled) for part in module.modules()) == 1
    assert backbone.third.weight is backbone.second.weight


def test_the_backbone_ends_with_the_average_of_its_weights_and_statistics():
    backbone, seen = Entangled(), []
    note = EachStep(lambda _: seen.append(torch.cat([backbone.second.bias.detach(), backbone.norm.running_var])))
    trainer_for(2, note).fit(module_for(backbone, ema=0.5), batches(), batches())
    expected = seen[0]
    for step, values in enumerate(seen):
        expected = expected.lerp(values, 1 - min(0.5, step / (step + 9)))
    torch.testing.assert_close(torch.cat([backbone.second.bias, backbone.norm.running_var]), expected)
    assert not torch.equal(expected, seen[-1])


def test_looking_at_the_average_does_not_change_the_training():
    plain, watched, twice = (module_for(Entangled(), optimizer={"name": "sgd", "momentum": 0}) for _ in range(3))
    trainer_for(3).fit(plain, batches())
    look = EachStep(lambda module: (module(X), module.state_dict()))
    trainer_for(3, look, val_check_interval=3).fit(watched, batches(), batches())
    (trainer := trainer_for(1)).fit(twice, batches())
    trainer.test(twice, batches(), verbose=False)
    trainer.fit_loop.max_epochs = 3
    trainer.fit(twice, batches())
    for other in (watched, twice):
        torch.testing.assert_close(other.state_dict(), plain.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("model", ["shared_bottom", "single_task"])
def test_weights_loaded_after_building_count_as_if_loaded_before(model):
    early, late = nn.Linear(3, 8), nn.Linear(3, 8)
    first, second = module_for(early, model=model), module_for(late, model=model)
    late.load_state_dict(early.state_dict())
    torch.testing.assert_close(second(X), first(X))
    for module in (first, second):
        trainer_for(1).fit(module, batches())
    torch.testing.assert_close(second(X), first(X))


def test_weights_loaded_after_training_are_scored_and_trained_on():
    backbone = nn.Linear(3, 8)
    module, trainer, seen = module_for(backbone), trainer_for(1), []
    trainer.fit(module, batches())
    backbone.load_state_dict({"weight": torch.zeros(8, 3), "bias": torch.ones(8)})
    assert module(X)["a"].std() < 1e-6
    trainer_for(1, EachStep(lambda _: seen.append(backbone.bias.detach().clone()))).fit(module, batches())
    torch.testing.assert_close(seen[0], torch.ones(8), atol=0.01, rtol=0)


def test_predicting_leaves_each_layers_mode_alone():
    backbone = Entangled()
    backbone.norm.eval()
    module_for(backbone)(X)
    assert backbone.training and not backbone.norm.training


@pytest.mark.parametrize("model", ["shared_bottom", "single_task"])
def test_a_checkpoint_from_within_an_epoch_predicts_and_resumes_exactly(model):
    whole, loaded, resumed = (module_for(Entangled(), model=model) for _ in range(3))
    predicted = []
    keep = ModelCheckpoint("kept", "{step}", every_n_train_steps=1, save_top_k=-1)
    trainer_for(2, EachStep(lambda module: predicted.append(module(X))), keep).fit(whole, batches())
    loaded.load_state_dict(torch.load("kept/step=3.ckpt")["state_dict"])
    torch.testing.assert_close(loaded(X), predicted[2], atol=0, rtol=0)
    trainer_for(2).fit(resumed, batches(), ckpt_path="kept/step=8.ckpt")
    torch.testing.assert_close(resumed(X), whole(X), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        (TASKS[::-1], "has the tasks 'a', 'b', in that order"),
        ([TASKS[0], {"name": "c", "kind": "binary"}], "this module has 'a', 'c'"),
        ([TASKS[0], {"name": "b", "kind": "regression"}], "'b' has kind=binary in the checkpoint"),
        ([TASKS[0], TASKS[1] | {"classes": ["yes", "no"]}], "'b' has classes"),
    ],
)
def test_a_checkpoint_is_refused_by_other_tasks(tasks, message):
    (trainer := trainer_for(1)).fit(module_for(), batches())
    trainer.save_checkpoint("saved.ckpt", weights_only=True)
    other = module_for(tasks=tasks)
    before = copy.deepcopy(other.state_dict())
    with pytest.raises(PolytaskError, match=message):
        trainer_for(1).validate(other, batches(), ckpt_path="saved.ckpt")
    with pytest.raises(PolytaskError, match=message):
        other.load_state_dict(torch.load("saved.ckpt")["state_dict"])
    torch.testing.assert_close(other.state_dict(), before)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_backbone_that_recomputes_cannot_run_with_each_tasks_weights(reentrant):
    class Recomputing(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[1], self[0](x), use_reentrant=reentrant)

    with pytest.raises(PolytaskError, match="gradient checkpointing"):
        trainer_for(1).fit(module_for(Recomputing(nn.Linear(3, 8), nn.Linear(8, 8)), model="single_task"), batches())


def test_layers_may_be_frozen_late_but_not_unfrozen_behind_the_optimisers_back():
    backbone = Entangled()
    module = module_for(backbone, gradients="pcgrad")
    before = backbone.second.requires_grad_(False).weight.clone()
    trainer_for(1).fit(module, batches())
    assert torch.equal(backbone.second.weight, before)
    with pytest.raises(PolytaskError, match="was unfrozen after training began"):
        trainer_for(1, EachStep(lambda _: backbone.requires_grad_(True))).fit(module, batches())


@pytest.mark.parametrize("model", ["shared_bottom", "single_task"])
def test_a_checkpoint_that_holds_the_average_as_a_second_network_predicts_and_resumes(model):
    stored = Path(__file__).parents[1] / "stored" / "2-own-trainer" / model
    expected, settings = torch.load(f"{stored}.pt"), {"name": model, "hidden": [4], "tower": []}
    loaded, resumed = (module_for(nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8)), model=settings) for _ in range(2))
    loaded.load_state_dict(torch.load(f"{stored}.ckpt")["state_dict"])
    torch.testing.assert_close(loaded(X[:8]), expected["predicted"])
    trainer_for(3).fit(resumed, batches(), ckpt_path=f"{stored}.ckpt")
    found = dict(resumed.network.named_parameters())
    for name in (name for name in found if not name.endswith(".0.bias")):  # the norm leaves Adam only its rounding
        torch.testing.assert_close(found[name], expected["resumed"][name], atol=1e-4, rtol=0)
