"""A task's own head, loss and metrics."""

import pandas as pd
import pytest
import torch
import torchmetrics
from own_loaders import ROW_TASKS, TOKEN_TASKS, Words, fitted, mlp, sentences, splits, vector_task, whole, with_vectors
from torch import nn
from torch.nn import functional

import polytask
from polytask import DataWarning, MultiTaskModule, PolytaskError

BATCH = whole(splits(with_vectors)["train"])


class Gap(torchmetrics.MeanAbsoluteError):
    higher_is_better = None


def test_a_custom_task_is_trained_scored_and_loaded_with_its_own_objects(tmp_path):
    data, task = splits(with_vectors), vector_task()
    model = fitted(data, tasks=[*ROW_TASKS, task], model="mmoe", epochs=6, run_dir=tmp_path)
    x, labels = whole(data["test"])
    predicted, scores = model.predict(x), model.metrics["test"]["vector"]
    torch.testing.assert_close(predicted["vector"], task["head"](model.network.encoder.backbones[0](x)))
    error = functional.l1_loss(predicted["vector"], labels["vector"]).item()
    loss = functional.mse_loss(predicted["vector"], labels["vector"]).item()
    assert scores == pytest.approx({"error": error, "loss": loss, "score": -error, "rows": 19}) and error < 1
    loaded = polytask.load(tmp_path, backbone=mlp(), tasks=[vector_task()])
    torch.testing.assert_close(loaded.predict(x), predicted)
    assert loaded.evaluate(data["test"])["tasks"]["vector"] == scores
    with pytest.warns(DataWarning, match="does not predict 'vector' without your own head"):
        assert list(polytask.load(tmp_path, backbone=mlp()).predict(x)) == ["sign", "size"]
    assert "error" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("metric", "judge"), [(torchmetrics.MeanAbsoluteError(), "error"), (Gap(), "loss")])
def test_an_error_picks_the_epoch_where_it_is_lowest(metric, judge, tmp_path):
    def only_vectors(seed, count=64):
        return [(x, {"vector": labels["vector"]}) for x, labels in with_vectors(seed, count)]

    model = fitted(splits(only_vectors), tasks=[vector_task(metrics={"error": metric})], epochs=4, run_dir=tmp_path)
    curve = pd.read_csv(tmp_path / "stages/joint/history.csv")[f"val/{judge}/vector"]
    assert model.metrics["val"]["vector"][judge] == pytest.approx(curve.min()) and curve.min() < curve[0]


def test_own_losses_get_logits_and_values_in_the_labels_units_on_labelled_rows():
    x, labels = BATCH
    size = labels["size"].where(x[:, 2] > 0, torch.nan)
    vector = labels["vector"].where(x[:, 2:] < 0, torch.nan)
    batch = (x, {"sign": labels["sign"], "size": size, "vector": vector})
    tasks = [
        ROW_TASKS[0] | {"loss": nn.BCEWithLogitsLoss(), "head": nn.Linear(16, 1)},
        ROW_TASKS[1] | {"loss": nn.L1Loss()},
    ]
    module = MultiTaskModule.from_backbone(mlp(), tasks=[*tasks, vector_task()], example=batch)
    found = module(x)
    expected = functional.binary_cross_entropy(found["sign"], labels["sign"].float())
    expected += (found["size"] - size).abs().nanmean() + (found["vector"] - vector).square().nanmean()
    torch.testing.assert_close(module.training_step(batch), expected)


def test_own_metrics_get_the_labelled_positions_and_the_first_is_the_main_one():
    class Exact(torchmetrics.MeanMetric):
        higher_is_better = whole_rows = True

        def update(self, predicted, labels):
            super().update(((predicted.argmax(2) == labels) | (labels < 0)).all(1).float())

    own = {"exact": Exact(), "f1": torchmetrics.F1Score("multiclass", num_classes=4, average="micro")}
    data = splits(sentences)
    model = fitted(data, Words(), [TOKEN_TASKS[0], TOKEN_TASKS[1] | {"metrics": own}], epochs=1)
    (x, labels), scores = whole(data["test"]), model.metrics["test"]["tags"]
    right = (model.predict(x)["tags"].argmax(2) == labels["tags"])[:, :4]
    assert scores["score"] == scores["exact"] == pytest.approx(right.all(1).float().mean())
    assert scores["f1"] == pytest.approx(scores["accuracy"])


def test_a_linear_head_on_the_default_model_is_one_layer():
    model = fitted(tasks=[task | {"head": "linear"} for task in ROW_TASKS], epochs=1)
    assert model.metrics["train"]["parameters"] == (3 * 16 + 16) + 2 * (16 + 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"head": nn.Linear(5, 3)}, r"head of 'vector' cannot take its features, a tensor \[16, 16\]"),
        ({"head": nn.Linear(16, 2)}, r"loss of 'vector' fails on outputs that are a tensor \[16, 2\].*\[16, 3\]"),
        ({"loss": nn.MSELoss(reduction="none")}, "must give their mean"),
        ({"loss": nn.MSELoss}, "Give a function or a module"),
        ({"head": "linear"}, "needs a module as its"),
        ({"metrics": {"error": len}}, "object of torchmetrics.Metric"),
        ({"metrics": {"error": torchmetrics.MeanSquaredError(num_outputs=3)}}, "must give one number"),
        ({"kind": "multiclass", "classes": 4}, r"its kind needs \[B, 4\]"),
    ],
)
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_what_does_not_fit_is_named(changes, message):
    with pytest.raises(PolytaskError, match=message):
        fitted(splits(with_vectors), tasks=[*ROW_TASKS, vector_task(**changes)])


def test_an_architecture_that_no_task_would_use_is_refused():
    with pytest.raises(PolytaskError, match="model=mmoe would have no effect"):
        MultiTaskModule.from_backbone(mlp(), tasks=[vector_task()], model="mmoe")


@pytest.mark.parametrize("missing", [torch.nan, 0.0])
def test_a_custom_loss_gets_only_the_pixels_that_have_a_label(missing):
    def cosine_loss(outputs, labels):
        return 1 - functional.cosine_similarity(outputs, labels, dim=1).mean()

    x = torch.randn(4, 3, 5, 6, generator=torch.Generator().manual_seed(0))
    known, normals = x[:, :1] > 0, x.clone()
    normals[:, 2] = 0  # one channel that is the ignored number does not make a pixel missing
    task = {"name": "normals", "kind": "custom", "head": nn.Conv2d(3, 3, 1), "loss": cosine_loss, "ignore": 0}
    module = MultiTaskModule.from_backbone(nn.Identity(), tasks=[task])
    expected = 1 - functional.cosine_similarity(task["head"](x), normals, dim=1)[known[:, 0]].mean()
    torch.testing.assert_close(module.training_step((x, {"normals": normals.where(known, missing)})), expected)
    with pytest.raises(PolytaskError, match="only a part of a row's or a position's labels is missing"):
        module.training_step((x, {"normals": x.where(x > 0, torch.nan)}))
