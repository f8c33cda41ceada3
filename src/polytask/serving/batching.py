"""Requests that wait at the same time are answered together. None waits for others to come."""

import asyncio
from typing import Any, NamedTuple

from polytask.serving.answers import Answers
from polytask.serving.bodies import PredictBody, RankBody

SHORT_BYTES = 100_000  # more work than this gets a thread, so that /health still answers


class Waiting(NamedTuple):
    body: PredictBody | RankBody
    size: int
    answer: asyncio.Future[dict[str, Any]]


class Batcher:
    def __init__(self, answers: Answers) -> None:
        self.answers = answers
        self._waiting: list[Waiting] = []
        self._worker: asyncio.Task[None] | None = None

    async def answer(self, body: PredictBody | RankBody, size: int) -> dict[str, Any]:
        """`size` is the body's, in bytes."""
        self._waiting.append(waiting := Waiting(body, size, asyncio.Future()))
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.shield(waiting.answer)

    async def _work(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            bodies, is_short = [each.body for each in batch], sum(each.size for each in batch) <= SHORT_BYTES
            found: list[Any]
            try:
                found = self.answers(bodies) if is_short else await asyncio.to_thread(self.answers, bodies)
            except Exception as fault:  # each of these requests gets a 500, and the next ones are served
                found = [fault] * len(batch)
            for each, answer in zip(batch, found, strict=True):
                if isinstance(answer, Exception):
                    each.answer.set_exception(answer)
                else:
                    each.answer.set_result(answer)
