"""Comparisons on a user's own backbone and loaders."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from own_loaders import (
    PIXEL_TASKS,
    ROW_TASKS,
    TOKEN_TASKS,
    Words,
    convolutions,
    drawn,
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
from torch import nn
from torch.utils.data import DataLoader

import polytask

BRIEF = {"trainer": {"max_epochs": 1, "accelerator": "cpu"}, "optimizer": {"lr": 0.02}, "seeds": 1, "verbose": False}


def stored(run, name):
    return json.loads(Path(run, name).read_text("utf-8"))


def test_each_task_gets_a_baseline_and_the_table_has_the_runs_figures(capsys):
    tasks, data = [*ROW_TASKS, vector_task()], splits(with_vectors)
    head = copy.deepcopy(tasks[2]["head"])
    settings = BRIEF | {"seeds": 2, "verbose": True, "weighting": "dwa", "run_dir": "out"}
    variants = {"dwa": {}, "same": {}}
    result = polytask.compare(data, backbone=mlp, tasks=tasks, variants=variants, **settings)
    models = result["models"]
    assert torch.equal(tasks[2]["head"].weight, head.weight) and models["dwa"]["figures"] == models["same"]["figures"]

    gains = []
    for figure, metric in zip(models["dwa"]["figures"], ("auc", "rmse", "error"), strict=True):
        task = figure["task"]
        ours, theirs = (
            [stored(f"out/runs/{name}-seed{seed}", "metrics.json")["test"][task][metric] for seed in (0, 1)]
            for name in ("dwa", f"single_task-{task}")
        )
        assert (figure["mean"], figure["deviation"]) == pytest.approx((np.mean(ours), np.std(ours, ddof=1)), abs=1e-4)
        gains.append((np.mean(ours) / np.mean(theirs) - 1) * (1 if metric == "auc" else -1))
    assert models["dwa"]["delta_m"] == pytest.approx(np.mean(gains), abs=1e-5)
    alone = "out/runs/single_task-size-seed0"
    assert list(stored(alone, "metrics.json")["test"]) == ["size"]
    assert stored(alone, "run.json")["settings"]["weighting"]["name"] == "fixed"

    output = capsys.readouterr().out
    assert "but only other seeds for vector" in " ".join(output.split()) and "Task relations" in Path(
        "out/report.html"
    ).read_text("utf-8")
    assert max(len(line) for line in output.splitlines() if "±" in line) <= 80
    assert set(result.model.predict(whole(data["test"])[0])) == {"sign", "size", "vector"}
    assert polytask.compare(data, backbone=mlp, tasks=tasks, resume="out", verbose=False) == result


def test_where_the_baseline_wins_its_models_predict_as_one_and_a_short_loader_gets_as_many_steps():
    train = {"sign": of_task(rows(0), "sign"), "size": of_task(rows(0, 16), "size")}
    data, variants = splits() | {"train": train}, {"stuck": {"optimizer.lr": 1e-9}}
    result = polytask.compare(data, backbone=mlp(), tasks=ROW_TASKS, variants=variants, **BRIEF)
    assert result["recommended"] == "single_task" and result.model.by_task["size"].metrics["train"]["epochs"] == 4
    assert result.model.evaluate(data["test"])["tasks"] == result.model.metrics["test"]
    assert set(result.model.predict(whole(data["test"])[0])) == {"sign", "size"}


def test_a_task_and_its_square_are_grouped():
    def items(seed, count=900):
        return [(x, {"y": x[0], "other": x[1], "square": x[0] ** 2}) for x in drawn(seed, count, 3)]

    tasks = [{"name": name, "kind": "regression"} for name in ("y", "other", "square")]
    result = polytask.compare(splits(items, 100), backbone=mlp, tasks=tasks, **BRIEF)
    assert [(own["tasks"], own["together"]) for own in result["groups"]] == [
        (["y", "square"], True),
        (["other"], False),
    ]


@pytest.mark.parametrize(
    ("make", "backbone", "tasks", "metrics", "shown"),
    [
        (pictures, convolutions, PIXEL_TASKS, ["miou", "accuracy"], ["miou", "accuracy", "rmse"]),
        (sentences, Words, TOKEN_TASKS, None, ["accuracy", "miou"]),
    ],
)
def test_dense_tasks_show_the_chosen_metrics(make, backbone, tasks, metrics, shown):
    result = polytask.compare(splits(make), backbone=backbone, tasks=tasks, metrics=metrics, **BRIEF)
    assert [figure["metric"] for figure in result["models"]["hard_sharing"]["figures"]] == shown
    assert len(result["affinity"]["matrix"]) == 2


@pytest.mark.slow
def test_the_command_varies_the_backbone_and_the_strategy_under_a_launcher(cli):
    words = ["data._target_=own_loaders.row_splits", "backbone._target_=own_loaders.mlp", "backbone.width=4"]
    words += ["data.tasks=[{name: sign, kind: binary}, {name: size, kind: regression}]", "trainer.max_epochs=1"]
    variants = "variants={Wide: {backbone: {width: 8}}, turns: {strategy: alternating, data.batch_size: 8}}"
    launcher = ["hydra/launcher=parallel", "hydra.launcher.n_jobs=1"]
    status, _, error = cli("compare", *words, variants, *launcher, "seeds=1", "logger=csv", "hydra.run.dir=out")
    assert status == 0, error
    models = stored("out", "compare.json")["models"]
    wide, turns = (stored(models[name]["run_dir"], "run.json")["settings"] for name in ("Wide", "turns"))
    assert (wide["backbone"]["width"], turns["backbone"]["width"], turns["strategy"]["name"]) == (8, 4, "alternating")
    assert cli("compare", "resume=out", *words[:2])[0] == 0


SHARED = nn.Linear(3, 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": lambda: SHARED}, "the same weights each time"),
        ({"variants": {"a": {"data": splits() | {"test": DataLoader(rows(3, 5))}}}}, "other validation or test rows"),
        ({"variants": {"a": {"backbone": lambda: nn.Linear(5, 4)}}}, "'a': The backbone cannot take"),
        ({"metrics": {"size": "miou"}}, "'size' has no metric 'miou'"),
    ],
)
def test_refused_before_training(settings, message):
    with pytest.raises(polytask.PolytaskError, match=message):
        polytask.compare(splits(), run_dir="out", **{"backbone": mlp, "tasks": ROW_TASKS} | BRIEF | settings)
    assert not Path("out/runs").exists()
