"""What Optuna is asked and told. A formula stands in for training; test_sweeps.py has a search that trains."""

import math
import signal
from pathlib import Path

import optuna
import pytest
import yaml
from support import quick_fit, shop

from polytask import PolytaskError
from polytask.core.interrupts import Interrupted
from polytask.launch import batch, jobs

BASE = ["train", "-m", "data=synthetic", "logger=csv"]
STORAGE = "sqlite:///study.db"


class Trainings:
    """Keeps the rate of each folder. The best one is 0.005."""

    def __init__(self):
        self.rates, self.settings, self.fault = {}, [], lambda folder: None

    def __call__(self, planned, path, *_):
        self.fault(path.name)
        self.settings.append(planned.settings)
        rate = self.rates[f"{path.parent.name}/{path.name}"] = planned.settings.optimizer["lr"]
        return -abs(math.log(rate / 0.005))

    def of(self, sweep):
        return [rate for folder, rate in self.rates.items() if folder.startswith(sweep)]


@pytest.fixture
def trainings(monkeypatch):
    found = Trainings()
    for module in (jobs, batch):  # the second would keep the stand-in if it were first imported during a test
        monkeypatch.setattr(module, "run_or_resume", found)
    return found


@pytest.mark.parametrize("storage", [STORAGE, "null"])
@pytest.mark.slow
def test_a_search_that_is_cut_goes_on_as_if_it_had_not_been(cli, trainings, storage):
    def stop(folder):
        if folder == "2":
            raise Interrupted(signal.SIGTERM)

    words = [*BASE, "search=ple", "hydra.sweeper.n_trials=5", "hydra.sweeper.sampler.n_startup_trials=3"]
    assert cli(*words, "hydra.sweep.dir=whole")[0] == 0
    words += ["hydra.sweep.dir=cut", f"hydra.sweeper.storage={storage}", "hydra.sweeper.study_name=mine"]
    trainings.fault = stop
    assert cli(*words)[0] == 128 + signal.SIGTERM
    trainings.fault = lambda folder: None
    assert cli(*words)[0] == cli(*words)[0] == 0
    assert trainings.of("cut") == trainings.of("whole") and len(set(trainings.of("cut"))) == 5

    best = yaml.safe_load(Path("cut/optimization_results.yaml").read_text())["best_params"]
    assert best["optimizer.lr"] == min(trainings.of("cut"), key=lambda rate: abs(math.log(rate / 0.005)))
    if storage == STORAGE:
        study = optuna.load_study(study_name="mine", storage=STORAGE)
        assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 5 and study.best_params == best


def test_the_command_line_replaces_a_range_or_fixes_it(cli, trainings):
    changes = ["optimizer.lr=interval(0.1,0.2)", "model.hidden=24", "hydra/sweeper/sampler=random"]
    assert cli(*BASE, "search=mmoe", "hydra.sweeper.n_trials=3", *changes, "hydra.sweep.dir=s")[0] == 0
    assert all(0.1 <= rate <= 0.2 for rate in trainings.of("s")) and len(trainings.rates) == 3
    assert {str(settings.model["hidden"]) for settings in trainings.settings} <= {"24", "[24]"}
    assert "model.hidden" not in Path("s/optimization_results.yaml").read_text()


def test_a_search_tells_hydras_callbacks(cli, trainings):
    callback = "hydra.experimental.callbacks.PickleJobInfoCallback"
    words = ["search=ple", "hydra.sweeper.n_trials=1", f"+hydra.callbacks.save._target_={callback}"]
    assert cli(*BASE, *words, "hydra.sweep.dir=s")[0] == 0
    assert {path.name for path in Path("s/0/.hydra").glob("*.pickle")} == {"config.pickle", "job_return.pickle"}


def test_few_choices_are_tried_once_each_and_a_failure_is_the_worst(cli, trainings):
    def fail(folder):
        if folder == "0":
            raise PolytaskError("No memory.")

    trainings.fault = fail
    words = ["hydra/sweeper=optuna", "optimizer.lr=0.001,0.01,0.1", "hydra.sweeper.n_jobs=2", "hydra.sweep.dir=s"]
    status, _, error = cli(*BASE, *words)
    assert status == 2 and "1 of 3 jobs failed" in error and len(trainings.settings) == 2
    assert yaml.safe_load(Path("s/optimization_results.yaml").read_text())["best_value"] > -math.inf


@pytest.mark.parametrize("storage", ["study.db", "sqlite:///no/such/folder.db"])
def test_a_bad_storage_gets_one_message(cli, storage):
    status, _, error = cli(*BASE, "search=ple", f"hydra.sweeper.storage={storage}")
    assert status == 2 and "Check hydra.sweeper.storage" in error and error.count("\n") == 1


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"search": "ple"}, "train -m"),
        ({"hydra/sweeper": "optuna"}, "train -m"),
        ({"hydra/launcher": "parallel"}, "folds"),
    ],
)
def test_fit_refuses_what_only_a_sweep_would_read(settings, fix):
    with pytest.raises(PolytaskError, match=fix):
        quick_fit(shop(50), "spend", **settings)
