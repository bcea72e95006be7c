"""Turns a connection that the Docker engine has handed over into a plain asyncio stream.

asyncio cannot adopt a socket that already speaks TLS, so this drives the socket itself.
"""

import asyncio
import contextlib
import socket
import ssl
import struct
from collections.abc import Callable
from typing import Any, TypeVar

from worker.sandbox.provider import SandboxError, Stream

HEADER = struct.Struct("!BxxxI")  # stdout or stderr, length
CHUNK = 256 * 1024

T = TypeVar("T")
_pumps: set[asyncio.Task[None]] = set()


async def open_stream(attached: Any) -> Stream:
    """`attached` is what the library returns for `socket=True`. It is closed along with the stream."""
    engine = getattr(attached, "_sock", attached)
    if not isinstance(engine, socket.socket):
        attached.close()
        raise SandboxError("DOCKER_HOST must be a unix:// or tcp:// address.")
    engine.setblocking(False)
    if engine.family != socket.AF_UNIX:
        engine.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    near, far = socket.socketpair()
    far.setblocking(False)

    async def pump() -> None:
        directions = [
            asyncio.create_task(to_engine(far, engine)),
            asyncio.create_task(from_engine(engine, far)),
        ]
        try:
            await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for direction in directions:
                direction.cancel()
            await asyncio.gather(*directions, return_exceptions=True)
            with contextlib.suppress(OSError):
                engine.shutdown(socket.SHUT_RDWR)
            for each in (attached._response, attached, engine, far):
                each.close()

    task = asyncio.create_task(pump())
    _pumps.add(task)
    task.add_done_callback(_pumps.discard)
    return await asyncio.open_connection(sock=near)


async def to_engine(far: socket.socket, engine: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    while data := await loop.sock_recv(far, CHUNK):
        while data:
            data = data[await when_ready(engine.send, data, engine, loop.add_writer, loop.remove_writer) :]
        await asyncio.sleep(0)


async def from_engine(engine: socket.socket, far: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    buffer = bytearray()
    while data := await when_ready(engine.recv, CHUNK, engine, loop.add_reader, loop.remove_reader):
        buffer += data
        payloads = bytearray()
        while len(buffer) >= HEADER.size and len(buffer) >= (end := HEADER.size + HEADER.unpack_from(buffer)[1]):
            payloads += buffer[HEADER.size : end]
            del buffer[:end]
        await loop.sock_sendall(far, payloads)
        await asyncio.sleep(0)  # neither call yields while it has work


async def when_ready(
    call: Callable[[Any], T],
    argument: object,
    engine: socket.socket,
    watch: Callable[[int, Callable[[], None]], None],
    unwatch: Callable[[int], object],
) -> T:
    while True:
        with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return call(argument)
        ready = asyncio.Event()
        watch(engine.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            unwatch(engine.fileno())
