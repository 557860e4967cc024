"""JSON in and out, and how a failure reaches the client."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping

import msgspec
import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from predictors.records import RecordError

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 256 * 1024
RETRY_SOON = {"Retry-After": "2"}
_BODY_SECONDS = 30


class RequestError(Exception):
    """Becomes `{"error": message}`, with the `details` beside it."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None, **details: object) -> None:
        super().__init__(message)
        self.status, self.headers, self.details = status, headers, details


def try_later(message: str) -> RequestError:
    return RequestError(503, f"{message}; try again shortly", RETRY_SOON)


def reply(data: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    body = orjson.dumps(msgspec.to_builtins(data), option=orjson.OPT_APPEND_NEWLINE)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


async def read_body(request: web.Request, most_bytes: int = MAX_BODY_BYTES) -> bytes:
    """The limit applies after decompression."""
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            return await request.clone(client_max_size=most_bytes).read()
    except TimeoutError:
        raise RequestError(408, f"the body did not arrive within {_BODY_SECONDS} s") from None


async def read_json(request: web.Request) -> object:
    try:
        return orjson.loads(await read_body(request))
    except orjson.JSONDecodeError as error:
        raise RequestError(400, f"the body is not JSON: {error}") from None


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RequestError as error:
        return reply({"error": str(error), **error.details}, error.status, error.headers)
    except (RecordError, web.RequestPayloadError, ConnectionError) as error:
        return reply({"error": str(error)}, 400)
    except web.HTTPError as error:
        allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        return reply({"error": error.text}, error.status, allowed)
    except Exception as error:
        log.exception("%s %s failed: %r", request.method, request.rel_url.raw_path, error)
        return reply({"error": "internal error; the service's log has the cause"}, 500)
