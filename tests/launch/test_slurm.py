"""Against a real SLURM: `scripts/with_slurm.sh make test`. No test submits to a cluster that it merely finds."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, quick_fit, shop

from polytask.launch import cluster

WORDS = ["-m", "hydra/launcher=slurm", "trainer=ddp", "hydra.sweep.dir=sweep", "logger=csv"]
WORDS += ["data=table", "data.path=shop.csv", "data.targets=[clicked,spend]"]
pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.slow]
private_slurm = pytest.mark.skipif("POLYTASK_TEST_SLURM" not in os.environ, reason="needs scripts/with_slurm.sh")


@pytest.fixture(autouse=True)
def table(isolated):
    shop().to_csv("shop.csv", index=False)


@private_slurm
def test_two_jobs_of_two_ranks_give_two_results(cli):
    status, _, error = cli("train", *WORDS, "model=mmoe,cgc", "trainer.max_epochs=2")
    assert status == 0, error
    results = pd.read_csv("sweep/sweep.csv")
    assert sorted(results.model) == ["cgc", "mmoe"] and results.val_score.nunique() == 2
    for row in results.itertuples():
        assert json.loads(Path(f"sweep/{row.run}/model/model.json").read_text())["module"]["model"]["name"] == row.model
        assert Path(f"sweep/{row.run}/train.log").read_text().count("Training on 2 ranks") == 1


@private_slurm
def test_folds_are_jobs_of_their_own_and_get_a_frame():
    model = quick_fit(shop(), ["clicked", "spend"], folds=2, run_dir="run", **{"hydra/launcher": "slurm"})
    assert len(list(Path("run/folds/.submitit").glob("*/*_0_log.out"))) == 2
    in_turn = quick_fit(shop(), ["clicked", "spend"], folds=2)
    assert model.metrics["cv"]["spend"]["r2"] == pytest.approx(in_turn.metrics["cv"]["spend"]["r2"], abs=1e-4)


@private_slurm
def test_the_members_of_a_blend_are_jobs_of_their_own():
    model = {"name": "auto", "portfolio": ["ridge"]}
    blend = quick_fit(shop(), "spend", model=model, folds=2, run_dir="run", **{"hydra/launcher": "slurm"})
    assert len(list(Path("run/folds/.submitit").glob("*/*_0_log.out"))) == 3 and blend.metrics["blend"]["score"] > 0.7


@private_slurm
def test_a_signalled_job_requeues_and_resumes():
    command = [sys.executable, ROOT / "train.py", *WORDS, "trainer.max_epochs=16", "patience=99"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as submitter:
        try:
            deadline = time.monotonic() + 200
            while not Path("sweep/0/stages/joint/last.ckpt").exists():
                assert submitter.poll() is None and time.monotonic() < deadline, submitter.stdout.read()
                time.sleep(0.05)
            job = next(Path("sweep/.submitit").glob("*/*_0_log.out")).parent.name
            for name in ("TERM", "USR2"):  # as in a pre-emption
                subprocess.run(["scancel", f"--signal={name}", job], check=True)
            output = submitter.communicate(timeout=400)[0]
        finally:
            submitter.kill()
    log = Path("sweep/0/train.log").read_text()
    assert submitter.returncode == 0 and log.count("Training on 2 ranks") == 2, output + log
    assert log.count("epoch 1 ") == 1 and list(pd.read_csv("sweep/0/stages/joint/history.csv").epoch) == [*range(1, 17)]


@pytest.mark.parametrize(
    ("listed", "devices", "partition", "wanted"),
    [
        ("gpu* gpu:a100:8(S:0-1)\ncpu (null)", "auto", None, (8, 8)),
        ("gpu gpu:4\ncpu* (null)", "auto", None, (2, None)),
        ("gpu gpu:2080ti:4,shard:8\ncpu* (null)", 3, "gpu", (3, 3)),
    ],
)
def test_a_task_for_each_gpu(monkeypatch, listed, devices, partition, wanted):
    monkeypatch.setattr(cluster, "gpus_of_a_node", cluster.gpus_of_a_node.__wrapped__)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], 0, listed))
    assert tuple(each(devices, "auto", partition) for each in (cluster.tasks_per_node, cluster.gpus_per_node)) == wanted
