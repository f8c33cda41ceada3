"""What the routes answer, apart from HTTP."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from polytask.core.errors import DataWarning, PolytaskError
from polytask.predictor import Predictor
from polytask.predictor.outputs import takes_unseen
from polytask.predictor.predictor import plain_inputs, plain_reader, predict_chunks, predicter, with_unseen_tasks
from polytask.predictor.ranking import best_first, require_ranking
from polytask.serving.bodies import PredictBody, RankBody, Row
from polytask.serving.rows import RowChecker


class Answers:
    """One request at a time, since Python's warnings belong to the whole process."""

    def __init__(self, model: Predictor) -> None:
        self.model, self.checker = model, RowChecker(model.transform)
        self.outputs = predicter(model, None)(model.schema.blank_inputs(1)).schema
        self._warm_up()

    def _warm_up(self) -> None:
        """A row of nulls has the vocabularies and side tables indexed."""
        plain_reader(self.model).encoder.load_backbones()
        transform = self.model.transform
        task = {transform.task_column: self.model.schema.groups[0]} if transform.task_column else {}
        with suppress(PolytaskError):  # a role may refuse a null
            self.predict(PredictBody(rows=[dict.fromkeys(transform.lacking_columns()) | task]))

    def predict(self, body: PredictBody) -> dict[str, Any]:
        with _warnings() as noted:
            predicted = self._predicted(self.checker.checked(body.rows), None, body.unseen_tasks, body.coverage)
        return {"predictions": predicted.to_pylist(), "warnings": noted}

    def rank(self, body: RankBody) -> dict[str, Any]:
        require_ranking(self.model)
        context = self.checker.own_cells(body.context, "the context")
        candidates = self.checker.checked(body.candidates, context)
        if candidates and (both := context.keys() & candidates[0].keys()):
            raise PolytaskError(f"The context and the candidates both have {min(both)!r}. Remove one.")
        with _warnings() as noted:
            predicted = self._predicted(candidates, context, body.unseen_tasks)
        best = best_first(predicted, body.top)
        pairs = zip(best.tolist(), predicted.take(best).to_pylist(), strict=True)
        return {"candidates": [body.candidates[at] | row for at, row in pairs], "warnings": noted}

    def _predicted(self, rows: list[Row], context: Row | None, unseen: bool, coverage: float | None = None) -> pa.Table:
        model = with_unseen_tasks(self.model) if unseen else self.model
        if not rows:
            return self.outputs.empty_table()
        inputs = plain_inputs(self.model, rows, takes_unseen(model.module), [context] if context else None)
        if inputs is not None:
            return predicter(model, coverage)(inputs)
        rows = [row | (context or {}) for row in rows]
        self.checker.require_readable(rows)
        return pa.concat_tables(predict_chunks(model, rows, (), {}, coverage))


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """The list is filled at the end, with each message once."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
        yield messages
    messages += dict.fromkeys(str(each.message) for each in caught if each.category is DataWarning)
