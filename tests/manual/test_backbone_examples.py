"""The examples on pretrained backbones run from their configs."""

import os
from pathlib import Path

import pytest
import torch
from support import ROOT

import polytask
from examples.backbones.snips import SlotF1

SUITE = Path(os.environ.get("POLYTASK_DATA", ""), "suite")


def test_a_slot_counts_only_with_its_type_and_both_ends():
    """Of three true slots and four predicted ones, two agree. The second sentence's I- tag begins a slot."""
    true = torch.tensor([[-1, 1, -1, 2, 0, 3, 4], [-1, 3, 0, 0, -1, -1, -1]])
    decided = torch.tensor([[3, 1, 0, 2, 0, 3, 3], [0, 4, 0, 0, 1, 1, 1]])
    assert SlotF1()(torch.nn.functional.one_hot(decided), true) == pytest.approx(2 * 2 / (3 + 4))


@pytest.mark.hub
@pytest.mark.skipif(not SUITE.is_dir(), reason="needs the suite under POLYTASK_DATA")
@pytest.mark.parametrize(("name", "task"), [("snips", "slots"), ("camvid", "classes"), ("office_caltech", "dslr")])
@pytest.mark.slow
def test_an_example_trains(name, task):
    limits = {"max_epochs": 1, "limit_train_batches": 10}
    model = polytask.fit(config=ROOT / "examples" / "backbones" / f"{name}.yaml", trainer=limits, verbose=False)
    assert model.metrics["test"][task]["accuracy"] > 0.3
