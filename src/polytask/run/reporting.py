"""Writes a run's report once its model is safe. A failure here costs only the report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from polytask.core.errors import first_line, warn
from polytask.nn.tuned import tuned_backbones
from polytask.predictor import Predictor
from polytask.predictor.analysis import task_correlation
from polytask.predictor.explaining.effects import effects_of
from polytask.predictor.modules.informed import uninformed
from polytask.report.learned import write_learned
from polytask.report.run import RunReport
from polytask.tables.dataset import TableDataset

RELATED_TASKS = 200  # with more, showing every task the same rows would take longer than training


@contextmanager
def warning_on_failure(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warn(f"Could not write {what}: {first_line(error)}. The models and their metrics are saved.")


def write_report(folder: Path, model: Predictor, data: TableDataset) -> None:
    with warning_on_failure("learned/"):
        tasks = np.array([task.name for task in model.schema.tasks])
        learned = model.learned
        if not learned and 1 < len(tasks) <= RELATED_TASKS:
            learned = {
                "": {"tasks": tasks, "task_correlation": task_correlation(uninformed(model), data.train.rows.inputs)}
            }
        if learned:
            write_learned(folder / "learned", learned)
    effects = {}
    with warning_on_failure("the columns' effects"):
        if not model.schema.image and not tuned_backbones(model.module):  # which would take long, to say little
            effects = effects_of(uninformed(model), data.train.rows.inputs)
    with warning_on_failure("report.html"):
        RunReport(folder).write(effects)
