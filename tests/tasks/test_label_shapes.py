"""A kind of task says what shape and type its labels have, and trains beside the tasks that have one number."""

from typing import ClassVar

import lightning
import numpy as np
import pytest
import torch
from sklearn.metrics import hamming_loss
from support import quick_fit, shop
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader

from polytask import MultiTaskModule, PolytaskError
from polytask.core.devices import CPU
from polytask.tasks import KINDS, Metric, Task

TASKS = [{"name": "sum", "kind": "regression"}, {"name": "signs", "kind": "tags"}, {"name": "big", "kind": "binary"}]
X = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
SIGNS = (X > 0).long().masked_fill(torch.arange(200)[:, None] % 4 == 0, -1)
LABELS = {"sum": X.sum(1), "signs": SIGNS, "big": X[:, 0] > 1}


def share_right(rows):
    return rows.mean(((rows.predicted > 0.5) == rows.labels).mean(1))


class Tags(Task):
    metrics: ClassVar = {"right": Metric(share_right), "wrong": Metric(lambda rows: 1 - share_right(rows), True)}
    main_metric: ClassVar = "right"
    loss_metric: ClassVar = "wrong"
    label_dtype: ClassVar = torch.int64
    label_shape: ClassVar = (3,)
    width: ClassVar = 3
    main_columns: ClassVar = [".0", ".1", ".2"]

    def loss(self, outputs, labels):
        assert labels.dtype == torch.int64
        return binary_cross_entropy_with_logits(outputs.mT, labels.float(), reduction="none").mean(2)

    def activate(self, outputs):
        return outputs.sigmoid()


@pytest.fixture(autouse=True)
def tags(monkeypatch):
    monkeypatch.setitem(KINDS._discover(), "tags", Tags)


def loader(names=LABELS):
    return DataLoader([(X[row], {name: LABELS[name][row] for name in names}) for row in range(len(X))], 50)


def module_for(**settings):
    return MultiTaskModule.from_backbone(nn.Identity(), 3, tasks=TASKS, optimizer={"lr": 0.03}, ema=0, **settings)


def test_its_loss_is_the_mean_over_its_labelled_rows():
    module = module_for(model={"name": "shared_bottom", "dropout": 0})
    losses = module.objective(module.network, module.source.step((X, LABELS), CPU)).per_task
    known = SIGNS[:, 0] >= 0
    expected = binary_cross_entropy_with_logits(module.network(X)[1].T[known], SIGNS[known].float())
    torch.testing.assert_close(losses[1], expected)


@pytest.mark.parametrize(
    ("loaders", "members"), [(loader(), 1), ({"a": loader(["signs"]), "b": loader(["sum", "big"])}, 2)]
)
def test_it_learns_and_is_scored_on_its_labelled_rows(loaders, members):
    module = module_for(model={"name": "shared_bottom", "members": members})
    trainer = lightning.Trainer(max_epochs=12, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(module, loaders)
    trainer.validate(module, loaders, verbose=False)
    known, scores = SIGNS[:, 0] >= 0, module.scores.tasks
    predicted = np.asarray(module(X)["signs"].detach()[known] > 0.5)
    assert scores["signs"]["wrong"] == pytest.approx(hamming_loss(SIGNS[known].numpy(), predicted))
    assert scores["signs"]["rows"] == 150 and scores["signs"]["right"] > 0.9 and scores["sum"]["r2"] > 0.8


@pytest.mark.parametrize(
    ("labels", "message"), [(SIGNS[:, :2], r"shape \[200, 2\]. Give \[rows, 3\]"), (X, "float32. Give torch.int64")]
)
def test_another_shape_or_type_is_refused(labels, message):
    with pytest.raises(PolytaskError, match=message):
        module_for().source.step((X, {"signs": labels}), CPU)


def test_a_table_cannot_give_such_labels():
    with pytest.raises(PolytaskError, match="a table's has one number"):
        quick_fit(shop(), tasks=[{"name": "spend", "kind": "tags"}])
