import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import ROOT, quick_fit, shop, wandb_records

import polytask
from polytask import DataWarning
from polytask.training import loggers


@pytest.mark.slow
def test_by_default_wandb_runs_offline_with_one_hint_and_nothing_else(tmp_path):
    shop().to_csv("shop.csv", index=False)
    command = [sys.executable, ROOT / "train.py", "data=table", "data.path=shop.csv", "data.targets=clicked"]
    command += ["trainer.max_epochs=2", "hydra.run.dir=run"]
    done = subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, env=os.environ | {"HOME": str(tmp_path)}
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("W&B") == 1 and "wandb login" in done.stdout
    (written,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert all(key in written.read_bytes() for key in (b"val/auc/clicked", b"final/test/score", b"shared_experts"))
    assert json.loads(Path("run/run.json").read_text())["id"] in written.name
    assert Path("run/stages/joint/history.csv").exists()


@pytest.mark.parametrize(("reachable", "modes"), [(True, ["online"]), (False, ["online", "offline"])])
def test_a_logged_in_user_goes_online_if_the_server_answers(monkeypatch, reachable, modes):
    import wandb

    started, said = [], []

    class Fake:
        def __init__(self, mode, **_):
            started.append(mode)
            if mode == "online" and not reachable:
                raise wandb.errors.CommError("timed out")
            self.experiment, self.url = self, "the address"

    monkeypatch.setattr(loggers, "WandbRun", Fake)
    monkeypatch.setattr(wandb, "login", lambda prompt, verify: not prompt)
    loggers.weights_and_biases(Path(), "id", said.append, mode="online")
    assert started == modes and ("the address" if reachable else "timed out") in said[0]


def test_a_failing_logger_does_not_end_the_run(monkeypatch):
    monkeypatch.setattr(loggers.LOGGERS, "build", lambda *_: 1 / 0)
    with pytest.warns(DataWarning, match="The logger failed"):
        assert quick_fit(shop(), ["clicked"]).metrics["train"]["epochs"] == 2


@pytest.mark.slow
def test_a_resumed_run_is_the_same_wandb_run_and_goes_on_counting():
    quick_fit(shop(), ["clicked"], epochs=1, logger="wandb", run_dir="run")
    time.sleep(1)  # W&B names a folder by the second
    polytask.fit(shop(), resume="run", trainer={"max_epochs": 2}, verbose=False)
    first, second = wandb_records("run")
    assert first["run"][0].run_id == second["run"][0].run_id and not first["artifact"]
    epochs = [
        i.value_json for run in (first, second) for r in run["history"] for i in r.item if "epoch" in i.nested_key
    ]
    assert epochs == ["1", "2"]


def test_tensorboard_gets_the_curves_and_the_final_metrics():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    model = quick_fit(shop(), ["clicked"], logger="tensorboard", run_dir="run")
    events = EventAccumulator("run/tensorboard").Reload()
    assert len(events.Scalars("val/auc/clicked")) == 2
    assert events.Scalars("final/test/score")[0].value == pytest.approx(model.metrics["summary"]["test"]["score"])
