"""The one LightningModule, which runs under polytask's Trainer and under the user's own."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError
from polytask.core.ranks import broadcast
from polytask.metrics.scores import Scores, score
from polytask.predictor import Predictor
from polytask.predictor.outputs import activate
from polytask.training import reporting
from polytask.training.backbone import inputs_and_labels, is_labelled
from polytask.training.batching.sampler import Step
from polytask.training.evaluation import predict_split, score_batches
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
        network: The weights that the optimiser moves.
        average: Their moving average, which is what validates, tests and predicts. With `ema=0` the two are equal.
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
            backbone: Maps `x` to features `[rows, width]`. It is trained in place, but for frozen parameters.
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
        network = copy.deepcopy(self.averaged_network()).cpu().requires_grad_(True).eval()
        return Predictor(self.schema, self.transform, network)

    def _outputs(self, x: Any) -> Tensor:
        network = self.averaged_network()
        was_training = network.training
        try:
            return network.eval()(x)
        finally:
            network.train(was_training)

    # Validating, testing and predicting

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, "val")

    def on_validation_epoch_end(self) -> None:
        self._score_batches("val")

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, "test")

    def on_test_epoch_end(self) -> None:
        self._score_batches("test")

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> dict[str, Tensor]:
        if self._is_from_table(batch):
            rows = batch.batch if isinstance(batch, Step) else batch.split.rows
            return self(rows.inputs.to(self.device))
        is_wrapped = is_labelled(batch) or (isinstance(batch, list | tuple) and len(batch) == 1)
        return self(batch[0] if is_wrapped else batch)

    @torch.compiler.disable
    def _evaluate(self, batch: Any, split: str) -> None:
        """A table's split comes as one batch, and is scored at once. A loader's batches are scored together."""
        self.require_sound()
        if self._is_from_table(batch):
            network, rows = self.averaged_network(), batch.split
            predictions = self.stage.infer(network) if self.stage.infer else predict_split(network, rows, self._here)
            only = None if self.own_trainer else self.monitor.needs
            self._report_scores(split, broadcast(lambda: score(self.schema, predictions, rows, only=only), self._here))
        else:
            x, labels = inputs_and_labels(batch, self.schema, self.device)
            predicted = activate(self.schema, self._outputs(x).cpu().double(), x)
            self._predicted.append((predicted.numpy(), labels.cpu().double().numpy()))

    def _score_batches(self, split: str) -> None:
        batches, self._predicted = self._predicted, []
        if self._has_backbone:
            self._report_scores(split, score_batches(self.schema, batches, None, self._here))

    def _report_scores(self, split: str, scores: Scores) -> None:
        if self.trainer.sanity_checking:
            return
        self.scores = scores
        metrics = reporting.score_metrics(split, scores, self.monitor)
        stage_tasks = [self.schema.tasks[task] for task in self.stage.task_indices(self.schema)]
        monitored, negative_loss = self.monitor.rank(scores, stage_tasks)
        with_loss = metrics | {f"{split}/loss": -negative_loss if math.isfinite(negative_loss) else None}
        if self.trainer.state.fn != TrainerFn.FITTING:  # `validate` and `test` return what was logged
            logged = reporting.defined(with_loss)  # alike on all ranks, and so its own maximum
            self.log_dict(logged, batch_size=1, add_dataloader_idx=False, reduce_fx="max", sync_dist=True)
            return
        self.val_metrics = metrics
        self._publish(with_loss)
        for config in self.trainer.lr_scheduler_configs:
            after_validation(config.scheduler, monitored, -negative_loss)
