"""The HTTP routes of `serve`. Requests are scored one at a time, on the event loop, which bounds memory."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from gainjax.errors import UserError
from gainjax.predictor import Predictor

MOST_BYTES = 4 << 20
MOST_ROWS = 4096
MAX_BUFFERED_BYTES = 16 * MOST_BYTES  # of all the bodies that are being received
BODY_TIMEOUT_SECONDS = 30
FORMS = 'the body must be {"rows": [{…}, …]} or {"context": {…}, "candidates": [{…}, …]}'


def application(predictor: Predictor) -> Starlette:
    """An ASGI application, with everything compiled."""
    predictor.warm_up()
    body_reader = BodyReader()

    async def predict(request: Request) -> Response:
        context, rows = _rows(await body_reader.read_json(request))
        try:
            return _json({"probabilities": predictor.rank(context, rows).tolist()})
        except UserError as error:
            raise HTTPException(422, str(error)) from None

    async def health(request: Request) -> Response:
        return _json({"status": "ready"})

    async def schema(request: Request) -> Response:
        return _json(_schema(predictor))

    async def refusal(request: Request, error: Any) -> Response:
        return _json({"error": error.detail}, error.status_code, error.headers)

    routes = [Route("/predict", predict, methods=["POST"]), Route("/health", health), Route("/schema", schema)]
    return Starlette(routes=routes, exception_handlers={HTTPException: refusal})


class BodyReader:
    """Receives request bodies, and limits the size and duration of each and the total size of concurrent ones."""

    def __init__(self) -> None:
        self._buffered_bytes = 0

    async def read_json(self, request: Request) -> Any:
        """Returns the parsed body of `request`, or raises an `HTTPException`."""
        body, too_large = bytearray(), HTTPException(413, f"the body is over the limit of {MOST_BYTES:,} bytes")
        if int(request.headers.get("content-length", 0)) > MOST_BYTES:
            raise too_large
        try:
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                async for part in request.stream():
                    body += part
                    self._buffered_bytes += len(part)
                    if len(body) > MOST_BYTES:
                        raise too_large
                    if self._buffered_bytes > MAX_BUFFERED_BYTES:
                        raise HTTPException(503, f"concurrent bodies exceed {MAX_BUFFERED_BYTES:,} bytes; retry later")
            return json.loads(body)
        except TimeoutError:
            message = f"the body did not arrive within the timeout of {BODY_TIMEOUT_SECONDS} s"
            raise HTTPException(408, message, {"Connection": "close"}) from None
        except (ValueError, RecursionError, ClientDisconnect) as error:
            raise HTTPException(400, f"the body is not JSON: {str(error)[:100]}") from None
        finally:
            self._buffered_bytes -= len(body)
            body.clear()  # a traceback may keep this frame alive


def _rows(body: Any) -> tuple[dict[str, Any], list[Any]]:
    match body:
        case {"rows": list(rows), **rest} if not rest:
            context: dict[str, Any] = {}
        case {"context": dict(context), "candidates": list(rows), **rest} if not rest:
            pass
        case _:
            raise HTTPException(422, FORMS)
    if len(rows) > MOST_ROWS:
        raise HTTPException(413, f"{len(rows):,} rows are over the limit of {MOST_ROWS:,}")
    return context, rows


def _schema(predictor: Predictor) -> dict[str, Any]:
    recipe, history = predictor.encoder.recipe, predictor.encoder.recipe.history
    looked_up = {name: side.on for side in reversed(predictor.encoder.sides.tables) for name in side.columns}
    fields = [
        {"field": spec.name, "column": spec.source, "kind": type(spec).__name__, "or_by": looked_up.get(spec.source)}
        for spec in recipe.fields
    ]
    lists = {"columns": history.as_lists().list_columns, "or_by": history.sources if history.events else None}
    return {
        "model": predictor.config.model.name,
        "fields": fields,
        "history": lists | {"length": history.length} if history.fields else None,
        "limits": {"bytes": MOST_BYTES, "rows": MOST_ROWS},
    }


def _json(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(content), status, headers, media_type="application/json")
