"""Checks the `trainer.` keys, which are some of Lightning's arguments, and their values."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from lightning.pytorch import Trainer
from pydantic import Field, TypeAdapter, ValidationError

from polytask.core.errors import PolytaskError, suggest
from polytask.core.settings import Count, Share, Strength
from polytask.training.distributed.devices import stated_devices

# polytask sets these itself, or they take Python objects.
RESERVED = {
    *("logger", "callbacks", "plugins", "default_root_dir", "enable_checkpointing", "enable_model_summary"),
    *("use_distributed_sampler", "num_sanity_val_steps", "barebones", "overfit_batches", "model_registry"),
    "sync_batchnorm",
}
NOT_FLOAT32 = ("64", "64-true", "16-true", "bf16-true", "transformer-engine", "transformer-engine-float16")

Steps = Annotated[float, Field(ge=1, multiple_of=1)]  # which may be written 1e4
Zero = Annotated[float, Field(ge=0, le=0)]
Duration = str | dict[str, float]  # Lightning checks its form
WHOLE = "a whole number from 1 up"
BATCHES = "a share from 0 to 1, or a number of batches"
TIME = "a time such as 00:01:30:00 (days, hours, minutes, seconds)"

# The keys whose bad values Lightning would take, and then ignore or fail on: each one's type, and that in words.
VALUES: dict[str, tuple[Any, str]] = {
    "max_epochs": (Count | Literal[-1], WHOLE),
    "accumulate_grad_batches": (Count, WHOLE),
    "log_every_n_steps": (Count, WHOLE),
    "num_nodes": (Count, WHOLE),
    "min_epochs": (Steps | Zero | None, WHOLE),
    "min_steps": (Steps | Zero | None, WHOLE),
    "max_steps": (Steps | Zero | Literal[-1], WHOLE),
    "max_time": (Duration | None, TIME),
    "check_val_every_n_epoch": (Count | None, WHOLE),
    "val_check_interval": (Steps | Share | Duration | None, f"a share of an epoch, a number of batches, or {TIME}"),
    "limit_train_batches": (Share | Steps | Zero | None, BATCHES),
    "limit_val_batches": (Share | Steps | Zero | None, BATCHES),
    "gradient_clip_val": (Strength | None, "a number from 0 up"),
    "deterministic": (Literal[True, False, "warn", 0, 1] | None, "true, false or warn"),
    "benchmark": (Literal[True, False, 0, 1] | None, "true or false"),
    "profiler": (Literal["simple", "advanced", "pytorch"] | None, "simple, advanced or pytorch"),
}
WITHOUT_EFFECT = {  # Lightning's keys that config/unused.py refuses, with the reason
    "limit_test_batches": "every test row is scored",
    "limit_predict_batches": "every row is predicted",
    "inference_mode": "Lightning's test and predict loops are not used",
    "reload_dataloaders_every_n_epochs": "every epoch has a new order anyway",
    "enable_autolog_hparams": "the logger always gets the settings",
}


def checked_trainer(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    valid = [key for key in inspect.signature(Trainer).parameters if key not in RESERVED]
    if unknown := [key for key in settings if key not in valid]:
        raise ValueError(f"Unknown key 'trainer.{unknown[0]}'. {suggest(unknown[0], valid)}")
    if wrong := [key for key in settings if key in VALUES and not _is_a(VALUES[key][0], settings[key])]:
        raise ValueError(f"trainer.{wrong[0]}={settings[wrong[0]]!r} is not valid: give {VALUES[wrong[0]][1]}.")
    if missing := [key for key in ("max_epochs", "accelerator", "devices") if key not in settings]:
        raise ValueError(f"trainer.{missing[0]} is needed: give it a value.")
    if settings.get("strategy", "auto") not in ("auto", "ddp"):
        raise ValueError(f"trainer.strategy={settings['strategy']} is not supported. Use trainer=ddp.")
    require_float32("trainer.precision", settings.get("precision"))
    stated_devices(settings.get("devices", "auto"))
    return settings


def require_float32(key: str, precision: Any) -> None:
    if str(precision) in NOT_FLOAT32:
        raise PolytaskError(
            f"{key}={precision} is not supported, because weights stay in float32. Use 32-true, bf16-mixed or 16-mixed."
        )


def _is_a(kind: Any, value: Any) -> bool:
    try:
        TypeAdapter(kind).validate_python(value, strict=True)
    except ValidationError:
        return False
    return True


def remarks(settings: Mapping[str, Any], on_cpu: bool) -> list[str]:
    """Returns a sentence for each setting that does something else than it says."""
    if on_cpu and str(settings.get("precision")) in ("16", "16-mixed"):
        return ["trainer.precision=16-mixed is for GPUs. This run is on the CPU, and uses bf16-mixed."]
    return []
