"""The settings that say how a network is built and trained."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any

from lightning.pytorch import Trainer
from pydantic import AfterValidator

from polytask.core.errors import suggest
from polytask.core.settings import Count, Natural, Positive, Rate, Record
from polytask.nn import ENCODERS, MODELS
from polytask.nn.network import ModelOptions
from polytask.objectives import GRADIENTS, WEIGHTINGS
from polytask.training.devices import stated_devices
from polytask.training.optimizers import OPTIMIZERS

# polytask sets these itself, or they take Python objects.
RESERVED = {
    *("logger", "callbacks", "plugins", "default_root_dir", "enable_checkpointing", "enable_model_summary"),
    *("use_distributed_sampler", "num_sanity_val_steps", "barebones", "overfit_batches", "model_registry"),
    "sync_batchnorm",
}
WHOLE = ("max_epochs", "accumulate_grad_batches", "log_every_n_steps", "num_nodes")
NOT_FLOAT32 = ("64", "64-true", "16-true", "bf16-true")


def _trainer(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    valid = [key for key in inspect.signature(Trainer).parameters if key not in RESERVED]
    for key, value in settings.items():
        if key not in valid:
            raise ValueError(f"Unknown key 'trainer.{key}'. {suggest(key, valid)}")
        if key in WHOLE and not (isinstance(value, int) and (value >= 1 or (key, value) == ("max_epochs", -1))):
            raise ValueError(f"trainer.{key}={value!r} is not valid: give a whole number from 1 up.")
    if settings.get("strategy", "auto") not in ("auto", "ddp"):
        raise ValueError(f"trainer.strategy={settings['strategy']} is not supported. Use trainer=ddp.")
    if str(settings.get("precision")) in NOT_FLOAT32:
        raise ValueError(
            f"trainer.precision={settings['precision']} is not supported, because weights stay in float32. "
            "Use 32-true, bf16-mixed or 16-mixed."
        )
    stated_devices(settings.get("devices", "auto"))
    return settings


class Recipe(Record):
    seed: Natural
    monitor: str
    patience: Count | None
    ema: Rate
    sparse_lr: Positive
    encoder: Annotated[dict[str, Any], AfterValidator(lambda settings: ENCODERS.check(settings))]
    model: Annotated[dict[str, Any], AfterValidator(lambda settings: MODELS.check(settings, ModelOptions))]
    weighting: Annotated[dict[str, Any], AfterValidator(lambda settings: WEIGHTINGS.check(settings))]
    gradients: Annotated[dict[str, Any], AfterValidator(lambda settings: GRADIENTS.check(settings))]
    optimizer: Annotated[dict[str, Any], AfterValidator(lambda settings: OPTIMIZERS.check(settings))]
    trainer: Annotated[dict[str, Any], AfterValidator(_trainer)]
