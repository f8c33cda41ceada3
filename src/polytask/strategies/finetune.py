from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Literal

from polytask.core.settings import OnlyWith, Positive
from polytask.metrics.values import main_value
from polytask.strategies import STRATEGIES, Traits
from polytask.strategies.alternating import Sampling, Temperature
from polytask.trained.model import Model
from polytask.training.stage import NetworkFitter, Scope, Stage, stage_name


@STRATEGIES.register("finetune")
@Traits(needs_network=True, needs_validation=True, takes_loaders=True)
def finetune(
    fitter: NetworkFitter,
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
    kept, chosen = fitter.specialists(shared), {}

    def task_scores(model: Model) -> dict[str, Any]:
        return {name: main_value(metrics) for name, metrics in fitter.scores(model, data.val).tasks.items()}

    before = scores = task_scores(shared)
    for index, name in enumerate(task.name for task in data.schema.tasks):
        title = stage_name("finetune", index + 1, data.schema, [index])
        stage = Stage(title, tasks=[index], scope=scope, lr_scale=lr_scale)
        candidate = kept.with_own(index, fitter.fit(stage, shared))
        after = task_scores(candidate.model)
        chosen[name] = fitter.decide(stage.name, partial(_gains, name, scores, after))
        if chosen[name]:
            kept, scores = candidate, after
    fitter.report["finetune"] = {
        name: {"before": before[name], "after": scores[name], "kept": chosen[name]} for name in chosen
    }
    return kept.model


def _gains(task: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    changes = {name: score - earlier for name, score in after.items() if None not in (score, earlier := before[name])}
    return changes.get(task, 0) > 0 and min(changes.values()) >= 0
