"""Adds the public constructors and `predictor` to the LightningModule. Table code is imported only for a table."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from torch import nn

from polytask.lightning_api.backbone import module_for_backbone, module_from_checkpoint
from polytask.loaders.network import BackboneNetwork
from polytask.training.module import TrainingModule

if TYPE_CHECKING:
    from polytask.lightning_api.table import TableDataModule
    from polytask.tables.transform import Transform


class MultiTaskModule(TrainingModule):
    """Trains a multi-task network with its losses, loss weighting, gradient method, optimiser and schedule.

    Build one with `from_data` or `from_backbone`, and train it with any `lightning.Trainer`. `polytask.fit` trains
    this same module. Callbacks and loggers get `step/loss` every `log_every_n_steps` steps, `train/loss` after each
    epoch, and `val/score`, `val/loss` and `val/<metric>/<task>` after each validation.

    Attributes:
        network: The encoder or your backbone, the architecture and the heads. While it takes training steps it holds
            the optimiser's weights. At all other times it holds their moving average, which is what is scored.
        scores: Every task's metrics in the latest validation or test.

    Example:
        ```python
        data = polytask.TableDataModule("my.csv", targets=["clicked", "spend"])
        module = polytask.MultiTaskModule.from_data(data, model="mmoe")
        lightning.Trainer(max_epochs=10).fit(module, datamodule=data)
        module.predictor().save("saved")
        ```
    """

    def __init__(self, *parts: Any, transform: "Transform | None" = None) -> None:
        super().__init__(*parts)
        self.transform = transform

    @classmethod
    def from_data(cls, data: "TableDataModule", **settings: Any) -> "MultiTaskModule":
        """Builds an untrained module for a table, sized to its columns and tasks.

        Args:
            data: The table that it will be trained on.
            **settings: `model`, `encoder`, `weighting`, `gradients`, `optimizer`, `scheduler`, `seed`, `monitor`,
                `ema`, `sparse_lr` and `plugins`, as in `polytask.fit`. A component takes a name or a dict.

        Example:
            ```python
            module = polytask.MultiTaskModule.from_data(data, model={"name": "mmoe", "experts": 8}, scheduler="cosine")
            ```
        """
        from polytask.lightning_api.table import module_for_table

        return module_for_table(cls, data, settings)

    @classmethod
    def from_backbone(
        cls,
        backbone: nn.Module | Sequence[nn.Module],
        width: int | Mapping[str, int] | None = None,
        *,
        tasks: Sequence[Mapping[str, Any]],
        example: Any = None,
        **settings: Any,
    ) -> "MultiTaskModule":
        """Builds an untrained architecture and heads on top of your own module, to train on your own loader.

        A batch is `(x, {task: labels})`. A missing label is NaN, or a negative class.

        Args:
            backbone: Maps `x` to features, or to a dict of them. This very module is trained and scored.
            width: The number of features for each row, token or pixel, or a dict of those numbers.
            tasks: A dict for each task, as in `polytask.fit`.
            example: A batch, in place of `width`. Shapes, means and scales are then read from it, and the model is
                `hard_sharing` unless set, as in `polytask.fit`.
            **settings: `model`, `weighting`, `gradients`, `optimizer`, `scheduler`, `seed`, `monitor`, `ema` and
                `plugins`, as in `polytask.fit`. Adam's learning rate is 0.001 unless set.

        Example:
            ```python
            tasks = [{"name": "sign", "kind": "binary"}, {"name": "digit", "kind": "multiclass", "classes": 10}]
            module = polytask.MultiTaskModule.from_backbone(resnet, width=512, tasks=tasks, gradients="pcgrad")
            lightning.Trainer(max_epochs=10).fit(module, loader)
            ```
        """
        return module_for_backbone(cls, backbone, tasks, width, example, settings)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str],
        map_location: Any = None,
        *,
        backbone: nn.Module | Sequence[nn.Module] | None = None,
        tasks: Sequence[Mapping[str, Any]] = (),
        **settings: Any,
    ) -> "MultiTaskModule":
        """Builds the module of `from_backbone` again, with a checkpoint's settings and weights. It runs no code from it.

        Args:
            checkpoint_path: A checkpoint of your own Trainer, or a run's `last.ckpt`.
            map_location: The device to move the module to.
            backbone: A backbone like the one that was trained. It gets the weights.
            tasks: Needed only for tasks with a head, loss or metrics of your own.
            **settings: Those that are to differ from the checkpoint's, such as `optimizer`.

        Example:
            ```python
            module = polytask.MultiTaskModule.load_from_checkpoint("best.ckpt", backbone=Net())
            ```
        """
        module = module_from_checkpoint(cls, Path(checkpoint_path).expanduser(), backbone, tasks, settings)
        return module if map_location is None else module.to(map_location)

    def predictor(self) -> Any:
        """Returns a copy of the averaged weights as they are now, with the table's transforms.

        On a backbone of your own it is a `BackbonePredictor`, which holds this very network.

        Returns:
            A model that predicts for raw rows, and can be saved and exported.

        Example:
            ```python
            module.predictor().save("saved")
            polytask.load("saved").predict("new.csv")
            ```
        """
        from polytask.predictor import Predictor
        from polytask.predictor.backbone import BackbonePredictor

        if self.transform is None:
            return BackbonePredictor(cast(BackboneNetwork, self.averaged_network()))
        with self.average.applied():
            network = copy.deepcopy(self.network).cpu().requires_grad_(True).eval()
        return Predictor(self.schema, network, transform=self.transform)
