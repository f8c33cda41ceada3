import json
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest
import yaml
from killing import signalled
from support import ROOT, shop

BASE = ["-m", "data=table", "data.path=shop.csv", "data.targets=[clicked,spend]", "trainer.max_epochs=2"]
BASE += ["logger=csv", "trainer.accelerator=cpu", "hydra.sweep.dir=sweep"]


@pytest.fixture(autouse=True)
def table(isolated):
    shop(300).to_csv("shop.csv", index=False)


def written():
    return {path.parts[1]: path.stat().st_mtime_ns for path in Path("sweep").glob("*/model/model.json")}


@pytest.mark.slow
def test_a_failed_job_loses_no_other_and_the_table_has_the_best_first(cli):
    status, output, error = cli("train", *BASE, "model=esmm,mmoe,ple")
    assert status == 2 and "1 of 3 jobs failed" in error and "needs a funnel" in error and "Traceback" not in error
    results = pd.read_csv("sweep/sweep.csv")
    assert list(results.status) == ["finished", "finished", "failed"] and results.val_score[0] > results.val_score[1]
    for row in results[:2].itertuples():
        assert json.loads(Path(f"sweep/{row.run}/run.json").read_text())["settings"]["model"]["name"] == row.model
        assert json.loads(Path(f"sweep/{row.run}/metrics.json").read_text())["summary"]["val"][
            "score"
        ] == pytest.approx(row.val_score)
    assert f"Best on validation rows: sweep/{results.run[0]}" in output


@pytest.mark.slow
def test_a_restart_skips_what_finished_resumes_what_was_cut_and_adds_what_is_new(cli):
    status, output = signalled([*BASE, "seed=1,2"], signal.SIGTERM, step=24)
    assert status == 128 + signal.SIGTERM and "hydra.sweep.dir=sweep" in output
    before = written()
    status, output, _ = cli("train", *BASE, "seed=0,1,2")
    assert status == 0 and list(before) == ["0"] and written()["0"] == before["0"] and output.count(": epoch 1") == 1
    results = pd.read_csv("sweep/sweep.csv", dtype=str).set_index("seed")
    assert (results.run["1"], results.run["2"], results.run["0"][:2]) == ("0", "1", "0_")


@pytest.mark.slow
def test_a_sweep_that_a_released_version_began_finds_its_jobs(cli):
    """Its job with seed=2 is in the folder 1."""
    shutil.copytree(ROOT / "tests/stored/2-sweep", "sweep")
    before = written()
    words = ["-m", "data=synthetic", "data.rows=120", "model=ridge", "model.lam=1", "logger=csv", "seed=3,2"]
    for finished in (1, 2):
        status, output, error = cli("train", *words, "hydra.sweep.dir=sweep")
        assert status == 0 and output.count("This run has finished") == finished, error
        results = pd.read_csv("sweep/sweep.csv", dtype=str)
        assert sorted(zip(results.run, results.seed, strict=True)) == [("0", "3"), ("1", "2")]
    assert written()["1"] == before["1"]


@pytest.mark.slow
def test_other_defaults_keep_a_job_with_a_target_and_a_path_in_its_own_folder(cli):
    words = [*BASE, "optimizer._target_=torch.optim.RMSprop", "data.cache_dir=${hydra:runtime.output_dir}/cache"]
    assert cli("train", *words)[0] == 0
    (record,) = Path("sweep/.jobs").iterdir()
    record.with_name("other_key.json").write_text(json.dumps(json.loads(record.read_text()) | {"defaults": "other"}))
    record.unlink()
    assert "This run has finished" in cli("train", *words)[1] and list(Path("sweep/.jobs").iterdir()) == [record]


@pytest.mark.slow
def test_settings_that_may_change_on_resuming_still_tell_swept_jobs_apart(cli):
    assert cli("train", *BASE, "trainer.max_epochs=1,2")[0] == 0
    assert sorted(pd.read_csv("sweep/sweep.csv").epochs) == [1, 2]


@pytest.mark.slow
def test_in_parallel_with_a_plugin(cli):
    Path("halved.py").write_text(
        "from polytask.objectives import WEIGHTINGS, Weighting\n@WEIGHTINGS.register('halved')\n"
        "class Halved(Weighting):\n    def forward(self, losses):\n        return losses.values / 2\n"
    )
    words = ["plugins=[halved]", "weighting=halved,fixed", "hydra/launcher=parallel", "hydra.launcher.n_jobs=2"]
    status, output, error = cli("train", *BASE, *words)
    assert status == 0, error
    assert len(written()) == 2 and "epoch" not in output and "epoch 2" in Path("sweep/0/train.log").read_text()


@pytest.mark.parametrize("model", ["ple", "mmoe"])
@pytest.mark.slow
def test_a_search_reports_its_best_trial_and_restarts(cli, model):
    words = [*BASE, f"search={model}", "hydra.sweeper.n_trials=2"]
    status, output, error = cli("train", *words)
    assert status == 0 and "Best on validation rows" in output
    assert all(line.startswith("warning: On the") for line in error.splitlines())  # two epochs may learn nothing
    results, before = pd.read_csv("sweep/sweep.csv"), written()
    assert results["optimizer.lr"].nunique() == 2
    best = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())["best_value"]
    assert best == pytest.approx(results.val_score[0])
    assert cli("train", *words)[0] == 0 and written() == before and len(before) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*BASE[1:], "hydra/launcher=slurm"], "Add -m"),
        ([*BASE[1:], "search=ple"], "Add -m"),
        ([*BASE, "hydra/sweeper=optuna"], "nothing to search"),
        ([*BASE, "search=ple", "hydra.sweeper.direction=minimize"], "hydra.sweeper.direction"),
        ([*BASE, "search=ple", "optimizer.lr=tag(log,interval(0,1))"], "Cannot search optimizer.lr"),
        ([*BASE, "seed=0,1", "model.level=2"], "Did you mean 'levels'"),
        ([*BASE, "hydra/launcher=slurn"], "Did you mean 'slurm'"),
    ],
)
def test_refused_before_anything_is_written(cli, words, message):
    status, _, error = cli("train", *words)
    assert status == 2 and message in error and [path.name for path in Path().iterdir()] == ["shop.csv"]
