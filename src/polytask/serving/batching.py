"""Requests that wait at the same time are answered together. None waits for others to come."""

import asyncio
from typing import Any, NamedTuple

from polytask.serving.answers import Answers
from polytask.serving.bodies import PredictBody, RankBody


class Waiting(NamedTuple):
    body: PredictBody | RankBody
    answer: asyncio.Future[dict[str, Any]]


class Batcher:
    def __init__(self, answers: Answers) -> None:
        self.answers = answers
        self._waiting: list[Waiting] = []
        self._worker: asyncio.Task[None] | None = None

    async def answer(self, body: PredictBody | RankBody) -> dict[str, Any]:
        self._waiting.append(waiting := Waiting(body, asyncio.Future()))
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.shield(waiting.answer)

    async def _work(self) -> None:
        """Runs the model in a thread, so that /health answers meanwhile. Even a short request may be slow."""
        while self._waiting:
            batch, self._waiting = self._waiting, []
            found = await asyncio.to_thread(self.answers, [waiting.body for waiting in batch])
            for waiting, answer in zip(batch, found, strict=True):
                if isinstance(answer, Exception):
                    waiting.answer.set_exception(answer)
                else:
                    waiting.answer.set_result(answer)
