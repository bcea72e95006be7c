"""Server-sent events."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from typing import Any

from aiohttp import web

from cowhand.service import cancel
from cowhand.telemetry import record_error

HEARTBEAT_SECONDS = 5  # keeps proxies from closing a quiet stream, and notices a reader who has left
HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class Stream(web.StreamResponse):
    async def send(self, kind: str, data: object, position: int | None = None) -> None:
        mark = "" if position is None else f"id: {position}\n"
        await self.write(f"{mark}event: {kind}\ndata: {json.dumps(data)}\n\n".encode())


async def serve_stream(request: web.Request, produce: Callable[[Stream], Coroutine[Any, Any, None]]) -> Stream:
    stream = Stream(headers=HEADERS)
    await stream.prepare(request)
    producing = asyncio.create_task(produce(stream))
    try:
        while not producing.done():
            await stream.write(b"event: ping\ndata: {}\n\n")
            await asyncio.wait([producing], timeout=HEARTBEAT_SECONDS)
        producing.result()
    except ConnectionError:
        pass
    except Exception as error:  # too late for a status; the reader resumes from its position
        record_error("gateway", error)
        stream.force_close()
        if request.transport:
            request.transport.close()
    finally:
        await cancel([producing])
    return stream
