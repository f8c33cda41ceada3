"""Adds the public constructors and `predictor` to the LightningModule. Table code is imported only for a table."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from torch import nn

from polytask.core.errors import PolytaskError
from polytask.lightning_api.backbone import module_for_backbone
from polytask.training.module import TrainingModule

if TYPE_CHECKING:
    from polytask.lightning_api.table import TableDataModule
    from polytask.predictor import Predictor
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
        cls, backbone: nn.Module, width: int, *, tasks: Sequence[Mapping[str, Any]], **settings: Any
    ) -> "MultiTaskModule":
        """Builds an untrained architecture and heads on top of your own module, to train on your own loader.

        A batch is `(x, {task: labels})`. A missing label is NaN, or -1 for a class.

        Args:
            backbone: Maps `x` to features `[rows, width]`. This very module is trained and scored.
            width: The number of features for each row.
            tasks: A dict for each task, with its `name` and `kind`. A multiclass or ordinal task needs `classes`:
                their number, or their names. Regression and quantile tasks take `mean` and `scale`, to standardise
                their labels for training; counts and amounts take only `scale`.
                `given` names the step before it in a funnel.
            **settings: `model`, `weighting`, `gradients`, `optimizer`, `scheduler`, `seed`, `monitor`, `ema` and
                `plugins`, as in `polytask.fit`. Adam's learning rate is 0.001 unless set.

        Example:
            ```python
            tasks = [{"name": "sign", "kind": "binary"}, {"name": "digit", "kind": "multiclass", "classes": 10}]
            module = polytask.MultiTaskModule.from_backbone(resnet, width=512, tasks=tasks, gradients="pcgrad")
            lightning.Trainer(max_epochs=10).fit(module, loader)
            ```
        """
        return module_for_backbone(cls, backbone, width, tasks, settings)

    @classmethod
    def load_from_checkpoint(cls, *_: Any, **__: Any) -> NoReturn:
        """Always raises, since a checkpoint holds weights and counters but neither the table nor the backbone."""
        raise PolytaskError(
            "A checkpoint holds no table or backbone to build the module from. Build it as for training, and then "
            'pass ckpt_path to the Trainer or call module.load_state_dict(torch.load(path)["state_dict"]).'
        )

    def predictor(self) -> "Predictor":
        """Returns a copy of the averaged weights as they are now, with the table's transforms.

        Returns:
            A model that predicts for raw rows, and can be saved and exported.

        Example:
            ```python
            module.predictor().save("saved")
            polytask.load("saved").predict("new.csv")
            ```
        """
        if self.transform is None:
            raise PolytaskError(
                "A Predictor reads tables, and this module has a backbone of your own. "
                "Predict with module(x), and save it with trainer.save_checkpoint(path)."
            )
        from polytask.predictor import Predictor

        with self.average.applied():
            network = copy.deepcopy(self.network).cpu().requires_grad_(True).eval()
        return Predictor(self.schema, network, transform=self.transform)
