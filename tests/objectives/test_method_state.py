"""A gradient method that remembers earlier steps resumes where it stood."""

import numpy as np
import pytest
import torch
from backbone_runs import X, batches, module_for, trainer_for
from support import quick_fit, shop
from torchjd.aggregation import GradVac

import polytask
from polytask.objectives import GRADIENTS
from polytask.objectives.gradients.moco import MoCo

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")


def momentum():
    memory, calls = {}, np.zeros(1)

    def combine(matrix):
        nonlocal calls
        calls = calls + 1
        memory["mean"] = 0.9 * memory.get("mean", 0) + matrix.sum(0)
        return memory["mean"] + matrix[0] * float(calls[0])

    return combine


@pytest.fixture(params=[lambda: GradVac(), momentum, MoCo], ids=["a module", "a closure", "a GradientMethod"])
def method(request, monkeypatch):
    GRADIENTS.names()
    monkeypatch.setitem(GRADIENTS._entries, "remembering", request.param)
    return "remembering"


def test_under_a_users_trainer(method):
    whole, cut, resumed = (module_for(gradients=method) for _ in range(3))
    trainer_for(2).fit(whole, batches())
    (trainer := trainer_for(1)).fit(cut, batches())
    trainer.save_checkpoint("cut.ckpt")
    trainer_for(2).fit(resumed, batches(), ckpt_path="cut.ckpt", weights_only=True)
    torch.testing.assert_close(resumed(X), whole(X), atol=0, rtol=0)


@pytest.mark.slow
def test_in_a_run(method):
    whole = quick_fit(shop(), ["clicked", "spend"], epochs=3, gradients=method)
    quick_fit(shop(), ["clicked", "spend"], epochs=1, gradients=method, run_dir="cut")
    resumed = polytask.fit(shop(), resume="cut", trainer={"max_epochs": 3}, verbose=False)
    assert resumed.metrics["test"] == whole.metrics["test"]
