"""A user's loaders: several for validation, one for each task, and those that DDP pads."""

import pytest
import torch
from backbone_runs import LABELS, X, batches, module_for, trainer_for

from polytask import PolytaskError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")

ONLY_A, ONLY_B = ({name: values} for name, values in LABELS.items())
FLIPPED = {name: ~values for name, values in LABELS.items()}


def test_several_loaders_are_scored_apart():
    module, trainer = module_for(optimizer={"lr": 0.01}), trainer_for(3)
    loaders = [batches(ONLY_A), batches(FLIPPED)]
    trainer.fit(module, batches(), loaders)
    followed = dict(trainer.callback_metrics)
    for split, run in (("val", trainer.validate), ("test", trainer.test)):
        for index, together in enumerate(run(module, dict(zip("xy", loaders, strict=True)), verbose=False)):
            (alone,) = run(module, loaders[index], verbose=False)
            assert together == pytest.approx({f"{name}/dataloader_idx_{index}": alone[name] for name in alone})
            assert alone[f"{split}/auc/a"] == pytest.approx(followed[f"val/auc/a/dataloader_idx_{index}"])
    assert followed["val/auc/a"] > 0.95 and followed["val/auc/b"] < 0.05  # each from the first loader that has it


def test_a_loader_for_each_task_gives_steps_with_all_tasks():
    apart, together = (module_for(gradients="pcgrad", weighting="famo", model={"dropout": 0}) for _ in range(2))
    trainer_for(2).fit(apart, {"a": batches(ONLY_A), "b": batches(ONLY_B)})
    trainer_for(2).fit(together, batches())
    torch.testing.assert_close(apart(X), together(X))


@pytest.mark.parametrize("method", ["mgda", "imtl"])
def test_a_gradient_method_combines_the_tasks_of_accumulated_batches(method):
    settings = {"gradients": method, "model": {"dropout": 0}}
    in_turns = module_for(optimizer={"name": "sgd", "lr": 0.2}, **settings)
    together = module_for(optimizer={"name": "sgd", "lr": 0.1}, **settings)
    trainer_for(1, accumulate_grad_batches=2).fit(in_turns, batches(ONLY_A, ONLY_B))
    trainer_for(1).fit(together, batches())
    torch.testing.assert_close(in_turns(X), together(X))


@pytest.mark.parametrize(
    ("group", "name", "accumulated"),
    [("gradients", "pcgrad", 1), *(("weighting", name, 2) for name in ("famo", "gradnorm", "geometric", "random"))],
)
def test_tasks_that_never_meet_are_refused_where_they_would_be_summed(group, name, accumulated):
    with pytest.raises(PolytaskError, match=f"{group}={name} compares the tasks of a step.*a loader for each"):
        trainer_for(1, accumulate_grad_batches=accumulated).fit(module_for(**{group: name}), batches(ONLY_A, ONLY_B))


def test_a_rare_task_meets_the_others_often_enough():
    rare = LABELS | {"b": LABELS["b"].float().where(torch.arange(256) < 5, torch.nan)}
    (trainer := trainer_for(2)).fit(module_for(gradients="pcgrad"), batches(rare))
    assert trainer.global_step == 16
