"""One end of a proxied connection: HTTP events or raw bytes, a chunk at a time."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import h11

CHUNK_BYTES = 64 * 1024
MAX_HEADER_BYTES = 64 * 1024
LINGER_SECONDS = 2


class Peer:
    def __init__(
        self,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        role: type[h11.CLIENT] | type[h11.SERVER],
    ) -> None:
        self.reader, self.writer = streams
        if self.writer.can_write_eof():
            # A write then ends only once the kernel has it all, so abort() loses nothing.
            self.writer.transport.set_write_buffer_limits(0)
        self.http = h11.Connection(role, max_incomplete_event_size=MAX_HEADER_BYTES)
        self.on_activity: Callable[[], None] = lambda: None

    @classmethod
    async def accept(cls, connection: socket.socket) -> Self:
        """asyncio takes the server's part in TLS only for a stream that was handed to a callback."""
        accepted: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader, lambda *streams: accepted.append(streams))
        await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, connection)
        return cls(accepted[0], h11.SERVER)

    async def start_tls(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """HTTP starts afresh inside it."""
        await self.writer.start_tls(context, server_hostname=server_name)
        self.http = h11.Connection(self.http.our_role, max_incomplete_event_size=MAX_HEADER_BYTES)

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self._read())
        return event

    async def send(self, *events: h11.Event) -> None:
        await self._write(b"".join(self.http.send(event) or b"" for event in events))

    async def copy_body_to(self, other: "Peer") -> None:
        while isinstance(event := await self.receive(), h11.Data):
            await other.send(event)
        await other.send(h11.EndOfMessage())

    async def copy_bytes_to(self, other: "Peer") -> None:
        await other._write(self.http.trailing_data[0])
        while data := await self._read():
            await other._write(data)
        if other.writer.can_write_eof():
            other.writer.write_eof()
        else:
            other.writer.close()

    async def finish(self) -> None:
        """Closing with input unread would reset the connection, and could lose the answer."""
        if not self.writer.can_write_eof():
            self.writer.close()
            return await self.writer.wait_closed()
        self.writer.write_eof()
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while await self.reader.read(CHUNK_BYTES):
                    pass

    def abort(self) -> None:
        self.writer.transport.abort()

    async def _read(self) -> bytes:
        data = await self.reader.read(CHUNK_BYTES)
        self.on_activity()
        return data

    async def _write(self, data: bytes) -> None:
        if data:
            self.writer.write(data)
            await self.writer.drain()
