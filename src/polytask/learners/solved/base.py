"""What a solved model is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from polytask.core.batch import Batch
from polytask.core.settings import Count, Record
from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.tables.design import Clip
from polytask.tables.transform import Transform

# For a kind of task that a model cannot fit.
USE_OTHER_MODELS = "model={model} cannot fit this kind of task: {tasks}. Use a neural model, or model=glm or lightgbm."


class DesignOptions(Record):
    """The `model.` settings of every model that reads a plain matrix."""

    scale: bool = True
    levels: Count = 100
    clip: Clip = False  # hold each column within the range of the training rows, or only its values far outside


@dataclass(frozen=True)
class Problem:
    """The encoded rows that a learner is to fit.

    Attributes:
        schema: The tasks and the inputs.
        rows: The training rows: their `inputs`, and their scaled `labels`, `observed` and `weights`, each [N, S].
        val: The validation rows, if there are any.
        seed: For all that is random.
        tick: Call it now and then, to show that work goes on.
        rounds: In a refit, the `rounds` of the first fit, to repeat without validation rows.

    Example:
        ```python
        matrix = matrix_of(problem)
        is_labelled = problem.rows.observed[:, 0].numpy()
        x, y = matrix.x[is_labelled], problem.rows.labels[is_labelled, 0]
        ```
    """

    schema: Schema
    transform: Transform
    rows: Batch
    val: Split | None
    options: DesignOptions
    seed: int
    tick: Callable[[], None]
    rounds: list[int] | None = None


@dataclass(frozen=True)
class Solved:
    """What a learner has fitted.

    Attributes:
        module: Maps `Inputs` to outputs [O, B]. It is stored as its tensors and its dict `settings`, whose `name` is
            its name in `MODULES` and whose other entries are its keyword arguments.
        schema: That of the problem, unless the learner adds outputs.
        history: The rows of history.csv.
        rounds: How long it trained, for a refit to repeat.
        summary: What it adds to metrics.json.
        learned: For learned/, the arrays of each fit, with the names in `tasks` and `features`.

    Example:
        ```python
        solved = Solved(module, problem.schema, summary={"iterations": 12})
        ```
    """

    module: nn.Module
    schema: Schema
    history: list[dict[str, Any]] = field(default_factory=list)
    rounds: list[int] = field(default_factory=lambda: [1])
    summary: dict[str, Any] = field(default_factory=dict)
    learned: dict[str, dict[str, Any]] = field(default_factory=dict)
