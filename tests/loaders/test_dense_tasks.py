"""Labels for each token and each pixel: their shapes, their loss and their streamed metrics."""

import numpy as np
import pytest
import torch
from backbone_runs import trainer_for
from own_loaders import PIXEL_TASKS, TOKEN_TASKS, Words, convolutions, fitted, pictures, sentences, splits, whole
from sklearn import metrics
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

from polytask import MultiTaskModule, PolytaskError
from polytask.loaders.batches import Part
from polytask.loaders.scoring import scorer_of
from polytask.nn import MODELS
from polytask.tasks import KINDS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")

PICTURES = whole(DataLoader(pictures(0)))
BUILT_IN = [name for name in MODELS.names() if MODELS[name].__module__.startswith("polytask.")]


def on_pictures(tasks=PIXEL_TASKS, batch=PICTURES, **settings):
    return MultiTaskModule.from_backbone(convolutions(), tasks=tasks, example=batch, **settings).eval()


def test_pixels_are_learned_and_scored_from_one_confusion_matrix():
    data = splits(pictures, 8)
    model = fitted(data, convolutions(), PIXEL_TASKS, epochs=6)
    x, labels = whole(data["test"])
    predicted, scores = model.predict(x), model.metrics["test"]
    assert predicted["mask"].shape == (19, 3, 8, 12) and predicted["depth"].shape == (19, 8, 12)
    known = labels["mask"] != 255
    true, decided = labels["mask"][known], predicted["mask"].argmax(1)[known]
    assert scores["mask"]["miou"] == pytest.approx(metrics.jaccard_score(true, decided, average="macro"))
    assert scores["mask"]["accuracy"] == pytest.approx(metrics.accuracy_score(true, decided))
    depths = labels["depth"][:, 0][known].double(), predicted["depth"][known].double()
    assert scores["depth"]["r2"] == pytest.approx(metrics.r2_score(*depths), rel=1e-5)
    assert scores["depth"]["mae"] == pytest.approx(metrics.mean_absolute_error(*depths), rel=1e-5)
    assert scores["mask"]["rows"] == 19 * 7 * 12 and scores["mask"]["accuracy"] > 0.8 and scores["depth"]["r2"] > 0.7
    assert model.metrics["summary"]["test"]["score"] == pytest.approx(
        (scores["mask"]["miou"] + scores["depth"]["r2"]) / 2
    )


def test_tokens_and_whole_sentences_are_learned_from_the_entries_of_a_dict():
    data = splits(sentences)
    model = fitted(data, Words(), TOKEN_TASKS, epochs=6, model="mmoe", monitor="tags.accuracy")
    predicted = model.predict({"ids": torch.arange(10).view(2, 5)})
    assert predicted["first"].shape == (2, 3) and predicted["tags"].shape == (2, 5, 4)
    assert model.metrics["test"]["tags"]["accuracy"] > 0.95 and model.metrics["test"]["tags"]["rows"] == 19 * 4
    assert list(model.metrics["intervals"]["test"]) == ["first"]


def test_a_dense_loss_is_the_mean_over_labelled_positions_of_the_resized_outputs():
    module, (x, labels) = on_pictures(), PICTURES
    depth, outputs = module.schema.targets[1], module.network(x)
    logits, values = (
        functional.interpolate(outputs[task].transpose(0, 1), (8, 12), mode="bilinear") for task in (0, 1)
    )
    expected = functional.cross_entropy(logits, labels["mask"], ignore_index=255)
    expected += (values - (labels["depth"] - depth.mean) / depth.scale).square().nanmean()
    torch.testing.assert_close(module.training_step(PICTURES), expected)
    known = labels["depth"][~labels["depth"].isnan()]
    assert (depth.mean, depth.scale) == pytest.approx((known.mean().item(), known.std(correction=0).item()))


@pytest.mark.parametrize("settings", [{}, {"gradients": "pcgrad"}, {"weighting": "uncertainty"}])
def test_a_batch_whose_positions_are_all_ignored_adds_no_loss_and_no_nan(settings):
    module, (x, labels) = on_pictures(**settings), PICTURES
    loss = module.training_step(
        (x, {"mask": torch.full_like(labels["mask"], 255), "depth": labels["depth"] * torch.nan})
    )
    loss.backward()
    assert loss == 0 and not any(weight.grad.any() for weight in module.parameters() if weight.grad is not None)


@pytest.mark.parametrize("model", BUILT_IN)
def test_every_architecture_takes_a_position_as_a_row(model):
    tasks = [
        {"name": "a", "kind": "binary"},
        {"name": "b", "kind": "binary", "given": "a"},
        {"name": "c", "kind": "regression"},
    ]
    x = torch.randn(4, 5, 3)
    batch = (x, {"a": x[..., 0] > 0, "b": x[..., 1] > 0, "c": x[..., 2]})
    module = MultiTaskModule.from_backbone(nn.Linear(3, 8), tasks=tasks, example=batch, model=model).eval()
    as_rows = MultiTaskModule.from_backbone(
        nn.Linear(3, 8), 8, tasks=[task.stored() for task in module.network.tasks], model=model
    )
    as_rows.eval().load_state_dict(module.state_dict())
    rows = (x.flatten(0, 1), {name: labels.flatten() for name, labels in batch[1].items()})
    torch.testing.assert_close({name: own.flatten() for name, own in module(x).items()}, as_rows(rows[0]))
    torch.testing.assert_close(module.training_step(batch), as_rows.training_step(rows))


NOT_FOR_PIXELS = {"log_regression": "is for tables", "survival": r"Give \[rows, 2\]"}


@pytest.mark.parametrize("kind", NOT_FOR_PIXELS)
def test_a_kind_that_is_not_for_pixels_is_refused(kind):
    batch = (PICTURES[0], {"y": (PICTURES[0][:, 0] > 0).float()})
    with pytest.raises(PolytaskError, match=NOT_FOR_PIXELS[kind]):
        trainer_for(1).fit(on_pictures([{"name": "y", "kind": kind}], batch), DataLoader([batch], batch_size=None))


@pytest.mark.parametrize(
    "kind",
    [name for name in KINDS.names() if KINDS[name].__module__.startswith("polytask.") and name not in NOT_FOR_PIXELS],
)
def test_every_kind_learns_from_pixels(kind):
    x = PICTURES[0]
    labels = {"multiclass": x.argmax(1), "ordinal": (x[:, 0] + 1.5).clamp(0, 2).long(), "proportion": x[:, 0].sigmoid()}
    batch = (x, {"y": labels.get(kind, (x[:, 0] > 0).float())})
    task = {"name": "y", "kind": kind} | ({"classes": 3} if kind in ("multiclass", "ordinal") else {})
    module = on_pictures([task], batch, model={"members": 2}, optimizer={"lr": 0.01}).train()
    before = scorer_of(module.network, [Part(*batch)]).scores().tasks["y"]
    trainer_for(1).fit(module, DataLoader([batch] * 12, batch_size=None))
    after = scorer_of(module.network, [Part(*batch)]).scores().tasks["y"]
    assert after["loss"] < before["loss"] and after["score"] > before["score"] and after["rows"] == 32 * 8 * 12


def test_validation_keeps_no_more_after_many_batches_than_after_one():
    def kept(batches):
        scorer = scorer_of(network, [Part(*PICTURES)] * batches)
        assert not any(scorer.rows)
        return [np.shape(state) for tally in scorer.tallies for state in tally.dense.metric_state.values()]

    network = on_pictures().network
    assert kept(20) == kept(1) == [(9,), (5,)]


def test_a_map_is_averaged_for_a_task_with_one_label_a_row():
    x, labels = PICTURES
    batch = (x, {"mask": labels["mask"], "bright": x.mean((1, 2, 3)) > 0})
    module = on_pictures([PIXEL_TASKS[0], {"name": "bright", "kind": "binary", "head": "linear"}], batch)
    layer, features = module.network.heads.apart[1].outputs[0], module.network.encoder.backbones[0](x)
    torch.testing.assert_close(
        module(x)["bright"], (features.mean((2, 3)) @ layer.weight[0, 0] + layer.bias[0]).sigmoid()
    )


@pytest.mark.parametrize(
    ("make", "backbone", "tasks", "changed", "message"),
    [
        (
            sentences,
            Words,
            TOKEN_TASKS,
            lambda y: y | {"tags": y["tags"][:5]},
            r"'tags' have shape \[16, 5\].*\[16, 6\]",
        ),
        (
            sentences,
            Words,
            TOKEN_TASKS,
            lambda y: y | {"tags": y["first"]},
            r"'tags' have shape \[16\].*\[16, 6\].*pooled",
        ),
        (sentences, Words, TOKEN_TASKS, lambda y: y | {"first": y["tags"]}, r"'first' have shape \[16, 6\].*\[16\]"),
        (sentences, Words, TOKEN_TASKS, lambda y: y | {"tag": y["tags"]}, r"unknown task 'tag' \(a tensor \[16, 6\]"),
        (
            pictures,
            convolutions,
            PIXEL_TASKS,
            lambda y: y | {"depth": torch.ones(3, 8, 12)},
            r"\[16, 3, 8, 12\].*\[16, 4, 6\]",
        ),
        (pictures, convolutions, PIXEL_TASKS, lambda y: y | {"depth": torch.ones(2, 40)}, "a map of those proportions"),
        (pictures, convolutions, PIXEL_TASKS, lambda y: y | {"mask": y["mask"].clamp_max(9)}, 'label 9.*"ignore": 9'),
    ],
)
def test_a_wrong_shape_or_task_is_named_before_training_even_in_the_test_loader(
    make, backbone, tasks, changed, message, tmp_path
):
    data = splits(make) | {"test": DataLoader([(x, changed(labels)) for x, labels in make(2)], 16)}
    with pytest.raises(PolytaskError, match=message):
        fitted(data, backbone(), tasks, run_dir=tmp_path)
    assert not (tmp_path / "stages").exists()


@pytest.mark.parametrize(
    ("entry", "message"), [(None, "dict of 'tokens', 'pooled'. Name an entry"), ("token", "mean 'tokens'")]
)
def test_the_entry_of_a_dict_must_be_named(entry, message):
    with pytest.raises(PolytaskError, match=message):
        fitted(splits(sentences), Words(), [TOKEN_TASKS[0], TOKEN_TASKS[1] | {"input": entry}])


@pytest.mark.parametrize("model", ["hard_sharing", "aitm", "single_task"])
def test_a_head_runs_only_on_the_rows_of_its_own_entry(model):
    x = whole(splits(sentences)["val"])[0]
    labels = {"first": x["ids"][:, 0] > 5, "second": x["ids"][:, 0] > 8, "tags": x["ids"] % 4}
    funnel = [{"name": "first", "kind": "binary", "input": "pooled"}]
    funnel.append(funnel[0] | {"name": "second", "given": "first"})
    module = MultiTaskModule.from_backbone(Words(), tasks=[*funnel, TOKEN_TASKS[1]], example=(x, labels), model=model)
    rows = []
    for heads in module.network.heads.apart:
        heads.register_forward_hook(lambda heads, inputs, outputs: rows.append(outputs.shape[1]))
    assert module.training_step((x, labels)).isfinite() and rows == [21, 21, 21 * 6]
