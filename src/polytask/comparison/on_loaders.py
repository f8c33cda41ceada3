"""Plans a comparison on a user's own backbone and loaders, with a single-task run for each task as its baseline."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from polytask.comparison.columns import Column, chosen_metrics
from polytask.comparison.plan import SINGLE_TASK, Plan, folder_name
from polytask.comparison.variants import naming
from polytask.config.loaders import FreshObjects
from polytask.config.settings import Settings
from polytask.core.devices import CPU
from polytask.core.errors import PolytaskError, unshown_warnings
from polytask.learners.base import NO_BALANCING
from polytask.loaders.data import LoaderData, by_split
from polytask.loaders.feeds import for_tasks
from polytask.loaders.network import PLAIN_MODEL, BackboneNetwork, architecture_named
from polytask.loaders.own_modules import TRAINED_HEADS
from polytask.loaders.scoring import scorer_of
from polytask.loaders.tally import metric_directions
from polytask.loaders.tasks import StatedTask, stated_tasks
from polytask.metrics.values import SCORE, MetricValues, main_metric_of
from polytask.nn import MODELS
from polytask.run.job import Order, PlannedRun
from polytask.run.on_loaders import data_and_network, fingerprint_of

WITH_TRUNK = "shared_bottom"
OF_HEADS = ("tower", "activation", "members")
OF_TRUNKS = ("hidden", "dropout")
# Shown in place of a main metric. R2 may be near 0, where a relative change says nothing.
IN_PAPERS = {"r2": "rmse"}


def with_built_loaders(objects: Mapping[str, Any]) -> dict[str, Any]:
    """Sets a LightningDataModule up once, so that a random split in it is the same for all runs."""
    return {name: by_split(value) if name == "loaders" else value for name, value in objects.items()}


def baseline_settings(common: Mapping[str, Any]) -> Settings:
    """Keeps the common settings, but for what exists to share.

    The model is the backbone and a head. If the common model has layers between those, such as experts, it has one
    such stack.
    """
    model = common["model"]
    has_trunk = "hidden" in model and model["name"] in MODELS.names() and not architecture_named(model).in_stages
    kept = {key: model[key] for key in (*OF_HEADS, *OF_TRUNKS * has_trunk) if key in model}
    alone = {"model": {"name": WITH_TRUNK if has_trunk else PLAIN_MODEL, **kept}, "strategy": {"name": "joint"}}
    return Settings.checked({**common, **NO_BALANCING, **alone})


@dataclass(frozen=True)
class Rehearsal:
    """Holds what building every model, and scoring a batch with the baseline, has shown."""

    data: LoaderData
    scores: Mapping[str, MetricValues]  # which say what metrics each task has
    fingerprints: dict[str, dict[str, Any]]  # by model

    @classmethod
    def of(cls, plan: Plan, objects: Mapping[str, Mapping[str, Any]]) -> "Rehearsal":
        """Takes each model's objects. It refuses what a run would refuse, before any has trained."""
        baseline = plan.models[SINGLE_TASK]
        data, network = _built(_without_trunk(baseline), objects[SINGLE_TASK])
        fingerprints = {SINGLE_TASK: fingerprint_of(data, network)}
        if not data.val and not data.test:
            raise PolytaskError('A comparison needs held-out rows. Give {"train": ..., "val": loader, "test": loader}.')
        for name, settings in list(plan.models.items())[1:]:
            with naming(plan.variant_of.get(name)), unshown_warnings():
                own_data, own_network = _built(settings, objects[name])
                _require_same_labels(data, own_data)
            if any(weight.requires_grad for weight in network.backbone_parameters & own_network.backbone_parameters):
                raise PolytaskError(
                    "backbone returns the same weights each time, so each run would go on from the last. "
                    "Build a new module in it, or pass the module itself, which is then copied."
                )
            fingerprints[name] = fingerprint_of(own_data, own_network)
        return cls(data, scorer_of(network, data.examples).scores().tasks, fingerprints)

    def columns(self, plan: Plan) -> list[Column]:
        offered = {
            stated.name: {name: lower for name, lower in metric_directions(stated).items() if name in own}
            for stated in self.data.tasks
            for own in [self.scores[stated.name]]
        }
        chosen = chosen_metrics(plan.metrics, offered)
        return [
            Column(stated.name, name, offered[stated.name][name])
            for stated in self.data.tasks
            for name in chosen[stated.name] or [self._usual_metric(stated, offered[stated.name])]
        ]

    def _usual_metric(self, stated: StatedTask, offered: Mapping[str, bool]) -> str:
        own = self.scores[stated.name]
        main = main_metric_of(own)
        if main in stated.metrics:
            return main
        usual = "accuracy" if SCORE not in own and len(stated.task.classes) > 2 else IN_PAPERS.get(main, main)
        return next(name for name in (usual, main, *offered) if name in offered)

    def single_task_runs(self, plan: Plan, objects: Mapping[str, Any]) -> dict[str, dict[str, PlannedRun]]:
        """Returns each task's runs by their folder's name. A funnel's step trains with the steps before it."""
        runs = {}
        for at, stated in enumerate(self.data.tasks):
            targets, first = tuple(self.data.names_for([at])), self._alone(plan.models[SINGLE_TASK], stated)
            runs[stated.name] = {
                f"{SINGLE_TASK}-{folder_name(stated.name)}-seed{seed}": PlannedRun(
                    first.model_copy(update={"seed": seed}), FreshObjects(objects), targets=targets
                )
                for seed in range(first.seed, first.seed + plan.seeds)
            }
        return runs

    def _alone(self, settings: Settings, stated: StatedTask) -> Settings:
        """Gives a task with a short loader of its own as many steps as it has beside the others, which repeat it."""
        values = (_without_trunk(settings) if stated.has_own_head else settings).model_dump(mode="json")
        scope, _, metric = settings.monitor.rpartition(".")
        if (scope in self.scores and scope != stated.name) or metric not in self.scores[stated.name]:
            values["monitor"] = SCORE
        limit = settings.trainer.get("limit_train_batches")
        longest, own = (
            max(feed.length for feed in for_tasks(self.data.train, names, limit))
            for names in (list(self.scores), [stated.name])
        )
        for owner, key in ((values["trainer"], "max_epochs"), (values["trainer"], "min_epochs"), (values, "patience")):
            if (owner.get(key) or 0) > 0:
                owner[key] = round(owner[key] * longest / own)
        return Settings.checked(values)


def _without_trunk(settings: Settings) -> Settings:
    model = {key: value for key, value in settings.model.items() if key in OF_HEADS} | {"name": PLAIN_MODEL}
    return Settings.checked(settings.model_dump(mode="json") | {"model": model})


def _built(settings: Settings, objects: Mapping[str, Any]) -> tuple[LoaderData, BackboneNetwork]:
    for stated in stated_tasks(objects["tasks"]) if "tasks" in objects else ():
        if stated.has_own_head and stated.head in TRAINED_HEADS:
            raise PolytaskError(f"The head of {stated.name!r} has been trained by an earlier fit. Build a new one.")
    return data_and_network(Order(settings=settings, path=Path()), FreshObjects(objects), CPU)


def _require_same_labels(common: LoaderData, own: LoaderData) -> None:
    def scored(data: LoaderData) -> Any:
        tasks = {stated.name: (stated.task.classes, stated.given, stated.ignore) for stated in data.tasks}
        return tasks, [sum(feed.rows for feed in feeds) for feeds in (data.val, data.test)]

    if scored(common) != scored(own):
        raise PolytaskError(
            "it has other tasks, or other validation or test rows, so its scores cannot be set against the baseline's. "
            "Give it a comparison of its own."
        )
