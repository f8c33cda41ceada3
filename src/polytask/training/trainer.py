"""Builds and runs Lightning's Trainer for one stage, and leaves the caller's process as it was."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelSummary, ProgressBar
from lightning.pytorch.loggers import Logger

from polytask.core.errors import PolytaskError, first_line
from polytask.core.process import environment, quiet, torch_defaults
from polytask.core.ranks import RankInfo
from polytask.training.batching.loader import StepLoader
from polytask.training.callbacks.checkpoints import SafeCheckpointIO
from polytask.training.distributed.devices import Started, placement
from polytask.training.module import TrainingModule

# `torch_settings` applies the first two, since Lightning would never undo them. The fitter limits the validation.
APPLIED_BY_US = ("deterministic", "benchmark", "limit_val_batches")


def torch_settings(settings: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Sets PyTorch's global settings for a while, as the `trainer.` keys ask for them."""
    return torch_defaults(settings.get("deterministic") or False, bool(settings.get("benchmark")))


@contextmanager
def contained(device: torch.device) -> Iterator[None]:
    """Undoes what a stage does to the random state, the current GPU and the environment, and keeps Lightning quiet.

    Its notes on devices and tips on loaders do not apply here, or say nothing new.
    """
    with ExitStack() as stack:
        gpus = [device.index] if device.type == "cuda" else []
        stack.enter_context(torch.random.fork_rng(gpus, device_type="cuda"))
        if gpus:
            stack.enter_context(torch.cuda.device(device))

        # Lightning would take arguments from these, and seed every generator again.
        unset = dict.fromkeys(name for name in os.environ if name.startswith(("PL_TRAINER_", "PL_GLOBAL_SEED")))
        threads = os.environ.get("OMP_NUM_THREADS", str(torch.get_num_threads()))  # or its launcher would choose
        stack.enter_context(environment(OMP_NUM_THREADS=threads, **unset))

        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="lightning")
        stack.enter_context(quiet("lightning.pytorch", "lightning.fabric"))
        yield


def new_trainer(
    settings: Mapping[str, Any], callbacks: list[Callback], logger: Logger | None, folder: Path, here: RankInfo
) -> Trainer:
    if here.ranks > 1 and isinstance(settings.get("val_check_interval"), str | dict):
        raise PolytaskError(
            "trainer.val_check_interval cannot be a time on several ranks, whose clocks would disagree. "
            "Give a number of batches."
        )
    arguments = {key: value for key, value in settings.items() if key not in APPLIED_BY_US} | placement(settings, here)
    if here.rank > 0:
        arguments["profiler"] = None
    try:
        trainer = Trainer(
            **arguments,
            callbacks=callbacks,
            plugins=[SafeCheckpointIO(), Started(here)],
            default_root_dir=folder,
            logger=logger or False,
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
            enable_model_summary=any(isinstance(callback, ModelSummary) for callback in callbacks),
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
        )
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise _refused(error) from None
    trainer.profiler.dirpath, trainer.profiler.filename = folder, "profile"  # type: ignore[attr-defined]
    return trainer


def run_trainer(
    trainer: Trainer, module: TrainingModule, loader: StepLoader, val: Iterable[Any] | None, checkpoint: Path | None
) -> None:
    try:
        trainer.fit(module, loader, val, ckpt_path=checkpoint)
    except MisconfigurationException as error:
        raise _refused(error) from None
    except RuntimeError as error:
        if "Early stopping conditioned on metric" not in str(error):
            raise
        raise PolytaskError(f"{first_line(error)}.") from None
    except ValueError as error:
        if "`val_check_interval`" not in str(error):  # which Lightning checks once it knows the length of an epoch
            raise
        raise PolytaskError(
            f"trainer.val_check_interval={trainer.val_check_interval} is more than the {trainer.num_training_batches} "
            "batches of an epoch. Lower it, or count over epochs with trainer.check_val_every_n_epoch=null."
        ) from None


def profile_in(folder: Path) -> str:
    """Returns what `trainer.profiler` has reported on the stage in this folder."""
    return "".join(path.read_text() for path in folder.glob("fit-profile*.txt"))


def _refused(error: Exception) -> PolytaskError:
    return PolytaskError(f"Lightning refuses the trainer settings: {first_line(error)}. Change that trainer key.")
