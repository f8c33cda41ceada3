"""Answers the bodies of requests, and knows nothing of HTTP."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError, noted, unshown_warnings
from polytask.predictor import Predictor
from polytask.predictor.predicting import columns_for, encoded_chunks, plain_inputs, plain_reader
from polytask.predictor.ranking import best_first, require_ranking
from polytask.predictor.table_model import with_unseen_tasks
from polytask.serving.bodies import PredictBody, RankBody, Row
from polytask.serving.rows import RowChecker
from polytask.tables.scoring import opened
from polytask.trained.outputs import takes_unseen

Answer = dict[str, Any] | Exception


class Encoded(NamedTuple):
    body: PredictBody | RankBody
    inputs: Inputs
    warnings: list[str]


class Answers:
    """Answers requests for one thread at a time, since Python's warnings belong to the whole process."""

    def __init__(self, model: Predictor) -> None:
        self.model, self.checker = model, RowChecker(model.transform)
        self.outputs = columns_for(model, model.schema.blank_inputs(1)).schema
        self._warm_up()

    def _warm_up(self) -> None:
        """Encodes a row of nulls, which has the vocabularies and side tables indexed."""
        transform = self.model.transform
        plain_reader(self.model).encoder.load_backbones()
        task = {transform.task_column: self.model.schema.groups[0]} if transform.task_column else {}
        with suppress(PolytaskError):  # a role may refuse a null
            self._encoded(PredictBody(rows=[dict.fromkeys(transform.lacking_columns()) | task]))

    def __call__(self, bodies: Sequence[PredictBody | RankBody]) -> list[Answer]:
        """Reads each body on its own. Those with the same options then take one pass, which costs about as much as one.

        Whatever goes wrong with a request is the answer to that one alone.
        """
        answers: dict[int, Answer] = {}
        alike: defaultdict[tuple[bool, float | None], dict[int, Encoded]] = defaultdict(dict)
        for at, body in enumerate(bodies):
            try:
                encoded = self._encoded(body)
                alike[body.unseen_tasks, getattr(body, "coverage", None)][at] = encoded
            except Exception as error:
                answers[at] = error
        for options, requests in alike.items():
            answers |= zip(requests, self._together(list(requests.values()), *options), strict=True)
        return [answers[at] for at in range(len(bodies))]

    def _together(self, requests: list[Encoded], unseen_tasks: bool, coverage: float | None) -> list[Answer]:
        """Predicts for all requests in one pass. If that fails, each request gets its own."""
        answers: list[Answer] = []
        try:
            together = Inputs.concatenate([request.inputs for request in requests])
            predicted, start = columns_for(self._scorer(unseen_tasks), together, coverage), 0
            for body, inputs, messages in requests:
                answers.append(_answer(body, predicted.slice(start, inputs.rows)) | {"warnings": messages})
                start += inputs.rows
        except Exception as error:
            if len(requests) == 1:
                return [error]
            return [self._together([request], unseen_tasks, coverage)[0] for request in requests]
        return answers

    def _scorer(self, unseen_tasks: bool) -> Predictor:
        return with_unseen_tasks(self.model) if unseen_tasks else self.model

    def _encoded(self, body: PredictBody | RankBody) -> Encoded:
        if isinstance(body, RankBody):
            require_ranking(self.model)
            context = self.checker.own_cells(body.context, "the context")
            rows = self.checker.checked(body.candidates, context)
        else:
            context, rows = {}, self.checker.checked(body.rows, {})
        with unshown_warnings(), noted() as messages:
            inputs = self._inputs(rows, context, self._scorer(body.unseen_tasks))
        return Encoded(body, inputs, messages)

    def _inputs(self, rows: list[Row], context: Row, scorer: Predictor) -> Inputs:
        if not rows:
            return scorer.schema.blank_inputs(0)
        inputs = plain_inputs(self.model, rows, takes_unseen(scorer.module), [context] if context else None)
        if inputs is not None:
            return inputs
        with opened([row | context for row in rows], scorer.transform, {}, every_row=True) as table:
            self.checker.require_readable(table, [*rows[0], *context])
            return Inputs.concatenate(list(encoded_chunks(scorer, table)))


def _answer(body: PredictBody | RankBody, predicted: pa.Table) -> dict[str, Any]:
    if isinstance(body, PredictBody):
        return {"predictions": predicted.to_pylist()}
    best = best_first(predicted, body.top)
    pairs = zip(best.tolist(), predicted.take(best).to_pylist(), strict=True)
    return {"candidates": [body.candidates[at] | row for at, row in pairs]}
