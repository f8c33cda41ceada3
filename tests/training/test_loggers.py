import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import wandb
import yaml
from support import ROOT, quick_fit, shop, wandb_records
from wandb_server import wandb_server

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


@pytest.fixture
def new_session():
    """W&B reads the environment once per session. Call this after changing it."""
    wandb.teardown()
    yield wandb.teardown
    wandb.teardown()


@pytest.fixture
def server(monkeypatch, tmp_path, new_session):
    """The user is logged in to it."""
    with wandb_server() as server:
        for name, value in {"BASE_URL": server.url, "API_KEY": "k" * 40, "CONFIG_DIR": str(tmp_path)}.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        yield server
        server.down = lambda path, body: False
        new_session()


def started(folder="run", run_id="ours", **logger):
    """A tracker that has logged a figure, and the line that it printed."""
    tracker, said = loggers.Tracker(), []
    tracker.start({"logger": {"name": "wandb", **logger}}, Path(folder), run_id, said.append)
    tracker.log({"val/score": 0.5})
    return tracker, *said


def tracked(*arguments, **logger):
    tracker, line = started(*arguments, **logger)
    tracker.finish("success")
    return line


def runs_in(folder):
    return [records["run"][0] for records in wandb_records(folder)]


def keys_of(records):
    return {item.key or ".".join(item.nested_key) for row in records["history"] for item in row.item}


def test_a_logged_in_user_goes_online(server):
    assert tracked() == f"W&B: {server.url}/team/polytask/runs/ours"
    assert "val/score" in str(server.streams["ours"]) and server.streams["ours"][-1]["exitcode"] == 0


def test_a_server_that_starts_no_run_leaves_an_offline_one(server, monkeypatch):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
    server.down = lambda path, body: b"upsertBucket" in body
    assert tracked().startswith("W&B is offline: it could not connect")
    (records,) = wandb_records("run")
    assert records["run"][0].run_id == "ours" and "val/score" in keys_of(records)


@pytest.mark.slow
def test_finishing_gives_up_on_a_server_that_went_down(server, monkeypatch):
    tracker, _ = started("patient", "patient")
    assert 0 < tracker.logger.run.settings.finish_timeout <= 60
    tracker.finish("success")
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "1")
    tracker, _ = started()
    server.down = lambda path, body: True
    with pytest.warns(DataWarning, match=r"did not finish uploading in 1 seconds.*`wandb sync .*-ours`"):
        tracker.finish("success")


@pytest.mark.parametrize("id_from_environment", [False, True])
def test_the_callers_run_stays_open_and_untouched(new_session, monkeypatch, id_from_environment):
    if id_from_environment:
        monkeypatch.setenv("WANDB_RUN_ID", "theirs")
    theirs = wandb.init(dir="caller", mode="offline", config={"own": 1})
    quick_fit(shop(), ["clicked"], epochs=1, logger="wandb", run_dir="run")
    assert wandb.run is theirs and dict(theirs.config) == {"own": 1}
    theirs.log({"later": 1})
    theirs.finish()
    (callers,), (ours,) = wandb_records("caller"), wandb_records("run")
    assert {key for key in keys_of(callers) if not key.startswith("_")} == {"later"} and not callers["metric"]
    assert "final/test/score" in keys_of(ours) and ours["run"][0].run_id != theirs.id


def test_beside_the_callers_online_run_ours_is_online_too(server):
    with wandb.init(id="theirs"):
        assert tracked().endswith("/runs/ours")
        assert not any(each.get("complete") for each in server.streams.get("theirs", []))
    assert "val/score" in str(server.streams["ours"]) and "val/score" not in str(server.streams["theirs"])


def test_an_agents_open_run_gets_the_figures_and_stays_open(new_session, monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    monkeypatch.setenv("WANDB_RUN_ID", "trial")
    with wandb.init(dir="caller", mode="offline") as trial:
        tracked()
        trial.log({"later": 1})
    assert {"val/score", "later"} <= keys_of(*wandb_records("caller"))


def test_an_agents_command_is_its_trial(cli, new_session, monkeypatch):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    chosen = {"model": "mmoe", "optimizer": {"lr": 1e-05}, "patience": None, "refit": False, "trainer.max_epochs": 1}
    chosen |= {"data": "table", "data.path": "shop.csv", "data.targets": ["clicked", "spend"], "hydra.run.dir": "run"}
    parameters = {key: {"value": value} for key, value in chosen.items()}
    Path("trial.yaml").write_text(yaml.safe_dump(parameters))
    for name, value in {"SWEEP_ID": "sweep", "RUN_ID": "trial", "SWEEP_PARAM_PATH": "trial.yaml"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    shop().to_csv("shop.csv", index=False)
    status, _, error = cli("train", *create_sweep_command_args({"args": parameters})["args"])
    assert status == 0, error
    settings = json.loads(Path("run/run.json").read_text())["settings"]
    assert (settings["model"]["name"], settings["optimizer"]["lr"], settings["patience"]) == ("mmoe", 1e-5, None)
    (records,) = wandb_records("run")
    assert (records["run"][0].run_id, records["run"][0].sweep_id) == ("trial", "sweep")
    assert "final/val/score" in keys_of(records)


ENVIRONMENT = {
    **{"NAME": "named", "TAGS": "a,b", "RUN_ID": "given", "DIR": "elsewhere", "PROJECT": "shop", "ENTITY": "team"},
    **{"RUN_GROUP": "grouped", "NOTES": "a note", "JOB_TYPE": "tuning"},
}


def test_the_environment_is_honoured_and_the_settings_win_over_it(new_session, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    tracked()
    (run,) = runs_in("elsewhere")
    assert (run.display_name, run.tags, run.run_id, run.project) == ("named", ["a", "b"], "given", "shop")
    assert (run.entity, run.run_group, run.notes, run.job_type) == ("team", "grouped", "a note", "tuning")
    monkeypatch.setenv("WANDB_DIR", "second")
    tracked("other", run_name="mine", tags=["c"], project="own", group="set")
    (run,) = runs_in("second")
    assert (run.display_name, run.tags, run.project, run.run_group) == ("mine", ["c"], "own", "set")


@pytest.mark.slow
def test_a_sweeps_jobs_do_not_share_the_environments_id(cli, new_session, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "given")
    monkeypatch.setenv("WANDB_RUN_GROUP", "grouped")
    shop().to_csv("shop.csv", index=False)
    words = ["data=table", "data.path=shop.csv", "data.targets=clicked", "trainer.max_epochs=1"]
    assert cli("train", "-m", "seed=0,1", *words, "hydra.sweep.dir=sweep")[0] == 0
    (first,), (second,) = runs_in("sweep/0"), runs_in("sweep/1")
    assert first.run_id != second.run_id and first.run_group == second.run_group == "grouped"


def test_a_resumed_offline_run_is_marked_and_keeps_the_id_that_it_was_given(new_session, monkeypatch):
    with monkeypatch.context() as first_time:
        first_time.setenv("WANDB_RUN_ID", "given")
        first_time.setenv("WANDB_PROJECT", "shop")
        tracked()
    new_session()
    tracked()
    found = sorted((run.resume, run.run_id, run.project) for run in runs_in("run"))
    assert found == [(False, "given", "shop"), (True, "given", "shop")]


def test_a_folder_without_our_note_resumes_too_and_a_new_run_in_it_does_not(new_session):
    tracked()
    Path("run/wandb.json").unlink()
    tracked()
    tracked(run_id="new")
    found = sorted((run.run_id, run.resume) for run in runs_in("run"))
    assert found == [("new", False), ("ours", False), ("ours", True)]


@pytest.mark.slow
def test_the_keys_do_not_grow_with_the_tasks_and_the_metrics_keep_them_all(new_session):
    keys, rng = {}, np.random.default_rng(0)
    for tasks in (40, 300):
        names = [f"y/{number}" for number in range(tasks)]
        frame = pd.DataFrame(rng.normal(size=(120, tasks + 1)), columns=["x", *names])
        model = quick_fit(frame, names, epochs=1, logger="wandb", run_dir=f"{tasks}", trainer={"log_every_n_steps": 1})
        keys[tasks] = keys_of(*wandb_records(f"{tasks}"))
    assert {"val/score", "val/r2/y/0", "train/loss/y/19", "final/test/score", "final/test/r2/y/19"} <= keys[300]
    assert keys[300] == keys[40] and len(keys[300]) < 400
    assert len(model.metrics["test"]) == 300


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
    assert second["run"][0].resume and not first["run"][0].resume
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
