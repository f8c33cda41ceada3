"""Two ranks that Lightning starts itself give the results of one."""

import os
import subprocess
import sys

import pytest
import torch
from support import shop

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")

SCRIPT = """
import lightning, torch, polytask
from lightning.pytorch.callbacks import EarlyStopping
from torch.utils.data import DataLoader

def trainer(ranks):
    return lightning.Trainer(
        max_epochs=2, accelerator="cpu", devices=ranks, strategy="ddp" if ranks > 1 else "auto",
        callbacks=[EarlyStopping("val/score", mode="max")], enable_progress_bar=False,
    )

def trained(ranks, path):
    shared = {"optimizer": "sgd", "gradients": "pcgrad", "weighting": "random", "scheduler": "one_cycle"}
    data = polytask.TableDataModule(path, ["clicked", "spend"], batch_size=33)
    table = polytask.MultiTaskModule.from_data(data, encoder={"sparse": True}, model={"dropout": 0}, **shared)
    (first := trainer(ranks)).fit(table, datamodule=data)

    torch.manual_seed(0)
    rows = [(x, {"a": float(x[0] > 0), "b": x[1] if at % 2 else torch.tensor(torch.nan)}) for at, x in enumerate(torch.randn(64, 3))]
    tasks = [{"name": "a", "kind": "binary"}, {"name": "b", "kind": "regression"}]
    own = polytask.MultiTaskModule.from_backbone(torch.nn.Linear(3, 8), 8, tasks=tasks, **shared)
    (second := trainer(ranks)).fit(own, DataLoader(rows, 64 // ranks), DataLoader(rows, 8))
    return [[run.lightning_module.state_dict(), run.callback_metrics["val/loss"]] for run in (first, second)]

def padded(ranks):
    torch.manual_seed(0)
    rows = [(x, {"size": x[0] * 5}) for x in torch.randn(7, 3)]
    tasks = [{"name": "size", "kind": "regression"}]
    module = polytask.MultiTaskModule.from_backbone(torch.nn.Linear(3, 8), 8, tasks=tasks)
    loaders = [DataLoader(rows, 3), DataLoader(list(DataLoader(rows, 3)), None), DataLoader(rows[:1])]
    return trainer(ranks).validate(module, loaders, verbose=False)

if __name__ == "__main__":
    results = {"trained": trained(2, "shop.csv"), "padded": padded(2)}
    torch.save(results, f"rank{torch.distributed.get_rank()}.pt")
"""


@pytest.mark.slow
def test_two_ranks_train_as_one_and_a_row_that_pads_a_share_counts_once(tmp_path):
    """It is one test, since starting the ranks takes most of its time."""
    shop(200).to_csv(tmp_path / "shop.csv", index=False)
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    exec(SCRIPT, alone := {"__name__": "alone"})
    on_two = torch.load(tmp_path / "rank0.pt")
    torch.testing.assert_close(on_two["trained"], alone["trained"](1, tmp_path / "shop.csv"), atol=1e-4, rtol=0)
    for found, expected in zip(on_two["padded"], alone["padded"](1), strict=True):
        assert found and found == pytest.approx(expected, rel=1e-5)
