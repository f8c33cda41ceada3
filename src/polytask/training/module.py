"""The one LightningModule, which runs under polytask's Trainer and under the user's own."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import CombinedLoader
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError
from polytask.core.ranks import broadcast
from polytask.metrics.monitor import Rank
from polytask.metrics.scores import Scores, score
from polytask.predictor import Predictor
from polytask.trained.outputs import activate
from polytask.training import reporting
from polytask.training.backbone import inputs_and_labels, is_labelled
from polytask.training.batching.sampler import Step
from polytask.training.evaluation import predict_split
from polytask.training.hooks import TrainingHooks
from polytask.training.schedulers import after_validation

if TYPE_CHECKING:
    from polytask.lightning_api import TableDataModule


class MultiTaskModule(TrainingHooks):
    """A multi-task network with its losses, loss weighting, gradient method, optimiser and schedule.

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

    scores: Scores

    @classmethod
    def from_data(cls, data: "TableDataModule", **settings: Any) -> "MultiTaskModule":
        """An untrained module for a table, sized to its columns and tasks.

        Args:
            data: The table that it will be trained on.
            **settings: `model`, `encoder`, `weighting`, `gradients`, `optimizer`, `scheduler`, `seed`, `monitor`,
                `ema`, `sparse_lr` and `plugins`, as in `polytask.fit`. A group takes a name or a dict.

        Example:
            ```python
            module = polytask.MultiTaskModule.from_data(data, model={"name": "mmoe", "experts": 8}, scheduler="cosine")
            ```
        """
        from polytask.lightning_api import module_for_table

        return module_for_table(cls, data, settings)

    @classmethod
    def from_backbone(
        cls, backbone: nn.Module, width: int, *, tasks: Sequence[Mapping[str, Any]], **settings: Any
    ) -> "MultiTaskModule":
        """An untrained architecture and heads on top of your own module, to train on your own loader.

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
        from polytask.lightning_api import module_for_backbone

        return module_for_backbone(cls, backbone, width, tasks, settings)

    @classmethod
    def load_from_checkpoint(cls, *_: Any, **__: Any) -> NoReturn:
        """Refused, since a checkpoint holds weights and counters but neither the table nor the backbone."""
        raise PolytaskError(
            "A checkpoint holds no table or backbone to build the module from. Build it as for training, and then "
            'pass ckpt_path to the Trainer or call module.load_state_dict(torch.load(path)["state_dict"]).'
        )

    def forward(self, x: Any) -> dict[str, Tensor]:
        """Predict with the averaged weights, in evaluation mode.

        Args:
            x: What the backbone takes, on the module's device. For a table, encoded `Inputs`;
                `predictor()` takes its raw rows.

        Returns:
            For each task a probability `[rows]`, class probabilities `[rows, classes]`, or a value `[rows]`. An
            amount has `[rows, 2]`, its expected value and the chance that it is above 0, and quantiles `[rows, levels]`.

        Example:
            ```python
            digits = module(images)["digit"].argmax(1)
            ```
        """
        if not self._has_backbone and not isinstance(x, Inputs):
            raise PolytaskError("This module takes encoded rows. For a frame, call module.predictor().predict(frame).")
        targets = self.schema.targets
        parts = activate(self.schema, self._outputs(x).float(), x).split([task.width for task in targets], 1)
        return {task.name: task.main(part) for task, part in zip(targets, parts, strict=True)}

    def predictor(self) -> Predictor:
        """A copy of the averaged weights as they are now, with the table's transforms.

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
        with self.average.applied():
            network = copy.deepcopy(self.network).cpu().requires_grad_(True).eval()
        return Predictor(self.schema, network, transform=self.transform)

    def _outputs(self, x: Any) -> Tensor:
        modes = [(layer, layer.training) for layer in self.network.modules()]
        try:
            with self.average.applied():
                return self.network.eval()(x)
        finally:
            for layer, mode in modes:  # from the top down, so that a layer that the user keeps in evaluation stays so
                if layer.training != mode:
                    layer.train(mode)

    # Validating, testing and predicting

    def on_validation_start(self) -> None:
        self.require_sound()
        self.average.apply()
        self._loaders.clear()

    def on_test_start(self) -> None:
        self.on_validation_start()

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, "val", dataloader_idx)

    def on_validation_epoch_end(self) -> None:
        self._score_loaders("val", self.trainer.val_dataloaders)

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, "test", dataloader_idx)

    def on_test_epoch_end(self) -> None:
        self._score_loaders("test", self.trainer.test_dataloaders)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> dict[str, Tensor]:
        if self._is_from_table(batch):
            rows = batch.batch if isinstance(batch, Step) else batch.split.rows
            return self(rows.inputs.to(self.device))
        is_wrapped = is_labelled(batch) or (isinstance(batch, list | tuple) and len(batch) == 1)
        return self(batch[0] if is_wrapped else batch)

    @torch.compiler.disable
    def _evaluate(self, batch: Any, split: str, loader: int) -> None:
        """A table's split comes as one batch, and is scored at once. A loader's batches are scored together."""
        if self._is_from_table(batch):
            network, rows = self.averaged_network(), batch.split
            predictions = self.stage.infer(network) if self.stage.infer else predict_split(network, rows, self._here)
            only = None if self.own_trainer else self.monitor.needs
            scores = broadcast(lambda: score(self.schema, predictions, rows, only=only), self._here)
            self._loaders.scored[loader] = scores
        else:
            x, labels = inputs_and_labels(batch, self.schema, self.device)
            predicted = activate(self.schema, self._outputs(x).cpu().double(), x)
            self._loaders.batches[loader].append((predicted.numpy(), labels.cpu().double().numpy()))

    def _score_loaders(self, split: str, loaders: Any) -> None:
        seen = sorted({0, *self._loaders.batches, *self._loaders.scored})
        flat = (loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders)).flattened
        followed, apart = self._loaders.finish(flat, self._here)
        if followed is None or self.trainer.sanity_checking:
            return
        self.scores = followed
        metrics = reporting.score_metrics(split, followed, self.monitor)
        monitored, negative_loss = self._rank(followed)
        by_loader = {
            index: {f"{name}/dataloader_idx_{index}": value for name, value in self._logged(split, scores).items()}
            for index, scores in apart.items()
        }
        of_all_loaders = {name: value for logged in by_loader.values() for name, value in logged.items()}
        if self.trainer.state.fn == TrainerFn.FITTING:
            self.val_metrics = metrics
            self._publish(self._logged(split, followed) | of_all_loaders)
            for config in self.trainer.lr_scheduler_configs:
                after_validation(config.scheduler, monitored, -negative_loss)
        elif apart:
            reporting.show_to_callbacks(self.trainer, self._logged(split, followed) | of_all_loaders)
            reporting.return_by_loader(self.trainer, [by_loader.get(index, {}) for index in seen])
        else:  # `validate` and `test` return what was logged, which is alike on all ranks, and so its own maximum
            logged = self._logged(split, followed)
            self.log_dict(logged, batch_size=1, add_dataloader_idx=False, reduce_fx="max", sync_dist=True)

    def _rank(self, scores: Scores) -> Rank:
        return self.monitor.rank(scores, [self.schema.tasks[task] for task in self.stage.task_indices(self.schema)])

    def _logged(self, split: str, scores: Scores) -> dict[str, float]:
        _, negative_loss = self._rank(scores)
        loss = -negative_loss if math.isfinite(negative_loss) else None
        return reporting.defined(reporting.score_metrics(split, scores, self.monitor) | {f"{split}/loss": loss})
