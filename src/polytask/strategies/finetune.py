from functools import partial
from typing import Annotated, Literal

from polytask.core.settings import OnlyWith, Positive
from polytask.rows.dataset import Split
from polytask.strategies import STRATEGIES, Traits
from polytask.strategies.alternating import Sampling, Temperature
from polytask.trained.model import Model, task_scores
from polytask.trained.modules.routed import Specialists
from polytask.training.stage import Fitter, Scope, Stage, stage_name


@STRATEGIES.register("finetune")
@Traits(needs_network=True, needs_validation=True)
def finetune(
    fitter: Fitter,
    *,
    first: Literal["joint", "alternating"] = "joint",
    sampling: Annotated[Sampling, OnlyWith("first", "alternating")] = "uniform",
    temperature: Temperature = 2.0,
    scope: Scope = "private",
    lr_scale: Positive = 0.3,
) -> Model:
    """Trains all tasks, and then each task alone from those weights, at `lr_scale` times the learning rate.

    `scope` is what trains: the task's tower (`head`), all that it owns (`private`), or `all`. A task keeps its
    fine-tuned version only if its validation score rose and no other fell, such as a funnel's product.
    """
    data = fitter.data
    options = {"name": first, "sampling": sampling, "temperature": temperature}
    shared = STRATEGIES.build(options, fitter)
    kept, chosen = Specialists.of(shared, data.train.rows.inputs), {}
    for index, name in enumerate(task.name for task in data.schema.tasks):
        title = stage_name("finetune", index + 1, data.schema, [index])
        stage = Stage(title, tasks=[index], scope=scope, lr_scale=lr_scale)
        candidate = kept.with_own(index, fitter.fit(stage, shared))
        chosen[name] = fitter.decide(stage.name, partial(_gains, name, kept.model, candidate.model, data.val))
        kept = candidate if chosen[name] else kept
    before, after = (task_scores(model, data.val) for model in (shared, kept.model))
    fitter.report["finetune"] = {
        name: {"before": before[name], "after": after[name], "kept": chosen[name]} for name in chosen
    }
    return kept.model


def _gains(task: str, old: Model, new: Model, val: Split) -> bool:
    before, after = task_scores(old, val), task_scores(new, val)
    changes = {name: score - earlier for name, score in after.items() if None not in (score, earlier := before[name])}
    return changes.get(task, 0) > 0 and min(changes.values()) >= 0
