"""Defines the routes."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from polytask.core.errors import PolytaskError
from polytask.predictor import Predictor
from polytask.serving.answers import Answers
from polytask.serving.batching import Batcher
from polytask.serving.bodies import MOST_BYTES, PredictBody, RankBody, TooLargeError, parsed
from polytask.serving.description import operation, prediction_schema, row_schema
from polytask.serving.guards import KnownHosts, require_json, token_guard
from polytask.serving.page import api_page


def application(model: Predictor, token: str | None, hosts: Sequence[str] = (), is_local: bool = True) -> FastAPI:
    """Builds the app. `hosts` are further names for it, and `is_local` says that only this machine can connect."""
    answers = Answers(model)
    row, prediction = row_schema(model.transform, model.schema.groups), prediction_schema(answers.outputs)
    batcher = Batcher(answers)
    guards = [Depends(token_guard(token))] if token else []
    app = FastAPI(title="polytask", version=version("polytask"), docs_url=None, redoc_url=None)
    app.add_middleware(KnownHosts, hosts=hosts, is_local=is_local)

    async def answered(request: Request, kind: type[PredictBody | RankBody]) -> Response:
        require_json(request.headers)
        answer = await batcher.answer(parsed(kind, await _content(request)))
        return Response(to_json(answer, inf_nan_mode="null"), media_type="application/json")

    @app.post("/predict", dependencies=guards, openapi_extra=operation(PredictBody, row, "predictions", prediction))
    async def predict(request: Request) -> Response:
        """Predicts every task, for each row in order."""
        return await answered(request, PredictBody)

    @app.post("/rank", dependencies=guards, openapi_extra=operation(RankBody, row, "candidates", prediction))
    async def rank(request: Request) -> Response:
        """Orders the candidates for one context, the best first. The model must have been trained with `combine`."""
        return await answered(request, RankBody)

    @app.get("/schema", dependencies=guards)
    async def schema() -> dict[str, Any]:
        """Describes a row and a prediction as JSON Schema."""
        return {"row": row, "prediction": prediction}

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is loaded and warm."""
        return {"status": "ok"}

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return api_page(app.openapi(), row, prediction)

    @app.exception_handler(PolytaskError)
    async def refuse(_: Request, error: PolytaskError) -> Response:
        return JSONResponse({"detail": str(error)}, 413 if isinstance(error, TooLargeError) else 422)

    @app.exception_handler(ClientDisconnect)
    async def drop(_: Request, __: ClientDisconnect) -> Response:
        return Response(status_code=400)

    return app


async def _content(request: Request) -> bytes:
    """Reads the body, and stops at the limit."""
    chunks, size, declared = [], 0, int(request.headers.get("content-length", 0))
    if declared <= MOST_BYTES:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > MOST_BYTES:
                break
    if max(size, declared) > MOST_BYTES:
        raise TooLargeError(f"A request may have at most {MOST_BYTES // 2**20} MiB. Send its rows in several.")
    return b"".join(chunks)
