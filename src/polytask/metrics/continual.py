"""Measures what a model that learns its tasks in order remembers of each."""

from collections.abc import Sequence
from typing import Any

from polytask.metrics.scores import Scores, mean
from polytask.metrics.values import main_value

Matrix = list[list[float | None]]


def forgetting(matrix: Matrix, learned_at: Sequence[int]) -> float | None:
    """Averages how far each task has fallen from its best value since its own stage (Chaudhry et al. 2018)."""
    falls = []
    for column, stage in zip(zip(*matrix, strict=True), learned_at, strict=True):
        *earlier, final = column[stage:]
        if earlier and None not in column[stage:]:
            falls.append(max(earlier) - final)
    return mean(falls)


def continual_report(stages: Sequence[tuple[Sequence[str], Scores]]) -> dict[str, Any]:
    """Takes each stage's tasks and the scores after it. A matrix has a row per stage and a column per task."""
    learned_at = {task: number for number, (tasks, _) in enumerate(stages) for task in tasks}

    def part(matrix: Matrix) -> dict[str, Any]:
        return {"matrix": matrix, "forgetting": forgetting(matrix, list(learned_at.values()))}

    metrics = [[scores.tasks[task] for task in learned_at] for _, scores in stages]
    report = {"tasks": list(learned_at), "stages": [list(tasks) for tasks, _ in stages]}
    report |= part([[main_value(task) for task in row] for row in metrics])
    if all("accuracy" in task for task in metrics[0]):
        return report | {"accuracy": part([[task["accuracy"] for task in row] for row in metrics])}
    return report
