import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import shop

from polytask.config.composing import as_overrides, composed, settings_of, typed

TABLE = [
    "train",
    "data=table",
    "data.path=shop.csv",
    "data.targets=[clicked,spend]",
    "logger=csv",
    "trainer.max_epochs=1",
]


@pytest.fixture(autouse=True)
def table(isolated):
    shop().to_csv("shop.csv", index=False)


def read(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model=pel", "Unknown model 'pel'. Did you mean 'ple'?"),
        ("weighting=uncertanty", "Did you mean 'uncertainty'?"),
        ("data=cencus", "Did you mean 'census'?"),
        ("modle=ple", "Unknown key 'modle'. Did you mean 'model'?"),
        ("model.levls=2", "Unknown key 'model.levls'. Did you mean 'levels'?"),
        ("model.expert=mpl", "Unknown expert 'mpl'. Did you mean 'mlp'?"),
        ("trainer.max_epoch=2", "Did you mean 'max_epochs'?"),
        ("data.split.sed=2", "Unknown key 'data.split.sed'. Did you mean 'seed'?"),
        ("data.split.by=tiem", "Did you mean 'time'?"),
        ("data.csv.dlim=;", "Did you mean 'delim'?"),
        ("weighting.eta={clickd: 2}", "Unknown task 'clickd' in weighting.eta. Did you mean 'clicked'?"),
        ("monitor=spnd.r2", "Did you mean 'spend.r2'?"),
        ("data.targets=[clikced]", "no column 'clikced' (the label of task 'clikced'). Did you mean 'clicked'?"),
        ("data.path=shpo.csv", "Did you mean 'shop.csv'?"),
        ("model.levels=0", "model.levels=0 is not valid"),
        ("optimizer.lr=fast", "optimizer.lr='fast' is not valid"),
        ("trainer.max_epochs=many", "whole number"),
        ("trainer.precision=12", "Lightning refuses"),
        ("trainer.precision=64", "weights stay in float32"),
        ("trainer.precision=bf16-true", "Use 32-true, bf16-mixed"),
        ("seed=0,1", "Add -m"),
        ("--model.levls=2", "Unknown key 'model.levls'. Did you mean 'levels'?"),
        ("ple", "settings look like model=ple"),
        ("config=none.yaml", "Cannot read config=none.yaml"),
        ("plugins=[nowhere]", "Cannot import the plugin 'nowhere'"),
        ("hydra.run.dir=shop.csv", "shop.csv is a file. Choose another folder with hydra.run.dir="),
    ],
)
def test_a_mistake_gets_one_line_with_the_fix(cli, word, message):
    status, _, error = cli(*TABLE, word)
    assert status == 2 and error.count("\n") == 1 and message in error


def test_a_setting_may_be_written_as_an_option_beside_hydras_own(cli):
    words = ["--model=mmoe", "--model.experts=7", "--patience=None", "--data.drop=['a b', 'c']", "--refit=True"]
    status, printed, _ = cli(*TABLE, *words, "--cfg=job")
    config = yaml.safe_load(printed)
    assert status == 0 and (config["model"]["name"], config["model"]["experts"]) == ("mmoe", 7)
    assert (config["patience"], config["data"]["drop"], config["refit"]) == (None, ["a b", "c"], True)


def test_hydras_help_lists_its_options(cli):
    status, printed, _ = cli("train", "--hydra-help")
    assert status == 0 and "--config-dir,-cd : Adds a folder" in printed and "hydra/launcher" in printed


def test_a_misspelt_key_leaves_no_folder(cli):
    cli(*TABLE, "model.levls=2")
    assert not Path("outputs").exists()


def test_the_run_folder(cli):
    status, printed, error = cli(*TABLE, "hydra.run.dir=my run")
    assert (status, error) == (0, "") and printed.endswith("Run folder: my run\n") and "positive class 'yes'" in printed
    files = {str(path.relative_to("my run")) for path in Path("my run").rglob("*") if path.is_file()}
    assert files >= {
        *("run.json", "metrics.json", "model/model.json", "model/weights.safetensors", ".hydra/config.yaml"),
        *("predictions/val.parquet", "predictions/test.parquet", "stages/joint/history.csv", "stages/joint/last.ckpt"),
    }
    run, metrics = read("my run/run.json"), read("my run/metrics.json")
    assert (run["format"], run["status"], len(run["fingerprint"])) == (3, "finished", 4)
    assert metrics["summary"]["val"]["score"] == (metrics["val"]["clicked"]["auc"] + metrics["val"]["spend"]["r2"]) / 2
    assert metrics["train"]["epochs"] == 1 and metrics["test"]["clicked"]["rows"] == 90


def test_a_finished_run_is_never_overwritten_and_a_failed_start_is(cli):
    assert cli(*TABLE, "hydra.run.dir=run", "data.drop=nothing")[0] == 2
    assert cli(*TABLE, "hydra.run.dir=run")[0] == 0
    before = Path("run/.hydra/config.yaml").read_text()
    status, _, error = cli(*TABLE, "hydra.run.dir=run", "seed=1")
    assert status == 2 and "never overwritten" in error and Path("run/.hydra/config.yaml").read_text() == before


@pytest.mark.slow
def test_a_sweep_runs_each_combination(cli):
    assert cli(*TABLE, "-m", "model=ridge,shared_bottom", "seed=0,1", "hydra.sweep.dir=sweep")[0] == 0
    settings = [read(f"sweep/{job}/run.json")["settings"] for job in range(4)]
    assert {(s["model"]["name"], s["seed"]) for s in settings} == {
        (m, s) for m in ("ridge", "shared_bottom") for s in (0, 1)
    }


def test_names_with_spaces_quotes_dots_and_chinese(cli):
    names = {"clicked": "点击", "spend": 'net "spend" 1.0', "city": "owner's city", "id": "größe [cm]"}
    shop().rename(columns=names).to_csv("数据 (1).csv", index=False)
    words = ["data.path=数据 (1).csv", 'data.targets=[点击,net "spend" 1.0]', "data.drop=[owner's city,größe [cm]]"]
    assert cli(*TABLE, *words, "weighting.eta={点击: 2}", "hydra.run.dir=结果")[0] == 0
    assert list(read("结果/metrics.json")["test"]) == ["点击", 'net "spend" 1.0']
    assert read("结果/run.json")["settings"]["weighting"]["eta"] == {"点击": 2}


def settings(*words):
    return settings_of(composed(as_overrides(typed(words))))


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("spend > 100", "spend > 100"),
        ("city in ('a, b', 'c]')", "city in ('a, b', 'c]')"),
        ('"net spend" > 1', '"net spend" > 1'),
        ("'a, b'", "a, b"),
        ('"it\'s"', "it's"),
        ("$x_1$", "$x_1$"),
        ("C:\\data\\x", "C:\\data\\x"),
    ],
)
def test_values_arrive_as_typed(text, label):
    assert settings("data=table", f"data.tasks=[{{name: a, label: {text}}}]").data["tasks"][0]["label"] == label


def test_a_config_file_goes_under_the_command_line():
    content = {"seed": 3, "model": {"name": "mmoe", "experts": 7}, "data": {"path": "shop.csv", "targets": ["点击"]}}
    Path("my.yaml").write_text(yaml.safe_dump(content))
    merged = settings("seed=5", "config=my.yaml", "data.decimal=,")
    assert (merged.seed, merged.model["experts"], merged.data["targets"], merged.data["decimal"]) == (
        5,
        7,
        ["点击"],
        ",",
    )
    assert settings("config=my.yaml", "model=ple").model["name"] == "ple"


@pytest.mark.parametrize(
    ("command", "shown"),
    [([], "polytask predict"), (["train"], "patience: null"), (["compare"], "seeds="), (["predict"], "--keep")],
)
def test_help_does_not_import_torch(command, shown):
    code = "import sys; sys.modules['torch'] = None; from polytask.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *command, "--help"], capture_output=True, text=True, check=True)
    assert shown in done.stdout
