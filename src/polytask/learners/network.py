"""The learner of every architecture in `MODELS`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from polytask.core.errors import PolytaskError
from polytask.core.ranks import RankInfo
from polytask.learners.base import WrappingLearner, first_given, refuse_tuning
from polytask.learners.job import Job
from polytask.learners.settings import AnySettings, RunSettings
from polytask.learners.source import grown
from polytask.nn.network import ModelOptions
from polytask.strategies import Traits
from polytask.tables.dataset import TableDataset
from polytask.training.distributed.devices import device_for
from polytask.training.fitter import LightningFitter
from polytask.training.stage import Fitter, StageResult


class NetworkLearner(WrappingLearner):
    """Trains a network with Lightning. It takes every kind of task."""

    baseline = "single_task"
    options = ModelOptions
    streams = True
    varies_with_seed = True

    def fitter(self, job: Job, data: TableDataset, stages: dict[str, StageResult]) -> Fitter:
        settings, source = job.settings, job.source
        return LightningFitter(
            data,
            settings,
            job.folder / "stages",
            settings.data["batch_size"],
            settings.data["unknown_rate"],
            job.tracker,
            job.console,
            stages,
            job.interrupts,
            job.resume,
            job.callbacks,
            start=grown(source, data, settings.seed) if source and settings.init else None,
            source=source,
            module_class=partial(job.module_class, transform=data.transform),
        )

    def device(self, settings: RunSettings, rank: RankInfo) -> torch.device:
        return device_for(settings.trainer, rank)

    def unread_settings(self) -> Sequence[str]:
        return ()

    def replacements(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    def within(self, settings: AnySettings, seconds: float) -> AnySettings:
        return settings.model_copy(update={"trainer": settings.trainer | {"max_time": {"seconds": seconds}}})

    def check(self, settings: RunSettings) -> None:
        traits, tuned = Traits.of(settings.strategy["name"]), settings.backbones.tuned
        strategy = f"strategy={settings.strategy['name']}"
        if self.wrapped.own_encoders:
            refuse_tuning(settings)
        if tuned and traits.needs_network:
            raise PolytaskError(f"encoder.{tuned[0]}.mode=finetune does not work with {strategy}. Use mode=features.")
        if settings.compile:
            uncompiled = {
                strategy: traits.needs_network,
                f"gradients={settings.gradients['name']}": settings.combines_gradients,
                f"weighting={settings.weighting['name']}": settings.weighting_class.needs_sharing,
                "a fine-tuned encoder": tuned,
                "several devices": settings.has_several_ranks,
            }
            if setting := first_given(uncompiled):
                raise PolytaskError(f"compile=true does not work with {setting}. Remove one of them.")
        if settings.source:  # the model is that run's
            return

        if (setting := settings.needs_funnel) and not any(task.get("given") for task in settings.data["tasks"]):
            raise PolytaskError(
                f"{setting} needs a funnel. "
                "Say which task follows which: data.tasks=[click, {name: purchase, given: click}]."
            )
        if settings.model["members"] > 1 and traits.needs_network:
            raise PolytaskError(
                f"{strategy} works on one network, and model.members makes several. Remove one of them."
            )
        if settings.combines_gradients and traits.one_task_a_step:
            raise PolytaskError(
                f"gradients={settings.gradients['name']} combines the tasks of a step, and {strategy} has one task a "
                "step. Use gradients=sum."
            )
        settings.require_shared_parameters()
