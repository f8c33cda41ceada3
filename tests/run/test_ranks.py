"""Two gloo ranks against one process. One torchrun serves all the comparisons, since starting ranks is the slow part."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from killing import signalled
from safetensors.torch import load_file
from support import ROOT, TORCHRUN, assert_same_saved_tensors, quick_fit, shop, wandb_records

from polytask import PolytaskError

BASE = {
    "targets": ["clicked", "spend", "tier"],
    "batch_size": 51,  # odd, so that a rank's share is padded
    "optimizer": "sgd",  # Adam would turn the rounding of a gradient that is exactly 0 in theory into whole steps
    "model.dropout": 0,  # each rank draws its own
    "trainer": {"max_epochs": 2, "accelerator": "cpu"},
}
CASES = {
    "joint": {},
    "adamw": {"optimizer": "adamw", "refit": True},
    "alternating": {"strategy": "alternating"},
    "finetune": {"strategy": "finetune"},
    "ewc": {"strategy": {"name": "ewc", "strength": 5}},
    "uncertainty": {"weighting": "uncertainty"},
    "gradnorm": {"weighting": "gradnorm"},
    "dwa": {"weighting": "dwa", "gradients": "mgda"},
    "random": {"weighting": "random", "model": "cross_stitch"},
    "pcgrad": {"gradients": "pcgrad", "trainer": {"accumulate_grad_batches": 2, "gradient_clip_val": 0.5}},
    "gradvac": {"gradients": {"name": "gradvac", "wrt": "features"}, "weighting": "stch"},
    "excess_mtl": {"gradients": {"name": "excess_mtl", "warmup": 2}, "weighting": "imtl"},
    **{name: {"gradients": name} for name in ("modo", "db_mtl", "moco")},
    "sdmgrad": {"gradients": "sdmgrad"},
    "rgw": {"gradients": "random"},
    "sparse": {"encoder": {"sparse": True}, "model": "single_task"},
    "streamed": {"streaming": True, "weighting": "geometric"},
    "ranker": {
        "join": {"path": "grades.csv", "key": "grade"},
        "sequences": {"column": "tags", "like": "grade"},
        "bias": "member",
        "combine": {"clicked": 2},
        "encoder": {"sparse": True},
        "weighting": {"name": "famo", "lr": 1e-4},  # its own Adam magnifies rounding too
    },
    "bagging": {"strategy": {"name": "bagging", "members": 2, "feature_fraction": 0.7, "combine": "weighted"}},
    "maml": {"strategy": "maml", "task_column": "city", "targets": ["clicked"], "trainer": {"max_epochs": 1}},
}
ALWAYS = ["uncertainty", "ewc", "pcgrad", "ranker"]
SCRIPT = """
import json, os, polytask
for name, settings in json.load(open("cases.json")).items():
    try:
        model = polytask.fit("shop.csv", run_dir=name, verbose=False, **settings)
        if "combine" in settings:
            model.predict("shop.csv").to_parquet(f"{name}.rank{os.environ['RANK']}.parquet")
    except polytask.PolytaskError as error:
        open(f"{name}.error", "a").write(f"{error}\\n")
"""
WORDS = ["data=table", "data.path=shop.csv", "data.targets=[clicked,spend]", "trainer=ddp", "trainer.accelerator=cpu"]
pytestmark = pytest.mark.xdist_group("ranks")


def table():
    """`spend` is so rare that it is often absent from one rank's share of a batch."""
    frame = shop(403)
    frame.loc[np.arange(403) % 12 > 0, "spend"] = np.nan
    return frame.assign(grade=frame.tags.str[0])


def write_tables(folder):
    table().to_csv(folder / "shop.csv", index=False)
    pd.DataFrame({"grade": list("abcde"), "price": [3, 1, 4, 1.5, 9]}).to_csv(folder / "grades.csv", index=False)


def settings_of(case, **trainer):
    return BASE | case | {"trainer": BASE["trainer"] | case.get("trainer", {}) | trainer}


@pytest.fixture(scope="module")
def together(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("ranks")
    write_tables(folder)
    others = {
        "broken": {"targets": ["nowhere"]},
        "bf16": {"optimizer": "adamw", "trainer": {"precision": "bf16-mixed"}},
    }
    chosen = {name: CASES[name] for name in (CASES if request.config.getoption("slow") else ALWAYS)}
    cases = {name: settings_of(case, devices=2) for name, case in (others | chosen).items()}
    (folder / "cases.json").write_text(json.dumps(cases))
    (folder / "script.py").write_text(SCRIPT)
    done = subprocess.run([*TORCHRUN, "script.py"], cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow(but=ALWAYS)
def test_two_ranks_equal_one_process(together, name):
    assert not (error := together / f"{name}.error").exists(), error.read_text()
    write_tables(Path())
    quick_fit("shop.csv", run_dir="alone", **settings_of(CASES[name]))
    runs, atol = [Path("alone"), together / name], 1e-5
    if name != "adamw":
        assert_same_saved_tensors(*runs, atol)
    predictions = [pd.read_parquet(run / "predictions/test.parquet") for run in runs]
    pd.testing.assert_frame_equal(*predictions, atol=atol, rtol=1e-5)
    for stage in runs[0].glob("stages/*"):  # equal validation figures: no padded row was scored
        curves = [
            pd.read_csv(run / "stages" / stage.name / "history.csv").filter(regex="^(val|train)/") for run in runs
        ]
        pd.testing.assert_frame_equal(*curves, atol=atol, rtol=1e-4)


def test_fit_returns_a_model_with_the_rank_score_on_every_rank(together):
    first, second = (pd.read_parquet(together / f"ranker.rank{rank}.parquet") for rank in (0, 1))
    np.testing.assert_allclose(second.rank_score, second.clicked**2, rtol=1e-6)
    pd.testing.assert_frame_equal(first, second)


IN_FLOAT64 = """
import numpy, torch
from_numpy = torch.from_numpy
torch.from_numpy = lambda array: from_numpy(array.astype("float64") if array.dtype == numpy.float32 else array)
torch.float32, torch.Tensor.float = torch.float64, torch.Tensor.double
"""


@pytest.mark.slow
def test_domain_adaptation_on_two_ranks_differs_from_one_process_only_by_rounding():
    """Its penalty magnifies rounding past 1e-5 in float32. A fault would not shrink with the precision."""
    case = {
        "strategy": {"name": "domain_adaptation", "distance": "adversarial", "epochs": 3},
        "target_path": "shop.csv",
    }
    table().to_csv("shop.csv", index=False)
    Path("script.py").write_text(IN_FLOAT64 + SCRIPT)
    for name, devices, launcher in (("alone", 1, [sys.executable]), ("together", 2, TORCHRUN)):
        Path("cases.json").write_text(json.dumps({name: settings_of(case, devices=devices)}))
        done = subprocess.run([*launcher, "script.py"], capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
    alone, together = (load_file(f"{run}/model/weights.safetensors") for run in ("alone", "together"))
    assert {each.dtype for each in alone.values() if each.is_floating_point()} == {torch.float64}
    torch.testing.assert_close(together, alone, atol=1e-12, rtol=0)


def test_a_failed_job_is_told_to_all_ranks_and_the_next_one_runs_in_bf16(together):
    assert (together / "broken.error").read_text().count("has no column 'nowhere'") == 2
    assert json.loads((together / "bf16/metrics.json").read_text())["val"]["clicked"]["auc"] > 0.6


@pytest.mark.slow
def test_a_sweep_starts_ranks_in_each_job_with_one_folder_and_one_wandb_run_each(cli):
    shop().to_csv("shop.csv", index=False)
    words = [*WORDS, "trainer.max_epochs=1", "strategy=finetune", "logger.log_model=true", "hydra.sweep.dir=sweep"]
    status, output, error = cli("train", "-m", "model=mmoe,cgc", *words)
    assert (status, error) == (0, "") and output.count("Training on 2 ranks") == output.count("Rows:") == 2
    for number, name in enumerate(["mmoe", "cgc"]):
        assert json.loads(Path(f"sweep/{number}/model/model.json").read_text())["module"]["model"]["name"] == name
        (records,) = wandb_records(f"sweep/{number}")
        (run,) = records["run"]
        assert run.run_group == "sweep" and name in {each.key: each.value_json for each in run.config.update}.get(
            "model", str(records["config"])
        )
        logged = [
            {".".join(i.nested_key) or i.key: json.loads(i.value_json) for i in r.item} for r in records["history"]
        ]
        assert len([row for row in logged if "val/score" in row]) == 3  # a row per stage, and from one rank
        assert any("val/auc/clicked" in row for row in logged) and any("final/test/r2/spend" in row for row in logged)
        (artifact,) = records["artifact"]
        assert {each.path for each in artifact.manifest.contents} == {"model.json", "weights.safetensors"}
    assert sorted(path.name for path in Path().iterdir()) == ["shop.csv", "sweep"]


@pytest.mark.slow
def test_a_run_stopped_on_two_ranks_goes_on_with_one(cli):
    shop().to_csv("shop.csv", index=False)
    words = [*WORDS, "logger=csv", "optimizer=sgd", "model.dropout=0", "trainer.max_epochs=2"]
    status, output = signalled([*words, "hydra.run.dir=cut"], signal.SIGTERM, step=3)
    assert status == 128 + signal.SIGTERM and "resume=cut" in output
    assert (
        cli("train", "resume=cut", "trainer.devices=1")[0]
        == cli("train", *words, "trainer.devices=1", "hydra.run.dir=whole")[0]
        == 0
    )
    assert_same_saved_tensors("cut", "whole", atol=1e-5)


@pytest.mark.slow
def test_a_rank_that_dies_ends_the_run_with_one_line(cli):
    shop().to_csv("shop.csv", index=False)
    Path("dying.py").write_text(
        "import os\nfrom polytask.core.ranks import rank_info\nfrom polytask.objectives import WEIGHTINGS, Weighting\n"
        "@WEIGHTINGS.register('dying')\nclass Dying(Weighting):\n"
        "    def forward(self, losses):\n        return os._exit(9) if rank_info().rank else losses.values\n"
    )
    status, _, error = cli("train", *WORDS, "logger=csv", "plugins=[dying]", "weighting=dying")
    assert status == 2 and error == "error: Rank 1 ended with status 9. If memory ran out, use fewer devices.\n"


@pytest.mark.slow
def test_two_nodes_under_torchrun_run_the_command():
    shop().to_csv("shop.csv", index=False)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*TORCHRUN[:3], "--nnodes=2", "--nproc-per-node=1", "--master-addr=127.0.0.1", f"--master-port={port}"]
    words = [ROOT / "train.py", *WORDS, "trainer.num_nodes=2", "trainer.max_epochs=1", "logger=csv"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    nodes = [
        subprocess.Popen([*command, f"--node-rank={node}", *words], stdout=subprocess.PIPE, text=True, env=env)
        for node in (0, 1)
    ]
    first, second = (node.communicate(timeout=300)[0] for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0] and "Training on 2 ranks" in first and second == ""
    assert len(list(Path("outputs").glob("*/metrics.json"))) == len(list(Path("outputs").iterdir())) == 1


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        ({"num_nodes": 2}, "srun or torchrun"),
        ({"strategy": "fsdp"}, "Use trainer=ddp"),
        ({"devices": 0}, "give a number"),
    ],
)
def test_what_cannot_run_is_refused(trainer, message):
    with pytest.raises(PolytaskError, match=message):
        quick_fit(shop(), ["clicked"], trainer=trainer)
