from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, cast

from pydantic import BeforeValidator, Field

from polytask.core.errors import PolytaskError, listing
from polytask.core.seeds import seeded
from polytask.core.settings import Count, Location, Names, OnlyWith, Strength, as_list
from polytask.metrics.continual import continual_report
from polytask.nn.growth import Growth
from polytask.nn.network import Network
from polytask.objectives.anchors import Anchors, Elastic
from polytask.strategies import STRATEGIES, Traits
from polytask.tasks.checks import require_of_kinds, task_index
from polytask.trained.model import Model
from polytask.training.stage import Fitter, NetworkFitter, Stage, stage_name


@STRATEGIES.register("ewc")
@Traits(
    needs_network=True, one_task_a_step=True, takes_loaders=True, activation="relu"
)  # with SiLU it forgets far more
def ewc(
    fitter: NetworkFitter,
    *,
    strength: Strength = 50.0,
    fisher: Literal["empirical", "sampled"] = "sampled",
    fisher_rows: Count = 5000,
    online: bool = False,
    decay: Annotated[float, Field(ge=0, le=1), OnlyWith("online", True)] = 0.9,
    order: Annotated[tuple[Names, ...], BeforeValidator(as_list)] = (),
    source: Location | None = None,
) -> Model:
    """Learns tasks in order, each from its rows alone, by elastic weight consolidation (Kirkpatrick et al. 2017).

    A stage minimises L_new + sum over earlier stages of (strength / 2) sum F (theta - theta*)^2, where F is the
    Fisher diagonal on up to `fisher_rows` of that stage's rows. What an earlier task owns is frozen outright.
    """
    data = fitter.data
    if fisher == "sampled":
        require_of_kinds(data.schema.targets, "sample_labels", "strategy.fisher=sampled", "Use empirical.")
    model, anchors, known = _start_from(fitter, fitter.source, source) if fitter.source else (None, Anchors({}, {}), [])
    scored = data.test if len(data.test) else data.val
    after = [(known, fitter.scores(model, scored))] if model else []
    for number, tasks in enumerate(_stages(fitter, order, known), 1):
        penalties = [Elastic(anchors, strength)] if anchors.fisher and strength else []
        stage = Stage(stage_name("ewc", number, data.schema, tasks), tasks=tasks, penalties=penalties)
        model = fitter.fit(stage, model)
        anchors = anchors.joined(
            fitter.anchors(model, tasks, fisher == "sampled", fisher_rows), decay if online else None
        )
        after.append(([data.schema.tasks[task].name for task in tasks], fitter.scores(model, scored)))
    fitter.report["continual"] = {"split": "test" if len(data.test) else "val", **continual_report(after)}
    return replace(cast(Model, model), memory=anchors.tensors())


def _stages(fitter: Fitter, order: Sequence[Sequence[str]], known: Sequence[str]) -> list[list[int]]:
    """Returns each stage's tasks. Those that `order` leaves out follow it, unless the source knows them."""
    tasks = fitter.data.schema.tasks
    labelled = fitter.data.labelled.nonzero().flatten().tolist()
    stages = [[task_index(tasks, name, "strategy.order") for name in names] for names in order if names]
    named = [task for stage in stages for task in stage]
    if wrong := {tasks[task].name for task in named if named.count(task) > 1 or task not in labelled}:
        raise PolytaskError(f"strategy.order repeats, or the data has no labels for: {listing(wrong)}. Remove it.")
    stages += [[task] for task in labelled if task not in named and tasks[task].name not in known]
    if not stages:
        raise PolytaskError("The source knows all these tasks. Add a new one, or name one again in strategy.order.")
    return stages


def _start_from(fitter: Fitter, old: Model, source: str | None) -> tuple[Model, Anchors, list[str]]:
    """Returns the source's network and anchors, grown to this run's tasks, and the tasks that it knows."""
    data = fitter.data
    anchors = Anchors.from_tensors(old.memory)
    if not anchors.fisher:
        raise PolytaskError(
            f"The model in {source} has no Fisher information stored. Train it with strategy=ewc; "
            "'strategy.order=[[a,b]]' learns tasks together there."
        )
    with seeded(fitter.seed, "growth"):
        growth = Growth(cast(Network, old.module), data.schema, data.train.rows)
    anchors = Anchors(growth.widened(anchors.fisher), growth.widened(anchors.centre))
    return Model(data.schema, growth.network), anchors, [task.name for task in old.schema.tasks]
