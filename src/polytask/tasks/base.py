"""Defines what every kind provides. Shape letters: B or N rows, W the task's width, M members of an ensemble."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self, cast

import numpy as np
import torch
from pydantic import BeforeValidator, SerializeAsAny
from torch import Tensor

from polytask.core.bounds import SIDES
from polytask.core.errors import PolytaskError
from polytask.core.metric import Metric, Scored
from polytask.core.ranking_metrics import ranking_metrics
from polytask.core.registry import Registry
from polytask.core.settings import Record
from polytask.tasks.labels import LabelSummary, LabelType

Rule = Literal["mean", "vote", "boost"]
TIED_TO_LOSS = (
    "shares_loss",
    "takes_bounds",
    "least_squares",
    "lightgbm_objective",
    "lightgbm_labels",
    "outputs_for_mean",
    "away_from_limits",
    "sample_labels",
    "outputs_from",
)


class Task(Record):
    """Describes one thing to predict. Each kind of task is a subclass, and all other code asks the task what to do.

    A new kind sets the four class attributes that have no default, and defines `activate` and `loss`. That serves every
    network. The other methods have defaults for one number per row, or open further features: what a kind lacks is
    refused before training. Fields that a subclass adds are its settings in `data.tasks`, and are stored with a model.

    A network is trained on `(label - mean) / scale`, where a class counts as its index.

    Attributes:
        metrics: By name. A name means the same in every kind that has it.
        main_metric: What the task adds to `score`. Higher is better, and 1 is perfect.
        loss_metric: The metric that matches `loss`. It breaks ties between checkpoints.
        example: A few labels in rising order, from which the contract tests make a table.
        precedence: Kinds are asked whether they recognise a column in falling order. The built-in ones are below 0.
        likelihood_factor: The loss times this is a negative log-likelihood, for `weighting=uncertainty`.
        predicts_mean: Whether the main columns are the expectation of `label_matrix`.
        label_range: The lowest and the highest label. Any other is refused with its row, and prediction intervals end there.
        label_dtype: The type in which a label with a `label_shape` reaches `loss` and the metrics.
        least_squares: Whether its outputs are the means of the scaled labels, which linear models and `mtgp` fit.

    Example:
        ```python
        @KINDS.register("correlation")
        class Correlation(Task):
            metrics = KINDS["regression"].metrics
            main_metric, loss_metric, example = "r2", "mse", (-0.8, 0.25, 0.9)
            label_range = (-1, 1)

            def activate(self, outputs):
                return outputs.tanh()

            def loss(self, outputs, labels):
                return (outputs[:, 0].tanh() - labels).square()
        ```
    """

    metrics: ClassVar[Mapping[str, Metric]]
    main_metric: ClassVar[str]
    loss_metric: ClassVar[str]
    example: ClassVar[Sequence[Any]]
    precedence: ClassVar[int] = 0
    likelihood_factor: ClassVar[float] = 1.0
    predicts_mean: ClassVar[bool] = True
    least_squares: ClassVar[bool] = False
    label_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    label_dtype: ClassVar[torch.dtype] = torch.float32
    takes_fractions: ClassVar[bool] = True
    takes_bounds: ClassVar[bool] = False  # its loss is the squared error of its first output, so a label may be <0.5
    has_classes: ClassVar[bool] = False  # its labels are read as text, and become indices into `classes`
    class_count: ClassVar[int | None] = None  # where the kind fixes it
    is_event: ClassVar[bool] = False  # it predicts one probability, so it can have a threshold or be a funnel's step
    may_end_funnel: ClassVar[bool] = False  # its first output is the logit of a label above 0, and it predicts means
    shares_loss: ClassVar[bool] = False  # `loss` reads no field, so one call serves all tasks of this kind and width

    name: str
    kind: str
    classes: tuple[str, ...] = ()
    label_type: LabelType = "text"  # in which a predicted class is returned
    given: str | None = None  # the step before this one in a funnel
    mean: float = 0.0
    scale: float = 1.0
    has_bounds: bool = False  # some of its table's labels are
    has_std: bool = False  # a model also gives the standard deviation of its value, as its last output
    top_k: int = 0  # the k of its ranking metrics, which it has only with `data.group`
    ranks_negatives: bool = False  # whether predictions below 0 keep their order in `rank_score`, or tie

    def __new__(cls, /, **fields: Any) -> Self:
        """Makes `Task(kind=...)` an instance of that kind."""
        return cast(Self, super().__new__(kind_named(fields["kind"]) if cls is Task else cls))

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        """Keeps a derived kind from inheriting which columns its base recognises, or what holds only for that loss."""
        own = vars(cls)
        derives_from_a_kind = any("loss" in vars(base) for base in cls.__mro__[1:] if base is not Task)
        if derives_from_a_kind:
            dropped = [
                "recognises",
                "resembles",
                "precedence",
                *(TIED_TO_LOSS if "loss" in own or "activate" in own else ()),
            ]
            dropped += ["log_chances", "with_spread", "outputs_for"] if "activate" in own else []
            for name in (name for name in dropped if name not in own):
                setattr(cls, name, vars(Task)[name])
        main = getattr(cls, "metrics", {}).get(getattr(cls, "main_metric", None))
        if main and main.lower_is_better:
            raise PolytaskError(
                f"The main_metric of {cls.__name__} is {cls.main_metric}, an error, and `score` is maximised. "
                "Choose one on which higher is better."
            )

    def defines(self, ability: str) -> bool:
        """Says whether its kind has a method or a flag of this name other than that of `Task`."""
        return getattr(type(self), ability) is not getattr(Task, ability)

    # The shape of a label

    @property
    def label_shape(self) -> tuple[int, ...]:
        """Gives the shape of one row's label: `()` for a number or a class, `(2,)` for a pair, `(H, W)` for a mask.

        It is not scaled, and adds its axes to those that `loss` and the metrics get. It comes from a user's loader or,
        if the kind defines `for_pairs`, is a table's number and its qualifier.
        """
        return ()

    def has_label(self, labels: Tensor) -> Tensor:
        """Marks the rows `[B]` that count, among labels `[B, *label_shape]`. The others reach `loss` as zeros.

        By default a row counts unless all of its numbers are NaN or, in a whole-number `label_dtype`, negative.
        """
        is_missing = labels.isnan() if labels.is_floating_point() else labels < 0
        return ~is_missing.flatten(1).all(1)

    # From labels to a task

    @classmethod
    def recognises(cls, labels: LabelSummary) -> bool:
        """Says whether a column for which no `kind` is set is of this kind."""
        return False

    @classmethod
    def resembles(cls, labels: LabelSummary) -> bool:
        """Says whether to suggest this kind, before training, for a column that another kind has recognised."""
        return False

    @classmethod
    def fields_for(cls, labels: LabelSummary) -> dict[str, Any]:
        """Returns the fields that the labels decide. Raises a `PolytaskError` for settings that do not suit."""
        if labels.positive is not None or labels.has_class_weight:
            raise PolytaskError(
                f"{labels.name!r} is a number, not a class: remove `positive` and `class_weight`, or set `kind`."
            )
        return {}

    def for_pairs(self, numbers: np.ndarray, qualifiers: np.ndarray) -> Self:
        """Returns the task for a table with these numbers `[N]`, and these texts or None beside them."""
        raise NotImplementedError

    def qualifier_of(self, text: str | None) -> float:
        """Numbers what stands beside a label: `<`, `>`, a cell of the column `event`, or None.

        NaN makes the label missing. The message of a `ValueError` is shown after the row.
        """
        if text and not self.takes_bounds:
            raise ValueError(
                f"it is a bound, which the kind {self.kind} does not take. Mend it, or use kind: regression"
            )
        return SIDES[text] if text else 0

    def transformed(self, labels: Any) -> Any:
        """Moves a table's numbers, an array or a tensor, to the scale on which they are fitted and scored."""
        return labels

    def in_units(self, values: Any) -> Any:
        """Undoes `transformed`."""
        return values

    def scaled_to(self, mean: float, deviation: float) -> Self:
        """Returns the task for training labels that have this mean and standard deviation."""
        return self

    def check_labels(self, labels: np.ndarray) -> None:
        """Raises a `PolytaskError` for labels `[N]` that this kind cannot have. Missing ones are NaN."""

    def check_range(self, labels: np.ndarray, where: Callable[[int], str]) -> None:
        """Refuses the first of the labels `[N]` that is outside `label_range`. `where` names its row."""
        low, high = self.label_range
        is_wrong = (labels < low) | (labels > high)
        if not self.takes_fractions:
            is_wrong |= labels % 1 > 0
        if is_wrong.any():
            row = int(is_wrong.argmax())
            span = f"from {low:g} to {high:g}" if high < math.inf else f"from {low:g} up"
            raise PolytaskError(
                f"Task {self.name!r} has the label {labels[row]:.10g} in {where(row)}, and the kind {self.kind} takes "
                f"{'numbers' if self.takes_fractions else 'whole numbers'} {span}. Mend it, leave it empty, or change the kind."
            )

    @property
    def exposure_column(self) -> str | None:
        """Names the column whose log is added to the outputs, as an offset."""
        return None

    def describe(self) -> str:
        """Gives a few words for the table that is printed before training."""
        return "numbers"

    # In a network

    @property
    def width(self) -> int:
        """Says how many numbers a model puts out for this task."""
        return 1

    def link(self, raw: Tensor) -> Tensor:
        """Maps what a network's last layer gives `[W, B]` to its outputs. Other models give the outputs directly."""
        return raw

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Maps outputs `[tasks, W, B]` and scaled labels `[tasks, B]` to losses `[tasks, B]`. Missing labels are masked."""
        raise NotImplementedError

    def activate(self, outputs: Tensor) -> Tensor:
        """Maps a model's outputs `[W, B]` to predictions `[W, B]`: probabilities, or values in the label's units."""
        raise NotImplementedError

    def outputs_for(self, predictions: Tensor) -> Tensor:
        """Undoes `activate`, for `data.known`. By default it rests on `outputs_for_mean`."""
        return self.outputs_for_mean(self.away_from_limits((predictions.T - self.mean) / self.scale, 1e-12)).T

    def initial_bias(self, bias: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """Replaces the output layer's random `bias` `[tasks, W]`, given the scaled training labels `[N]`."""
        return bias

    def sample_labels(self, outputs: Tensor, random: torch.Generator) -> Tensor:
        """Draws scaled labels `[B]` from the distribution that `loss` implies, for `strategy.fisher=sampled`."""
        raise NotImplementedError

    def combine(self, outputs: Tensor, weights: Tensor, rule: Rule) -> Tensor:
        """Combines the members' outputs `[M, W, B]` by their weights `[M, 1, B or 1]` into an ensemble's, `[W, B]`."""
        return (weights * outputs).sum(0)

    def outputs_from(self, other: Self, outputs: Tensor) -> Tensor:
        """Converts outputs `[W, B]` from the scale of `other` to this task's. Folds need it with `scaled_to`."""
        return outputs

    # In trees and linear models

    def label_matrix(self, labels: np.ndarray) -> np.ndarray:
        """Turns labels `[N]` into a number for each main column."""
        return labels[:, None]

    def lightgbm_objective(self) -> dict[str, Any] | list[dict[str, Any]]:
        """Gives the parameters under which LightGBM's raw scores are the outputs. A list has a model per output."""
        raise NotImplementedError

    def lightgbm_labels(self, labels: np.ndarray) -> list[np.ndarray]:
        """Gives what each LightGBM model fits in place of the scaled labels `[N]`. NaN leaves a row out."""
        return [labels]

    def outputs_for_mean(self, means: Tensor) -> Tensor:
        """Returns the outputs `[B, W]` that predict these means of the scaled `label_matrix`. The forests need it."""
        raise NotImplementedError

    def away_from_limits(self, means: Tensor, floor: float) -> Tensor:
        """Keeps the means `[B, W]` `floor` away from values such as 0, for which `outputs_for_mean` is infinite."""
        return means

    # In calibration and prediction intervals

    def log_chances(self, predictions: Tensor) -> Tensor:
        """Maps predictions `[W, B]` to each class's log-probability `[C, B]`. Calibration needs it and the next two."""
        raise NotImplementedError

    def logits(self, outputs: Tensor) -> Tensor:
        """Maps outputs `[..., W, B]` to a logit for each class, `[..., C, B]`."""
        raise NotImplementedError

    def outputs_for_logits(self, logits: Tensor) -> Tensor:
        """Maps logits `[C, B]` back to outputs `[W, B]`."""
        raise NotImplementedError

    def spread_factors(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Finds the factors `[W]` with which `with_spread` calibrates these held-out predictions `[N, W]`."""
        raise NotImplementedError

    def with_spread(self, outputs: Tensor, factors: Tensor) -> Tensor:
        """Spreads outputs or predictions `[W, B]` by the factors of `spread_factors`."""
        raise NotImplementedError

    @property
    def has_probabilities(self) -> bool:
        """Says whether calibration applies to the chances of its classes."""
        return self.defines("log_chances")

    @property
    def has_spread(self) -> bool:
        """Says whether calibration applies to the spread of its predictions, as it does to quantiles."""
        return self.defines("with_spread")

    @property
    def predicts_number(self) -> bool:
        """Says whether its first column is the mean of its labels, around which `coverage` puts an interval."""
        return self.predicts_mean and not self.has_classes and (self.main_columns[0] == "" or self.defines("in_units"))

    # In rankings

    @property
    def can_rank(self) -> bool:
        """Says whether `relevance` and `gains` mean something for it."""
        return self.is_event or not self.has_classes

    def relevance(self, predicted: Any) -> Any:
        """Maps the main columns, an array or a tensor, to the number `[N]` by which rows are ranked and combined."""
        if predicted.ndim == 1:
            return predicted
        return predicted[:, self.main_columns.index("") if "" in self.main_columns else 0]

    def gains(self, labels: np.ndarray) -> np.ndarray:
        """Says what a row with each label `[N]` is worth in a ranking."""
        return labels

    @property
    def all_metrics(self) -> Mapping[str, Metric]:
        """Lists its kind's `metrics`, and the ranking metrics that it has."""
        ranking = ranking_metrics(self.top_k) if self.top_k and self.can_rank else {}
        return {**self.metrics, **{name: metric for name, metric in ranking.items() if name not in self.metrics}}

    # In tables of predictions

    @property
    def main_columns(self) -> list[str]:
        """Lists what follows the task's name in the first columns of its predictions, which are scored and exported."""
        return [""]

    def main(self, predictions: Any) -> Any:
        """Picks the main columns of predictions `[N, W]`, an array or a tensor. A single one is `[N]`."""
        columns = len(self.main_columns)
        return predictions[:, 0] if columns == 1 else predictions[:, :columns]

    def columns(self, predictions: np.ndarray, threshold: float | None) -> dict[str, Any]:
        """Returns the columns that `predict` gives for predictions `[N, W]`, each by what follows the task's name."""
        return dict(zip(self.main_columns, predictions.T, strict=False))

    def exported(self, predictions: Tensor) -> dict[str, Tensor]:
        """Returns an export's outputs for predictions `[N, W]`, each by what follows the task's name."""
        return {"": self.main(predictions)}

    def label_column(self, labels: np.ndarray) -> Any:
        """Gives labels `[N]` in the terms of the predictions, for `predictions/*.parquet`."""
        return np.ma.masked_invalid(self.in_units(labels))

    def stored_columns(self, predictions: np.ndarray, qualifiers: np.ndarray) -> dict[str, Any]:
        """Gives what `predictions/*.parquet` has besides, for a task whose labels have qualifiers `[N]`."""
        return {".bound": np.array([None, ">", "<"])[qualifiers]} if qualifiers.any() else {}

    def counted(self, rows: Scored) -> dict[str, int]:
        """Counts what its metrics rest on, besides the rows and the classes."""
        return {} if rows.sides is None else {"bounds": int(np.count_nonzero(rows.sides))}

    def calibration_pairs(self, column: Callable[[str], np.ndarray]) -> tuple[np.ndarray, np.ndarray] | None:
        """Gives the report what was predicted, and what should equal that on average. `column` reads stored ones."""
        is_a_mean = self.predicts_mean and self.main_columns[0] == ""
        return (column(""), column(".label")) if is_a_mean else None


KINDS: Registry[Task] = Registry("task kind", "polytask.tasks")
"""The kinds of task, by the name that `kind` takes in `data.tasks`."""


def kind_named(name: str) -> type[Task]:
    return cast(type[Task], KINDS[name])


def settings_of_kind(name: object) -> list[str]:
    """Lists the fields that a kind adds. There are none if `name` is not text."""
    fields = kind_named(name).model_fields if isinstance(name, str) else {}
    return [field for field in fields if field not in Task.model_fields]


def kinds_by_precedence() -> dict[str, type[Task]]:
    names = sorted(KINDS.names(), key=lambda name: -kind_named(name).precedence)
    return {name: kind_named(name) for name in names}


def _of_its_kind(task: Any) -> Any:
    return Task(**task) if isinstance(task, Mapping) else task


AnyTask = Annotated[SerializeAsAny[Task], BeforeValidator(_of_its_kind)]  # a field that keeps its task's own fields
