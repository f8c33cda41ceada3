"""A whole run on a user's own backbone and loaders: its folder, strategies, resuming, ranks and export."""

import json
import signal
from pathlib import Path

import lightning
import onnxruntime
import pandas as pd
import pytest
import torch
from own_loaders import (
    PIXEL_TASKS,
    ROW_TASKS,
    TOKEN_TASKS,
    Words,
    convolutions,
    fitted,
    mlp,
    of_task,
    pictures,
    rows,
    sentences,
    splits,
    vector_task,
    whole,
    with_vectors,
)
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader

import polytask
from polytask import PolytaskError
from polytask.cli import main
from polytask.loaders.batches import Part
from polytask.loaders.fisher import fisher_diagonal

X, LABELS = whole(splits()["test"])
COMMAND = [
    *("data._target_=own_loaders.row_splits", "data.batch_size=8", "backbone._target_=own_loaders.mlp"),
    "data.tasks=[{name: sign, kind: binary}, {name: size, kind: regression, loss: {_target_: torch.nn.L1Loss}}]",
]
QUICK = ["logger=csv", "trainer.max_epochs=2", "trainer.accelerator=cpu"]


def apart(make=rows, names=("sign", "size"), counts=(64, 24)):
    def of_split(seed, **options):
        return {
            name: of_task(make(seed + 10 * count, count), name, 8, **options)
            for name, count in zip(names, counts, strict=True)
        }

    return {"train": of_split(0, shuffle=True), "val": of_split(1), "test": of_split(2)}


def test_the_backbone_that_was_passed_is_trained_scored_and_stored_without_code(tmp_path):
    backbone, calls = mlp(norm=True).eval(), []
    backbone.register_forward_hook(lambda module, *_: calls.append((module, module.training)))
    model = fitted(backbone=backbone, epochs=6, run_dir=tmp_path)
    assert set(calls) == {(backbone, True), (backbone, False)}
    assert model.metrics["test"]["sign"]["auc"] == pytest.approx(
        roc_auc_score(LABELS["sign"], model.predict(X)["sign"])
    )
    assert model.metrics["test"]["size"]["r2"] > 0.8 and model.metrics["intervals"]["test"]["size"]["r2"]
    history = pd.read_csv(tmp_path / "stages/joint/history.csv")
    assert model.metrics["summary"]["val"]["score"] == pytest.approx(history["val/score"].max())
    other = mlp(norm=True)
    loaded = polytask.load(tmp_path, backbone=other)
    torch.testing.assert_close((loaded.predict(X), other.state_dict()), (model.predict(X), backbone.state_dict()))
    assert {path.name for path in (tmp_path / "model").iterdir()} == {"model.json", "weights.safetensors"}
    assert pd.read_parquet(tmp_path / "predictions/test.parquet")["size"].tolist() == pytest.approx(
        model.predict(X)["size"].tolist()
    )
    assert "Learning curves" in (tmp_path / "report.html").read_text() and loaded.metrics == model.metrics
    with pytest.raises(PolytaskError, match=r"polytask.load\(folder, backbone=Net\(\)\)"):
        polytask.load(tmp_path)
    with pytest.raises(PolytaskError, match="another backbone or head"):
        polytask.load(tmp_path, backbone=mlp())


def test_each_task_is_scored_on_its_own_loader_once():
    scores = fitted(apart(), weighting="famo", gradients="pcgrad", epochs=4).metrics["test"]
    assert (scores["sign"]["rows"], scores["size"]["rows"]) == (64, 24)
    assert scores["sign"]["auc"] > 0.95 and scores["size"]["r2"] > 0.8


def test_it_stops_early_and_each_independent_task_keeps_its_best_epoch_with_its_statistics(tmp_path):
    model = fitted(
        backbone=mlp(norm=True), model="single_task", epochs=50, patience=1, optimizer={"lr": 0.1}, run_dir=tmp_path
    )
    history, epochs = pd.read_csv(tmp_path / "stages/joint/history.csv"), model.metrics["train"]["best_epochs"]["joint"]
    assert len(history) < 50 and epochs[0] != epochs[1]
    for (task, metric), epoch in zip([("sign", "log_loss"), ("size", "r2")], epochs, strict=True):
        assert model.metrics["val"][task][metric] == pytest.approx(history[f"val/{metric}/{task}"][epoch - 1], rel=1e-5)


class StopAt(lightning.Callback):
    def __init__(self, steps):
        self.steps = steps

    def on_train_batch_start(self, *_):
        self.steps -= 1
        if self.steps == 0:
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("strategy", ["joint", "alternating", "finetune", "ewc"])
def test_a_run_that_was_stopped_within_an_epoch_resumes_exactly(strategy, tmp_path):
    def run(steps, **folder):
        backbone = nn.Sequential(mlp(norm=True), nn.Dropout(0.2))
        return fitted(apart(), backbone, strategy=strategy, callbacks=[StopAt(steps)], **folder)

    with pytest.raises(KeyboardInterrupt):
        run(19 if strategy in ("finetune", "ewc") else 13, run_dir=tmp_path)
    resumed, straight = run(-1, resume=tmp_path), run(-1)
    torch.testing.assert_close(resumed.predict(X), straight.predict(X), atol=0, rtol=0)
    assert run(-1, resume=tmp_path).metrics == resumed.metrics
    with pytest.raises(PolytaskError, match="the backbone or a head has other layers"):
        fitted(apart(), resume=tmp_path)


@pytest.mark.parametrize("scope", ["head", "all"])
def test_a_fine_tuned_task_gains_and_leaves_the_others_as_they_were(scope, tmp_path):
    settings = {"data": splits(with_vectors), "epochs": 1, "optimizer": {"lr": 0.005}}
    strategy = {"name": "finetune", "scope": scope}
    model = fitted(
        backbone=mlp(norm=True), tasks=[*ROW_TASKS, vector_task()], strategy=strategy, run_dir=tmp_path, **settings
    )
    report, scores = model.metrics["finetune"], model.metrics["val"]
    assert report["size"]["kept"] and report["vector"]["kept"] and bool(model.network.versions) == (scope == "all")
    assert (
        scores["size"]["r2"] == pytest.approx(report["size"]["after"])
        and scores["size"]["r2"] > report["size"]["before"]
    )
    loaded = polytask.load(tmp_path, backbone=mlp(norm=True), tasks=[vector_task()])
    torch.testing.assert_close(loaded.predict(X), model.predict(X))


def test_ewc_forgets_less_than_training_in_sequence():
    def forgetting(strength):
        strategy = {"name": "ewc", "strength": strength, "order": ["size", "sign"], "fisher_rows": 32}
        tasks = [task | {"head": "linear"} for task in ROW_TASKS]
        return fitted(apart(counts=(64, 64)), mlp(4), tasks, 6, strategy=strategy, optimizer={"lr": 0.05}).metrics[
            "continual"
        ]["forgetting"]

    assert forgetting(1000) < 0.02 < forgetting(0)


def test_the_sampled_fisher_of_a_logistic_regression_on_tokens_tends_to_its_curvature():
    x = torch.randn(600, 4, 3, generator=torch.Generator().manual_seed(0))
    task, batch = {"name": "y", "kind": "binary", "head": "linear"}, (x, {"y": x[..., 0] > 0})
    module = polytask.MultiTaskModule.from_backbone(nn.Identity(), tasks=[task], example=batch)
    fisher = fisher_diagonal(module.network, [Part(*batch)], 600, torch.Generator().manual_seed(0))
    chance = module(x)["y"].detach()[..., None]
    expected = (chance * (1 - chance) * x**2).mean((0, 1))
    torch.testing.assert_close(fisher["heads.outputs.0.weight"].flatten(), expected, rtol=0.2, atol=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "ridge"}, "model=ridge is for tables"),
        ({"strategy": "bagging"}, "choose one of: alternating, ewc, finetune, joint"),
        ({"folds": 3}, "folds is for tables"),
        ({"encoder": {"bins": 4}}, "encoder.bins would have no effect"),
        ({"monitor": "sign.miou"}, "Unknown monitor"),
        ({"data": {"training": splits()["train"]}}, "Did you mean 'train'"),
        ({"data": {"train": {"sing": of_task(rows(0), "sign")}}}, "Did you mean 'sign'"),
        ({"data": {"train": {"sign": of_task(rows(0), "sign")}}}, "No training batch has a label for 'size'"),
        ({"data": {"train": of_task(rows(0), "sign")}}, r"A batch must be \(x, \{task: labels\}\)"),
        ({"data": {"train": iter(splits()["train"])}}, "again at each pass"),
        ({"data": {"train": splits()["train"]}, "strategy": "finetune"}, "needs a validation loader"),
        ({"backbone": nn.Linear(4, 4)}, r"cannot take the first batch's x, a tensor \[16, 3\]"),
        ({"backbone": mlp().requires_grad_(False), "gradients": "pcgrad"}, "there are none"),
        ({"tasks": None}, "needs its tasks"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(PolytaskError, match=message):
        fitted(**settings)


def test_the_command_trains_and_resumes_only_with_the_code_that_it_is_given(tmp_path, capsys):
    main(["train", *COMMAND, *QUICK, f"hydra.run.dir={tmp_path}"])
    settings = json.loads((tmp_path / "run.json").read_text())["settings"]
    assert (
        "Batches: 8 train, 3 validation, 3 test" in capsys.readouterr().out
        and settings["model"]["name"] == "hard_sharing"
    )
    for words, message in [
        (["train", f"resume={tmp_path}"], "names code to import"),
        (["export", str(tmp_path), "-o", "m.onnx"], "in Python"),
    ]:
        with pytest.raises(SystemExit):
            main(words)
        assert message in capsys.readouterr().err
    main(["train", f"resume={tmp_path}", *COMMAND, "trainer.max_epochs=3"])
    assert json.loads((tmp_path / "metrics.json").read_text())["train"]["epochs"] == 3


def test_a_sweep_varies_the_backbone_and_the_method(tmp_path):
    main(["train", "-m", *COMMAND, *QUICK, "backbone.width=4,8", f"hydra.sweep.dir={tmp_path}"])
    sizes = [json.loads((tmp_path / job / "metrics.json").read_text())["train"]["parameters"] for job in "01"]
    assert sizes[0] < sizes[1] and len(pd.read_csv(tmp_path / "sweep.csv")) == 2


@pytest.mark.slow(but=["sum", "features"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"gradients": "imtl"}, {"gradients": {"name": "imtl", "wrt": "features"}}, {"strategy": "finetune"}],
    ids=["sum", "parameters", "features", "finetune"],
)
def test_two_ranks_train_as_one_with_twice_the_batch_and_no_validation_row_counts_twice(settings, tmp_path):
    def run(batch_size, **trainer):
        data = splits(sentences, 8) | {"train": DataLoader(sentences(0, 40), batch_size, shuffle=True)}
        return fitted(
            data,
            Words(),
            TOKEN_TASKS,
            trainer=trainer,
            optimizer={"name": "sgd"},
            run_dir=tmp_path / str(batch_size),
            **settings,
        )

    one, two = run(16), run(8, devices=2)
    x = {"ids": torch.arange(12).view(2, 6)}
    torch.testing.assert_close(two.predict(x), one.predict(x), atol=1e-5, rtol=0)
    histories = [
        pd.read_csv(tmp_path / size / "stages/joint/history.csv").filter(regex="loss|accuracy|miou")
        for size in ("8", "16")
    ]
    pd.testing.assert_frame_equal(*histories, atol=1e-5)


@pytest.mark.slow
def test_on_two_ranks_the_statistics_that_are_scored_are_those_that_are_saved(tmp_path):
    data = apart(with_vectors, ("sign", "vector"), (40, 8))
    tasks = [ROW_TASKS[0], vector_task()]
    model = fitted(data, mlp(norm=True), tasks, trainer={"devices": 2}, run_dir=tmp_path)
    best = pd.read_csv(tmp_path / "stages/joint/history.csv").iloc[
        model.metrics["train"]["best_epochs"]["joint"][0] - 1
    ]
    assert best["val/log_loss/sign"] == pytest.approx(model.metrics["val"]["sign"]["log_loss"], rel=1e-6)
    assert best["val/error/vector"] == pytest.approx(model.metrics["val"]["vector"]["error"], rel=1e-6)


@pytest.mark.slow(but=["tokens", "pixels"])
@pytest.mark.parametrize(
    ("make", "backbone", "tasks", "settings", "x"),
    [
        (sentences, Words, TOKEN_TASKS, {"model": "mmoe"}, {"ids": torch.arange(9).view(1, 9)}),
        (pictures, convolutions, PIXEL_TASKS, {"model": "mtan"}, torch.randn(3, 3, 12, 16)),
        (pictures, convolutions, PIXEL_TASKS, {"model": "cross_stitch"}, torch.randn(1, 3, 12, 16)),
        (rows, mlp, ROW_TASKS, {"strategy": {"name": "finetune", "scope": "all"}}, X),
        (rows, mlp, ROW_TASKS, {"model": "single_task"}, X),
    ],
    ids=["tokens", "pixels", "stitched", "versions", "copies"],
)
def test_an_export_predicts_the_same_for_other_sizes(make, backbone, tasks, settings, x, tmp_path):
    fitted(splits(make), backbone(), tasks, 1, run_dir=tmp_path, **settings)
    model = polytask.load(tmp_path, backbone=backbone())
    session = onnxruntime.InferenceSession(*model.export(Path(tmp_path, "model.onnx")))
    found = session.run(None, {name: part.numpy() for name, part in (x if isinstance(x, dict) else {"x": x}).items()})
    named = {output.name: torch.tensor(values) for output, values in zip(session.get_outputs(), found, strict=True)}
    torch.testing.assert_close(named, model.predict(x), atol=1e-4, rtol=1e-4)
