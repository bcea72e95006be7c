"""A line between a worker and a remote hand: one JSON request, its answers, and then perhaps a byte stream."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

import aiohttp

from cowhand.service import cancel
from worker.sandbox.provider import Stream

Line = aiohttp.ClientWebSocketResponse
HEARTBEAT_SECONDS = 10
CHUNK = 2**16


async def dial(http: aiohttp.ClientSession, url: str, secret: str) -> Line:
    async with asyncio.timeout(10):
        return await http.ws_connect(
            url,
            headers={"Authorization": f"Bearer {secret}"},
            heartbeat=HEARTBEAT_SECONDS,
            timeout=aiohttp.ClientWSTimeout(ws_close=1),
        )


async def socket_stream() -> tuple[Stream, socket.socket]:
    near, far = socket.socketpair()
    far.setblocking(False)
    return await asyncio.open_connection(sock=near), far


async def splice(line: Line, stream: Stream, on_text: Callable[[str], Awaitable[None]] | None = None) -> None:
    """Until either end closes. An empty message stands for the end of one direction."""
    reader, writer = stream

    async def send() -> None:
        while data := await reader.read(CHUNK):
            await line.send_bytes(data)
        await line.send_bytes(b"")

    async def receive() -> None:
        async for message in line:
            if message.type == aiohttp.WSMsgType.TEXT and on_text:
                await on_text(message.data)
            elif message.type != aiohttp.WSMsgType.BINARY:
                break
            elif message.data:
                writer.write(message.data)
                await writer.drain()
            else:
                writer.write_eof()
                sending.add_done_callback(lambda _: receiving.cancel())  # heartbeats need reading until then

    sending, receiving = asyncio.create_task(send()), asyncio.create_task(receive())
    try:
        await asyncio.wait([receiving])
    finally:
        await cancel([sending, receiving])
        writer.close()
        await line.close()
