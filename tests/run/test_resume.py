import json
import signal
from pathlib import Path

import pandas as pd
import pytest
import torch
from killing import signalled
from support import quick_fit, shop

import polytask
from polytask.run.folder import locked

BASE = [
    "data=table",
    "data.path=shop.csv",
    "data.targets=[clicked,spend]",
    "data.batch_size=64",
    "logger=csv",
    "model.dropout=0.1",
    "weighting=uncertainty",
    "trainer.max_epochs=3",
    "trainer.accelerator=cpu",
    "trainer.log_every_n_steps=2",
]


@pytest.fixture(autouse=True)
def table(isolated):
    shop(400).to_csv("shop.csv", index=False)


def outcome(folder):
    """All that a run leaves, but for the times."""
    metrics = json.loads(Path(folder, "metrics.json").read_text())
    metrics["train"] = {key: value for key, value in metrics["train"].items() if "second" not in key}
    curves = {p.parent.name: pd.read_csv(p).drop(columns="seconds").to_csv() for p in Path(folder).rglob("history.csv")}
    return metrics, curves, Path(folder, "model/weights.safetensors").read_bytes()


def record(folder="cut"):
    return json.loads(Path(folder, "run.json").read_text())


@pytest.mark.parametrize("strategy", ["joint", "alternating", "finetune", "ewc"])
@pytest.mark.slow
def test_a_run_killed_again_and_again_ends_as_an_uninterrupted_one(cli, strategy):
    """Each life gets one file further and dies while writing the next, or dies within an epoch."""
    words = [*BASE, f"strategy={strategy}", "trainer.max_epochs=2", f"refit={strategy == 'joint'}"]
    assert cli("train", *words, "hydra.run.dir=whole")[0] == 0
    assert signalled([*words, "hydra.run.dir=cut"], signal.SIGKILL, write=1)[0] == -signal.SIGKILL
    for moment in [{"step": 2}, {"write": 1}, {"write": 2}, *({"write": n} for n in (3, 4, 4, 3, 5, 4, 5, 6, 7, 8, 9))]:
        status, output = signalled(["resume=cut"], signal.SIGKILL, **moment)
        assert status in (0, -signal.SIGKILL), output
        if status == 0:
            break
    assert cli("train", "resume=cut")[0] == 0
    assert outcome("cut") == outcome("whole") and not list(Path("cut").rglob("*partial*"))


@pytest.mark.parametrize(
    ("number", "steps", "more"),
    [
        (signal.SIGINT, (1, 2, 3), ["weighting=dwa"]),
        (signal.SIGTERM, (2, 9), ["strategy=alternating", "trainer.accumulate_grad_batches=2"]),
        (signal.SIGTERM, (1, 1, 4), ["weighting=gradnorm", "gradients=pcgrad", "trainer.val_check_interval=2"]),
    ],
)
@pytest.mark.slow(but=["15-steps1-more1"])
def test_a_signal_leaves_a_checkpoint_within_the_epoch_and_the_command(cli, number, steps, more):
    assert cli("train", *BASE, *more, "hydra.run.dir=whole")[0] == 0
    words, done = [*BASE, *more, "hydra.run.dir=cut"], 0
    for step in steps:
        status, output = signalled(words, number, step=step)
        assert status == 128 + number and output.endswith("To continue: polytask train resume=cut\n"), output
        saved = torch.load(next(Path("cut").rglob("last.ckpt")), weights_only=True)["global_step"]
        assert record()["status"] == "interrupted" and saved > done
        words, done = ["resume=cut"], saved
    assert cli("train", "resume=cut")[0] == 0
    assert outcome("cut") == outcome("whole")


@pytest.mark.parametrize("strategy", ["joint", "ewc"])
@pytest.mark.slow
def test_a_higher_epoch_limit_trains_a_finished_run_on(cli, strategy):
    cli("train", *BASE, f"strategy={strategy}", "hydra.run.dir=whole")
    cli("train", *BASE, f"strategy={strategy}", "trainer.max_epochs=1", "hydra.run.dir=cut")
    config, identity = Path("cut/.hydra/config.yaml").read_text(), record()["id"]
    assert "has finished" in cli("train", "resume=cut")[1]
    assert cli("train", "resume=cut", *BASE)[0] == 0
    assert outcome("cut") == outcome("whole")
    assert (Path("cut/.hydra/config.yaml").read_text(), record()["id"]) == (config, identity)


@pytest.mark.slow
def test_finished_stages_are_skipped(cli):
    signalled([*BASE, "strategy=ewc", "hydra.run.dir=cut"], signal.SIGTERM, step=17)
    first = Path("cut/stages/ewc-1-clicked/last.ckpt").stat().st_mtime_ns
    status, output, _ = cli("train", "resume=cut", "trainer.max_epochs=4")
    assert status == 0 and "ewc-1" not in output and "ewc-2-spend: epoch 4" in output
    assert Path("cut/stages/ewc-1-clicked/last.ckpt").stat().st_mtime_ns == first


@pytest.mark.slow
def test_changes_are_refused_with_what_differs_and_nothing_is_touched(cli):
    cli("train", *BASE, "trainer.max_epochs=1", "hydra.run.dir=cut")
    before = record()
    for word, message in {
        "seed=1": "seed was 0, not 1",
        "model=mmoe": "model was 'ple', not 'mmoe'.",
        "model.dropout=0": "model.dropout was 0.1, not 0.0",
        "data.split.seed=3": "data.split.seed was 0, not 3",
        "trainer.gradient_clip_val=1": "trainer.gradient_clip_val was None, not 1",
        "sed=1": "Did you mean 'seed'",
    }.items():
        status, _, error = cli("train", "resume=cut", word)
        assert status == 2 and message in error, error
    for frame, message in (
        (shop(400).assign(income=lambda rows: rows.income + (rows.id == 7)), "the cells of 'income' differ"),
        (shop(401), "it had 400 rows, and has 401"),
    ):
        frame.to_csv("shop.csv", index=False)
        assert message in cli("train", "resume=cut", "trainer.max_epochs=2")[2]
    assert record() == before
    assert "no run in nowhere" in cli("train", "resume=nowhere")[2]
    with locked(Path("cut")):
        assert "still going" in cli("train", "resume=cut")[2]


@pytest.mark.slow
def test_resuming_imports_nothing_that_the_folder_names(cli):
    signalled([*BASE, "hydra.run.dir=cut"], signal.SIGTERM, step=2)
    assert f"resume={Path('cut').absolute()}" in cli("train", *BASE, "hydra.run.dir=cut")[2]
    Path("named.py").write_text("open('imported', 'w')")
    stored = record()
    stored["settings"]["plugins"] = ["named"]
    Path("cut/run.json").write_text(json.dumps(stored))
    path = Path("cut/stages/joint/last.ckpt")
    torch.save(torch.load(path, weights_only=True) | {"hyper_parameters": {"_instantiator": "named.run"}}, path)
    assert cli("train", "resume=cut")[0] == 0 and not Path("imported").exists()


@pytest.mark.slow
def test_a_damaged_checkpoint_is_named(cli):
    signalled([*BASE, "hydra.run.dir=cut"], signal.SIGTERM, step=2)
    Path("cut/stages/joint/last.ckpt").write_bytes(b"half")
    status, _, error = cli("train", "resume=cut")
    assert status == 2 and "last.ckpt is missing, cut short or damaged" in error


@pytest.mark.slow
def test_from_python_with_a_frame():
    whole = quick_fit(shop(), ["clicked"], epochs=3)
    quick_fit(shop(), ["clicked"], epochs=1, run_dir="cut")
    resumed = polytask.fit(shop(), resume="cut", trainer={"max_epochs": 3}, verbose=False)
    assert resumed.metrics["test"] == whole.metrics["test"]


@pytest.mark.parametrize("step", [7, 9], ids=["within an epoch", "in its last step"])
def test_a_nan_stops_the_run_and_the_last_good_checkpoint_stays(cli, monkeypatch, step):
    from polytask import MultiTaskModule

    def spoil(module, *_):
        if module.global_step == step + 1:
            module.network.heads.towers.layers[0].weight.data[1] = torch.nan

    monkeypatch.setattr(MultiTaskModule, "on_train_batch_end", spoil)
    status, _, error = cli("train", *BASE, "hydra.run.dir=cut")
    assert status == 2 and "'spend'" in error and "NaN" in error
    saved = torch.load("cut/stages/joint/last.ckpt", weights_only=True)
    assert saved["global_step"] == 5 and all(each.isfinite().all() for each in saved["state_dict"].values())
