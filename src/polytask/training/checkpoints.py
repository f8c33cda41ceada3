"""last.ckpt: written whole or not at all, and read without running code from it."""

import pickle
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO

from polytask.core.errors import PolytaskError
from polytask.core.files import atomic, damaged

FORMAT = 1


class SafeCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as scratch, scratch.open("wb") as file:
            torch.save({**checkpoint, "format": FORMAT}, file)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
            version = int(checkpoint["format"])
        except (pickle.UnpicklingError, RuntimeError, OSError, EOFError, KeyError, TypeError) as error:
            raise damaged(Path(path), error) from None
        if version > FORMAT:
            raise PolytaskError(f"{path} has format {version}, newer than this polytask reads. Upgrade polytask.")
        return checkpoint


class Checkpoint(Callback):
    """Saves after every epoch. It must come after the callbacks whose state it saves."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)
