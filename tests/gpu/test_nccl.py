"""Ranks on GPUs. Each case also runs on CPU ranks over gloo, which shows that the case itself is sound."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import TORCHRUN, assert_same_saved_tensors, fitter_for, prepared, quick_fit, shop
from torch import distributed

from polytask.core.ranks import RankInfo, connected
from polytask.training import trainer
from polytask.training.distributed.devices import StartedDDP, placement
from polytask.training.stage import Stage

GPUS = torch.cuda.device_count()
SETTINGS = {
    "targets": ["clicked", "spend"],
    "optimizer": "sgd",
    "gradients": "pcgrad",
    "encoder": {"sparse": True},
    "model": {"dropout": 0},
}
SCRIPT = """
import json, os, sys
if visible := sys.argv[1:]:  # as under srun --gpus-per-task=1
    os.environ["CUDA_VISIBLE_DEVICES"] = visible[int(os.environ["LOCAL_RANK"])]
import polytask
for name, settings in json.load(open("cases.json")).items():
    try:
        polytask.fit("shop.csv", run_dir=name, verbose=False, **settings)
    except polytask.PolytaskError as error:
        open("errors.txt", "a").write(f"{error}\\n")
"""


def accelerators(gpus):
    reason = f"needs NCCL and {gpus} CUDA GPU{'s' * (gpus > 1)}"
    return [
        pytest.param(
            "gpu", marks=pytest.mark.skipif(gpus > GPUS or not distributed.is_nccl_available(), reason=reason)
        ),
        "cpu",
    ]


def on_two_ranks(accelerator, precisions, visible=()):
    shop(200).to_csv("shop.csv", index=False)
    common = {"max_epochs": 1, "accelerator": accelerator, "devices": 2}
    cases = {each: SETTINGS | {"trainer": common | {"precision": each}} for each in precisions}
    Path("cases.json").write_text(json.dumps(cases))
    Path("script.py").write_text(SCRIPT)
    done = subprocess.run([*TORCHRUN, "script.py", *visible], capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("accelerator", accelerators(1))
def test_ddp_in_a_world_of_one_rank_equals_plain_training(accelerator, monkeypatch):
    """All that one GPU can show of NCCL."""
    data = prepared(shop(200), targets=["clicked", "spend"])

    def weights():
        fitter = fitter_for(data, optimizer="sgd", **{"trainer.accelerator": accelerator})
        return fitter.fit(Stage("joint", epochs=[1])).module.state_dict()

    plain, ddp = weights(), StartedDDP(broadcast_buffers=False)
    monkeypatch.setattr(trainer, "placement", lambda *arguments: placement(*arguments) | {"strategy": ddp})
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with connected(RankInfo(), distributed.HashStore(), accelerator == "gpu"):
        torch.testing.assert_close(weights(), plain, atol=1e-5, rtol=0)
    assert ddp.root_device.type == ("cuda" if accelerator == "gpu" else "cpu")


@pytest.mark.parametrize("sees", ["all", "own"])
@pytest.mark.parametrize("accelerator", accelerators(2))
@pytest.mark.slow(but=["cpu-own"])
def test_two_ranks_equal_one_process_and_follow_it_in_mixed_precision(accelerator, sees):
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or "0,1"
    on_two_ranks(
        accelerator, ["32-true", "bf16-mixed", "16-mixed"], (visible.split(",") * 2)[:2] if sees == "own" else []
    )
    assert not Path("errors.txt").exists(), Path("errors.txt").read_text()
    quick_fit("shop.csv", epochs=1, run_dir="alone", **SETTINGS)
    assert_same_saved_tensors("32-true", "alone", atol=1e-4)
    for precision in ("bf16-mixed", "16-mixed"):  # 8 bits of a number, and steps that an overflow may skip
        found, expected = (json.loads(Path(run, "metrics.json").read_text())["val"] for run in (precision, "alone"))
        assert found["clicked"]["log_loss"] == pytest.approx(expected["clicked"]["log_loss"], rel=0.05)


@pytest.mark.skipif(not GPUS, reason="needs a CUDA GPU")
def test_two_ranks_on_one_gpu_are_refused():
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    on_two_ranks("gpu", ["32-true"], [first, first])
    assert "The 2 ranks have 1 GPU between them" in Path("errors.txt").read_text()
