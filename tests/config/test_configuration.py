"""What works in any Hydra application works here, and nothing that a stored file names is imported."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from support import ROOT, quick_fit, shop

import polytask
from polytask.config.app import ConfigLocation
from polytask.config.composing import as_overrides, composed, settings_of, typed
from polytask.pretrained.settings import Backbones
from polytask.run.resume import resume_command, resumed_settings

TABLE = ["data=table", "data.path=shop.csv", "data.targets=[clicked,spend]", "logger=csv", "trainer.max_epochs=1"]
RMSPROP = {"_target_": "torch.optim.RMSprop", "lr": 0.01}
STOPPER = "lightning.pytorch.callbacks.EarlyStopping"
FILES = {
    "experiment/mine": "# @package _global_\ndefaults:\n  - /site: home\n  - override /model: wide\nseed: ${site.seed}",
    "experiment/inline": "# @package _global_\ndefaults:\n  - override /optimizer: sgd\noptimizer: " + str(RMSPROP),
    "experiment/broken": "# @package _global_\ndefaults:\n  - override /model: nowhere",
    "experiment/garbled": "seed: [",
    "experiment/swept": "# @package _global_\nhydra: {mode: MULTIRUN, sweeper: {params: {seed: '3,4'}}}",
    "model/wide": "defaults: [mmoe, _self_]\nexperts: 7",
    "optimizer/rms": str(RMSPROP),
    "callbacks/stop": f"stop: {{_target_: {STOPPER}, monitor: val/score}}",
    "experiment/asks": "# @package _global_\ndefaults:\n  - /site: ???\nseed: ${site.seed}",
    "site/home": "seed: 11",
    "site/work": "seed: 12",
    "primary": "defaults: [config, _self_]\nseed: 21",
}


@pytest.fixture(autouse=True)
def files(isolated):
    shop(200).to_csv("shop.csv", index=False)
    for name, text in FILES.items():
        Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mine", f"{name}.yaml").write_text(text + "\n")


def settings(*words, config_dir="mine"):
    location = ConfigLocation.of(config_dir)
    return settings_of(composed(as_overrides(typed(words), location), location))


def stored(folder):
    return json.loads(Path(folder, "run.json").read_text())["settings"]


def run_that_holds(**changes):
    """The run.json of a released run, with other settings."""
    record = json.loads((ROOT / "tests/stored/1-run/run.json").read_text())
    record["settings"] |= changes
    Path("run").mkdir(exist_ok=True)
    Path("run/run.json").write_text(json.dumps(record))


def resumed(*words):
    return resumed_settings(Path("run"), typed(words), ConfigLocation.of("mine"))


def repeated(*words):
    return settings("config=run/run.json", *words)


def test_an_experiment_brings_its_own_options_and_groups():
    found = settings("experiment=mine")
    assert (found.model["name"], found.model["experts"], found.seed) == ("mmoe", 7, 11)
    assert settings("+experiment=mine", "site=work", "model=ple").seed == 12
    assert settings("site=work", "seed=${site.seed}").seed == settings("+site=work", "seed=${site.seed}").seed == 12
    assert settings("experiment=asks", "site=work").seed == 12
    assert settings("hydra.searchpath=[file://mine]", "experiment=mine", config_dir=None) == found


def test_deleting_adding_and_interpolating():
    found = settings("callbacks=[stop,lr_monitor]", "~callbacks.stop", "+width=5", "++model.hidden=[${width},3]")
    assert (list(found.callbacks), found.model["hidden"]) == (["lr_monitor"], [5, 3])
    assert settings("callbacks=stop", "~callbacks").callbacks == settings("callbacks=null").callbacks == {}
    assert settings("model=wide", "~model.experts").model["experts"] == settings("model=mmoe").model["experts"]
    found = settings("hydra.run.dir=out", "+hydra.job.env_set.A=b", "data.cache_dir=${hydra:runtime.output_dir}/c")
    assert found.data["cache_dir"] == str(Path("out/c").absolute())


@pytest.mark.parametrize(
    "words",
    [
        ["optimizer._target_=torch.optim.RMSprop", "optimizer.lr=0.01"],
        ["optimizer=sgd", "+optimizer={_target_: torch.optim.RMSprop, lr: 0.01}"],
        ["optimizer=rms"],
        ["experiment=inline"],
        ["config=my.yaml"],
    ],
    ids=" ".join,
)
def test_a_target_has_none_of_the_default_options_keys(words):
    Path("my.yaml").write_text(yaml.safe_dump({"optimizer": RMSPROP}))
    assert settings(*words).optimizer == RMSPROP


def test_a_config_file_has_a_defaults_list_and_yields_to_the_command_line():
    logger = {"_target_": "lightning.pytorch.loggers.CSVLogger", "save_dir": "logs", "name": "sgd"}
    content = {"defaults": [{"override /model": "wide"}, "_self_"], "optimizer": RMSPROP, "logger": logger}
    Path("my.yaml").write_text(yaml.safe_dump(content))
    found = settings("config=my.yaml", "optimizer=adam")
    assert (found.model["experts"], found.logger, found.optimizer) == (7, logger, settings("optimizer=adam").optimizer)


def test_cfg_and_info_see_the_users_folder(cli):
    status, printed, _ = cli("train", "--config-dir", "mine", "--cfg", "job", "experiment=inline", "-p", "optimizer")
    assert status == 0 and yaml.safe_load(printed) == RMSPROP
    printed = cli("train", "-cd", "mine", "-cn", "primary", "--cfg=job", "--resolve", "patience=${seed}")[1]
    assert yaml.safe_load(printed)["patience"] == 21
    assert "model/wide" in cli("train", "--config-dir=mine", "--info", "defaults", "experiment=mine")[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--config-dir nowhere", "There is no config folder nowhere"),
        ("experiment=mine", "Unknown experiment 'mine'.*add --config-dir DIR"),
        ("-cd mine experiment=mien", "Did you mean 'mine'"),
        ("-cd mine experiment=broken", "Could not find 'model/nowhere'"),
        ("-cd mine experiment=garbled", "Cannot read a config file.*garbled.yaml"),
        ("~model.nothing", "'model.nothing' does not exist"),
        ("~optimizer", "optimizer is needed"),
        ("~trainer.max_epochs", "trainer.max_epochs is needed"),
        ("+unused=1", "Unknown key 'unused'"),
        ("config=nowhere/run.json", "There is no run in nowhere"),
        ("--frobnicate", "Unknown option --frobnicate"),
    ],
)
def test_a_mistake_gets_one_line(cli, words, message):
    status, _, error = cli("train", *words.split())
    assert status == 2 and error.count("\n") == 1 and re.search(message, error), error


@pytest.mark.slow
def test_a_sweep_over_own_experiments_whose_jobs_know_their_folders(cli):
    saver = "{_target_: lightning.pytorch.callbacks.ModelCheckpoint, dirpath: '${hydra:runtime.output_dir}/kept'}"
    words = ["-m", "-cd", "mine", *TABLE, "experiment=mine,inline", f"callbacks.save={saver}", "hydra.sweep.dir=sweep"]
    assert cli("train", *words)[0] == 0
    assert stored("sweep/0")["model"]["experts"] == 7 and stored("sweep/1")["optimizer"] == RMSPROP
    assert [len(list(Path("sweep", job).glob("kept/*.ckpt"))) for job in "01"] == [1, 1]
    assert cli("train", *words)[1].count("This run has finished") == 2


@pytest.mark.slow
def test_an_experiment_can_ask_for_a_sweep(cli):
    assert cli("train", "-cd", "mine", *TABLE, "model=ridge", "experiment=swept", "hydra.sweep.dir=sweep")[0] == 0
    assert [stored(f"sweep/{job}")["seed"] for job in range(2)] == [3, 4]


@pytest.mark.slow
def test_a_comparison_takes_own_options_and_resumes_only_with_its_targets(cli, monkeypatch):
    monkeypatch.setattr("polytask.comparison.models.TREES", "not_installed")
    words = ["-cd", "mine", *TABLE, "models=[wide,ridge]", "seeds=1", "optimizer=rms", "hydra.run.dir=both"]
    assert cli("compare", *words)[0] == 0
    assert json.loads(Path("both/compare.json").read_text())["models"]["wide"]["baseline"] == "single_task"
    assert stored("both/runs/wide-seed0")["model"]["experts"] == 7
    assert stored("both/runs/single_task-seed0")["optimizer"] == RMSPROP
    assert stored("both/runs/ridge-seed0")["optimizer"]["name"] == "adamw"
    status, _, error = cli("compare", "resume=both")
    assert status == 2 and "add optimizer._target_=torch.optim.RMSprop or" in error
    assert cli("compare", "resume=both", "optimizer._target_=torch.optim.RMSprop")[0] == 0


def test_fit_takes_a_config_dir_and_targets_and_repeats_a_run():
    first = quick_fit("shop.csv", ["clicked"], 1, config_dir="mine", experiment="mine", optimizer=RMSPROP, run_dir="a")
    found = stored("a")
    assert (found["seed"], found["optimizer"], found["logger"]) == (11, RMSPROP, {"name": "csv"})
    with pytest.raises(polytask.PolytaskError, match="names code to import"):
        polytask.fit(config="a/run.json")
    again = polytask.fit(config="a/run.json", optimizer={"_target_": RMSPROP["_target_"]}, verbose=False)
    assert again.metrics["test"] == first.metrics["test"]


@pytest.mark.slow
def test_a_run_of_format_1_is_repeated(cli):
    shutil.copy(ROOT / "tests/stored/1-run/shop.csv", ".")
    run_that_holds()
    assert cli("train", "config=run/run.json", "hydra.run.dir=a")[0] == 0
    assert stored("a")["model"] == stored("run")["model"] | {"activation": "relu", "members": 1, "routing": False}
    later = {"smooth": False, "frequencies": None, **Backbones().model_dump(mode="json")}
    assert stored("a")["encoder"] == stored("run")["encoder"] | later
    assert len(pd.read_csv("a/stages/joint/history.csv")) == 2
    assert settings("config=a").model_dump(mode="json") == stored("a")
    changed = repeated("model=mmoe", "seed=4")
    assert (changed.model, changed.seed, changed.tune_thresholds) == (settings("model=mmoe").model, 4, True)


def entry(**arguments):
    return {"callbacks": {"stop": {"_target_": STOPPER, **arguments}}}


@pytest.mark.parametrize("use", [resumed, repeated])
@pytest.mark.parametrize(
    ("changes", "unnamed"),
    [
        ({"logger": {"_target_": "named.Logger"}}, "logger._target_=named.Logger"),
        ({"callbacks": {"stop": {"_target_": "named.Stop"}}}, "callbacks.stop._target_=named.Stop"),
        (entry(monitor={"_target_": "named.run"}), "callbacks.stop.monitor._target_=named.run"),
        (entry(_args_=[{"_target_": "named.run"}]), "callbacks.stop._args_="),
        (entry(monitor="${oc.create:{_target_: named.run}}"), "callbacks.stop.monitor="),
        (entry(**{"monitor._target_": "named.run"}), "callbacks.stop.monitor._target_=named.run"),
    ],
)
def test_every_stored_target_must_be_named_again(use, changes, unnamed):
    run_that_holds(**changes)
    with pytest.raises(polytask.PolytaskError, match=f"names code to import.*{re.escape(unnamed)}"):
        use(f"callbacks.stop._target_={STOPPER}")


@pytest.mark.parametrize("use", [resumed, repeated])
def test_a_named_target_keeps_its_stored_arguments_but_one_within_it_does_not(use):
    inner = {"_target_": "hydra.utils.get_class", "path": "named.Class"}
    run_that_holds(optimizer=RMSPROP, **entry(monitor="val/score", patience=9, kind=inner))
    words = ["optimizer=rms", "callbacks=stop", "callbacks.stop.kind._target_=hydra.utils.get_class"]
    with pytest.raises(polytask.PolytaskError, match="add callbacks.stop.kind.path=named.Class or"):
        use(*words)
    found = use(*words, "callbacks.stop.kind.path=named.Class")
    assert (found.optimizer, found.callbacks) == (RMSPROP, stored("run")["callbacks"])
    assert resumed(*shlex.split(resume_command(Path("run"), found))[3:]).callbacks == found.callbacks


@pytest.mark.parametrize("use", [resumed, repeated])
def test_stored_text_is_never_interpolated_and_stored_plugins_are_not_imported(use, monkeypatch):
    monkeypatch.setenv("SECRET", "leaked")
    Path("named.py").write_text("open('imported', 'w')")
    data = json.loads((ROOT / "tests/stored/1-run/run.json").read_text())["settings"]["data"]
    text = {"sheet": "${oc.env:SECRET}", "missing": {"my column": ["${oc.env:SECRET}"]}, "group": 'json:{"a": 1}'}
    run_that_holds(plugins=["named"], data=data | text | {"path": ["shop.xlsx"]}, logger={"_target_": "named.Logger"})
    found = use("logger=csv")
    assert {key: found.data[key] for key in text} == text and found.logger == {"name": "csv"}
    assert found.plugins == () and not Path("imported").exists()
    run_that_holds(plugins=["named"], weighting={"name": "from_a_plugin"})
    with pytest.raises(polytask.PolytaskError, match=r"The run had plugins=\[named\]: repeat that"):
        use()


@pytest.mark.slow
def test_the_example_of_an_own_experiment(cli):
    example = ROOT / "examples/own_experiment"
    shutil.copytree(example / "conf", "conf")
    for line in re.findall(r"^polytask (.*)", (example / "README.md").read_text(), re.MULTILINE):
        words = shlex.split(line, comments=True)
        short = [] if "resume=runs/mine" in words else ["trainer.max_epochs=1"]
        assert cli(*words, *short)[::2] == (0, ""), line
    first, again = stored("runs/mine"), stored("runs/again")
    assert (first["model"]["hidden"], first["optimizer"]) == ([16], {"_target_": "torch.optim.RMSprop", "lr": 0.003})
    assert len(pd.read_csv("runs/mine/stages/joint/history.csv")) > 1
    assert again == first | {"seed": 1, "trainer": again["trainer"]}
    assert sorted(pd.read_csv(next(Path("multirun").glob("*/sweep.csv"))).width) == [8, 32]
