"""What becomes of the modules and inputs that a user passes."""

from collections import UserDict, namedtuple
from dataclasses import dataclass

import pytest
import torch
from own_loaders import ROW_TASKS, fitted, mlp, rows, splits, vector_task, whole, with_vectors
from torch import nn

import polytask
from polytask import PolytaskError
from polytask.config.loaders import FreshObjects, objects_of
from polytask.config.settings import Settings
from polytask.loaders.batches import entries_of, moved, take_rows
from polytask.loaders.own_modules import start_training
from polytask.objectives.jacobians import jacobian


@pytest.mark.parametrize(("last", "is_scaled"), [(nn.Identity(), True), (nn.Softplus(), False), (nn.Sigmoid(), False)])
def test_a_head_that_ends_in_a_bound_keeps_the_labels_units(last, is_scaled):
    task = ROW_TASKS[1] | {"head": nn.Sequential(nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 1), last)}
    module = polytask.MultiTaskModule.from_backbone(mlp(), tasks=[ROW_TASKS[0], task], example=whole(splits()["val"]))
    assert (module.schema.targets[1].mean > 400) == is_scaled


def test_a_wrapped_pretrained_model_trains_but_a_frozen_part_and_a_single_layer_keep_their_mode():
    parts = nn.ModuleList([mlp().eval(), mlp().eval().requires_grad_(False), nn.BatchNorm1d(3).eval()])
    start_training(parts)
    assert [part.training for part in parts] == [True, False, False]


def test_no_run_starts_from_the_heads_of_an_earlier_one():
    tasks, data = [*ROW_TASKS, vector_task()], splits(with_vectors)
    first, second = (fitted(data, mlp, tasks, epochs=1).metrics["test"] for _ in range(2))
    assert first == second
    fitted(data, mlp(), tasks, epochs=1)
    with pytest.raises(PolytaskError, match="head of 'vector' has been trained"):
        polytask.compare(data, backbone=mlp, tasks=tasks, verbose=False)


def test_a_copy_keeps_the_weights_that_a_head_shares_with_the_backbone():
    backbone, head = nn.Embedding(5, 3), nn.Linear(3, 5)
    head.weight = backbone.weight
    given = FreshObjects(loaders={}, backbone=backbone, tasks=[{"head": head}])
    fresh = objects_of(Settings.model_construct(data={}), given)
    assert fresh["tasks"][0]["head"].weight is fresh["backbone"].weight is not backbone.weight


def test_a_losss_own_weights_are_trained_and_saved(tmp_path):
    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.shift = nn.Parameter(torch.zeros(()))

        def forward(self, outputs, labels):
            return (outputs + self.shift - labels).square().mean()

    trained, loaded = Shifted(), Shifted()
    fitted(tasks=[ROW_TASKS[0], ROW_TASKS[1] | {"loss": trained}], run_dir=tmp_path)
    polytask.load(tmp_path, backbone=mlp(), tasks=[{"name": "size", "loss": loaded}])
    assert loaded.shift == trained.shift != 0
    assert polytask.load(tmp_path, backbone=mlp()).predict(torch.zeros(2, 3))["size"].shape == (2,)


def test_large_labels_keep_their_digits():
    def shifted(by):
        return lambda *given: [(x, {"size": by + x[1].double()}) for x, _ in rows(*given)]

    near, far = (fitted(splits(shifted(by)), tasks=ROW_TASKS[1:]).metrics["test"]["size"] for by in (0, 1e9))
    assert far["rmse"] == pytest.approx(near["rmse"], rel=1e-3)


@dataclass(frozen=True)
class Frozen:
    ids: torch.Tensor


@pytest.mark.parametrize("make", [Frozen, namedtuple("Named", "ids"), lambda ids: UserDict(ids=ids)])
def test_an_input_keeps_its_type(make):
    x = make(torch.arange(4))
    taken = take_rows(moved(x, torch.device("cpu")), slice(2), 4)
    assert type(taken) is type(x) and entries_of(taken)[0].tolist() == [0, 1]


def test_a_scaled_backward_pass_keeps_gradients_that_half_precision_would_lose():
    weight = torch.ones(1, requires_grad=True)
    loss = weight.half().float().sum() * 1e-9
    assert jacobian([loss], [weight]) == 0
    assert jacobian([loss], [weight], scale=2.0**20).item() == pytest.approx(1e-9, rel=1e-3)


@pytest.mark.parametrize("changed", ["labels", "layers"])
def test_resuming_refuses_other_labels_and_other_layers_of_the_same_shape(changed, tmp_path):
    fitted(run_dir=tmp_path, epochs=1)
    data, backbone = splits(), mlp()
    if changed == "labels":
        data = splits(lambda seed, count=64: rows(seed + 5, count))
    else:
        backbone[-1] = nn.ReLU()
    with pytest.raises(PolytaskError, match=changed):
        fitted(data, backbone, resume=tmp_path)
