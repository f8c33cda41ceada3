"""Defines the model that `fit` returns and every command loads."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pyarrow as pa
import torch

from polytask.core.devices import device_named, on_device
from polytask.core.errors import PolytaskError, listing
from polytask.core.process import torch_defaults
from polytask.core.settings import column_names
from polytask.metrics.rank_score import RANK_SCORE, judged_by_tasks
from polytask.metrics.scores import score
from polytask.metrics.uncertainty import intervals_and_counts
from polytask.predictor.adapting import adapted
from polytask.predictor.embedding import embeddings, id_embeddings, network_in
from polytask.predictor.explaining import explain
from polytask.predictor.export import export
from polytask.predictor.importance import importance_frame
from polytask.predictor.keeping import as_frame
from polytask.predictor.notebook import model_html
from polytask.predictor.pickling import packed, unpacked
from polytask.predictor.predicting import columns_for, plain_inputs, predicting
from polytask.predictor.ranking import rank
from polytask.predictor.storage import read_model, write_model
from polytask.predictor.table_model import TableModel, with_unseen_tasks
from polytask.store.files import read_stored, stamped, write_stored
from polytask.tables.scoring import opened, read_split, stream_inputs
from polytask.trained.model import predicted_on
from polytask.trained.outputs import takes_unseen

if TYPE_CHECKING:
    from polytask.predictor.backbone import BackbonePredictor


class Predictor(TableModel):
    """Predicts with a trained model. Get one from `polytask.fit` or `polytask.load`.

    Its methods take `data` as a path, glob or folder; a pandas, Polars or Arrow frame; a list of rows, each a dict; a dict
    of columns; or one row as a dict. Their `**reading` takes `encoding`, `decimal`, `date_order`, `sheet`, `csv` and
    `missing`, as under `data.` in training, and `join`, for side tables that are fresher than those the model keeps.

    Attributes:
        metrics: Its run's `metrics.json`.
        thresholds: By binary task, the probability from which it decides for the positive class, if that was tuned.
        device: Where it predicts.
        combine: By task, its power in the column `rank_score`. It may be changed without training again.

    Example:
        ```python
        model = polytask.load("runs/first")
        model.predict({"city": "Oslo", "visits": 3})
        ```
    """

    def __repr__(self) -> str:
        return f"Predictor({listing(f'{target.name}: {target.kind}' for target in self.schema.targets)})"

    def __getstate__(self) -> dict[str, Any]:
        return packed(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(unpacked(state))

    def _repr_html_(self) -> str:
        return model_html(self.schema, len(self.transform.columns), self.metrics)

    @torch_defaults()
    def predict(
        self,
        data: Any,
        *,
        keep: Sequence[str] | str = (),
        coverage: float | None = None,
        unseen_tasks: bool = False,
        **reading: Any,
    ) -> Any:
        """Predicts every task.

        Args:
            data: The rows. Labels and other extra columns are ignored.
            keep: Columns to copy into the result.
            coverage: Adds `<task>.low` and `<task>.high` for each number: a prediction interval that holds the label in
                this share of rows, such as 0.9.
            unseen_tasks: A value of the task column that training lacked gets the mean of the known tasks' predictions
                and a warning, in place of an error.
            **reading: How to read a file.

        Returns:
            A row for each row, in order. Polars and Arrow give their own kind of frame, and all else pandas.

        Example:
            ```python
            predictions = model.predict("new.csv", keep="id")
            with_intervals = model.predict("new.csv", coverage=0.9)
            ```
        """
        given = column_names(keep, data)
        model = with_unseen_tasks(self) if unseen_tasks else self
        plain = None if given or reading else plain_inputs(self, data, takes_unseen(model.module))
        if plain is not None:
            return as_frame(columns_for(model, plain, coverage), data, [], [])
        with predicting(model, data, list(map(str, given)), reading, coverage) as (table, kept, chunks):
            result = pa.concat_tables(chunks)
        return as_frame(result, data, list(map(table.position, kept)), given)

    @torch_defaults()
    def rank(
        self, context: Any, candidates: Any, *, top: int | None = None, unseen_tasks: bool = False, **reading: Any
    ) -> Any:
        """Orders candidates for one context, by the score that `combine` defines.

        Args:
            context: One row, as a dict, with the columns that all candidates share: the user, their history, the time.
            candidates: A row for each candidate, with the other columns.
            top: How many to return. By default, all.
            unseen_tasks: As in `predict`.
            **reading: How to read a file.

        Returns:
            The best candidates first, with their predictions and `rank_score`. Equal ones keep their order.

        Example:
            ```python
            model.rank(context={"user": 7}, candidates=frame, top=10)
            ```
        """
        return rank(self, context, candidates, top, unseen_tasks, reading)

    @torch_defaults()
    def evaluate(self, data: Any, *, tasks: Sequence[str] | str = (), **reading: Any) -> dict[str, Any]:
        """Scores labelled rows.

        Args:
            data: The rows, with their labels.
            tasks: The tasks to score. By default, all whose labels are there.
            **reading: How to read a file.

        Returns:
            `{"format": 1, "tasks": {task: metrics}, "summary": ...}`, with `intervals`, `counts`, `summary_intervals`
            and `summary_counts`. With `combine`, `rank_score` has that score's metrics against each task.

        Example:
            ```python
            model.evaluate("labelled.csv")["tasks"]["clicked"]["auc"]
            ```
        """
        names = list(map(str, column_names(tasks, data)))
        with opened(data, self.transform, reading) as table:
            split = read_split(table, self.schema, self.transform, names, takes_unseen(self.module))
        held_out = predicted_on(self, split)
        scores = score(self.schema, held_out.predictions, split, self.thresholds)
        found = stamped("metrics.json", {"tasks": scores.tasks, "summary": scores.summary})
        if self.combine:
            found[RANK_SCORE] = judged_by_tasks(self.schema, held_out, self.combine)
        return found | intervals_and_counts(self.schema, held_out, scores, self.thresholds)

    @torch_defaults()
    def explain(self, data: Any, **reading: Any) -> dict[str, Any]:
        """Splits each row's prediction into the contributions of its input columns.

        Args:
            data: The rows. Labels and other extra columns are ignored.
            **reading: How to read a file.

        Returns:
            A frame for each probability and value that `predict` gives, with a row for each row, a column for each input column, and
            `_baseline`. A row sums to its prediction: in log-odds for a class, and in the label's units for a number.

        Example:
            ```python
            model.explain("new.csv")["clicked"]["visits"]
            ```
        """
        return explain(self, data, reading)

    @torch_defaults()
    def importance(self, data: Any, *, repeats: int = 5, seed: int = 0, **reading: Any) -> Any:
        """Measures how far each task's main metric, such as AUC or R2, falls when one column is shuffled.

        Args:
            data: Rows with their labels, on which the model has not trained.
            repeats: How often each column is shuffled, at least twice.
            seed: Of the shuffles.
            **reading: How to read a file.

        Returns:
            A frame with the columns `task`, `column`, `importance` and `std`, the deviation over the repeats.

        Example:
            ```python
            model.importance("labelled.csv")
            ```
        """
        return importance_frame(self, data, repeats, seed, reading)

    @torch_defaults()
    def embed(self, data: Any, **reading: Any) -> np.ndarray:
        """Returns what a network has made of each row, which is all that its tasks' heads read.

        Args:
            data: The rows. Labels and other extra columns are ignored.
            **reading: How to read a file.

        Returns:
            A float32 array `[rows, width]`.

        Example:
            ```python
            vectors = model.embed("new.csv")
            ```
        """
        network = on_device(network_in(self.module), self.device)
        with opened(data, self.transform, reading, every_row=True) as table:
            if not table.rows:
                return embeddings(network, [self.schema.blank_inputs(1)])[:0]
            return embeddings(network, stream_inputs(table, self.schema, self.transform))

    def embeddings(self, column: str, ids: Sequence[Any] | None = None) -> Any:
        """Returns the vectors that a network has learned for the values of a categorical column, such as its items.

        Args:
            column: The column's name.
            ids: The values to look up. By default, all that have a vector of their own, in lower case.

        Returns:
            A pandas frame with that column, and with a float32 array in each cell of `embedding`.

        Example:
            ```python
            items = model.embeddings("item")
            ```
        """
        ids = None if ids is None else column_names(ids, None)  # one id is not its letters
        return id_embeddings(self.transform, network_in(self.module, "embeddings"), str(column), ids).to_pandas()

    @torch_defaults()
    def adapt(self, data: Any, **reading: Any) -> "Predictor":
        """Fits a model for one new task from a few labelled rows of it. This model must have been meta-learned.

        Args:
            data: The labelled rows of the new task.
            **reading: How to read a file.

        Example:
            ```python
            new_shop = model.adapt("few_rows.csv")
            ```
        """
        with opened(data, self.transform, reading) as table:
            network, transform = adapted(self.module, self.transform, table)
        return Predictor(
            network.schema,
            network,
            transform=transform,
            device=self.device,
            background=self.background,
            combine=dict(self.combine),
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model and its metrics to a folder that `polytask.load` and the commands open.

        Args:
            folder: It is made if need be, and must not hold a run.

        Example:
            ```python
            model.save("saved")
            ```
        """
        folder = Path(folder).expanduser()
        if (folder / "run.json").exists():
            raise PolytaskError(f"{folder} holds a run, which saving would overwrite. Choose another folder.")
        write_model(folder / "model", self)
        write_stored(folder / "metrics.json", self.metrics)

    @torch_defaults()
    def export(self, path: str | os.PathLike[str]) -> list[Path]:
        """Writes an ONNX file and, beside it, what prepares raw rows for it. Returns the three paths.

        Weights over 1.5 GB go to a fourth file, such as `model.onnx.data`, which must stay beside the first.

        Args:
            path: The ONNX file.

        Example:
            ```python
            graph, inputs, script = model.export("model.onnx")
            ```
        """
        return export(self, Path(path).expanduser())


@overload
def load(run_dir: str | os.PathLike[str], device: str | torch.device = "auto") -> Predictor: ...
@overload
def load(
    run_dir: str | os.PathLike[str], device: str | torch.device = "auto", *, backbone: Any, tasks: Any = ()
) -> "BackbonePredictor": ...
@torch_defaults()
def load(
    run_dir: str | os.PathLike[str], device: str | torch.device = "auto", *, backbone: Any = None, tasks: Any = ()
) -> Any:
    """Opens a saved model. It runs no code from the folder, so import any plugins first.

    Args:
        run_dir: A run folder, or one written by `Predictor.save`.
        device: Where it predicts: `cpu`, `cuda`, one GPU such as `cuda:1`, or `auto` for a CUDA GPU if there is one.
        backbone: For a model on a backbone of your own: one like it, which gets the weights.
        tasks: With that, the tasks that have a head, loss or metrics of your own, as in `polytask.fit`.

    Example:
        ```python
        model = polytask.load("runs/first", device="cpu")
        model = polytask.load("runs/second", backbone=Net())
        ```
    """
    chosen, (folder, metrics) = device_named(device), _found(Path(run_dir).expanduser())
    if backbone is not None:
        from polytask.predictor.backbone import BackbonePredictor, read_network  # which would slow a table's start

        return BackbonePredictor(read_network(folder, backbone, tasks).to(chosen), metrics)
    predictor = Predictor(**read_model(folder), metrics=metrics)
    return replace(predictor, module=on_device(predictor.module, chosen), device=chosen)


def _found(folder: Path) -> tuple[Path, dict[str, Any]]:
    """Returns the folder that holds model.json, and the metrics beside that."""
    if (folder / "model.json").exists():
        return folder, {}
    if not (folder / "model").is_dir():
        unfinished = f"Its run has not finished: polytask train resume={folder}"
        fix = unfinished if (folder / "run.json").exists() else "Name the run folder that training printed."
        raise PolytaskError(f"There is no model in {folder}. {fix}")
    return folder / "model", read_stored(folder / "metrics.json") if (folder / "metrics.json").exists() else {}
