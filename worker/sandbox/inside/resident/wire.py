"""Many flow-controlled channels on one stream. The worker uses this module too.

A request is a channel that the worker opens, and a loopback connection is one that the resident opens.
"""

from __future__ import annotations

import asyncio
import contextlib
import io
import itertools
import json
import struct
from collections.abc import Callable
from typing import Any

from . import MB

HEADER = struct.Struct("!BQI")  # kind, channel, length
NUMBER = struct.Struct("!I")
OPEN, DATA, CREDIT, END, CLOSE = range(5)
MAX_FRAME = 64 * 1024
WINDOW = 512 * 1024
MAX_UNSENT = 32 * MB
MAX_TUNNELS = 64


class ProtocolError(Exception):
    pass


class Channel:
    """A byte stream each way. A sender may be at most WINDOW bytes ahead of its reader."""

    def __init__(self, wire: Wire, number: int) -> None:
        self.wire = wire
        self.number = number
        self.inbox = bytearray()
        self.may_send = WINDOW
        self.may_receive = WINDOW
        self.uncredited = 0
        self.sent_end = False
        self.received_end = False
        self.closed = False
        self.changed = asyncio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        while not (self.closed or condition()):
            self.changed.clear()
            await self.changed.wait()

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            await self.until(lambda: self.may_send)
            await self.wire.drain()
            if self.closed:
                raise ConnectionResetError("the channel is closed")
            size = min(len(rest), self.may_send, MAX_FRAME)
            self.may_send -= size
            self.wire.send(DATA, self.number, bytes(rest[:size]))
            rest = rest[size:]

    async def receive(self, most: int = MAX_FRAME) -> bytes:
        """The next bytes, or none once the other side has ended."""
        await self.until(lambda: self.inbox or self.received_end)
        if not (self.inbox or self.received_end):
            raise ConnectionResetError("the channel is closed")
        data = bytes(self.inbox[:most])
        del self.inbox[:most]
        self.uncredited += len(data)
        if self.uncredited >= WINDOW // 4 and not self.closed:
            self.wire.send(CREDIT, self.number, NUMBER.pack(self.uncredited))
            self.may_receive += self.uncredited
            self.uncredited = 0
        return data

    async def read(self, size: int) -> bytes:
        """`size` bytes, or fewer if the other side ends first."""
        buffer = io.BytesIO()
        while buffer.tell() < size and (data := await self.receive(size - buffer.tell())):
            buffer.write(data)
        return buffer.getvalue()

    async def send_fields(self, fields: dict[str, Any]) -> None:
        encoded = json.dumps(fields).encode()
        await self.send(NUMBER.pack(len(encoded)) + encoded)

    async def read_fields(self, limit: int) -> dict[str, Any]:
        try:
            (size,) = NUMBER.unpack(await self.read(NUMBER.size))
            fields = json.loads(await self.read(size)) if size <= limit else None
        except (struct.error, ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise ProtocolError("a malformed or oversized message")
        return fields

    def end(self) -> None:
        if not self.closed:
            self.wire.send(END, self.number)
        self.sent_end = True
        self.changed.set()

    def close(self) -> None:
        if not self.closed:
            self.wire.send(CLOSE, self.number)
            self.take(CLOSE, b"")

    def take(self, kind: int, payload: bytes) -> None:
        if kind == DATA and len(payload) <= self.may_receive and not self.received_end:
            self.may_receive -= len(payload)
            self.inbox += payload
        elif kind == CREDIT and len(payload) == NUMBER.size:
            self.may_send += NUMBER.unpack(payload)[0]
        elif kind == END:
            self.received_end = True
        elif kind == CLOSE:
            self.closed = True
            del self.wire.channels[self.number]
        else:
            raise ProtocolError("a frame that its channel does not allow")
        self.changed.set()

    async def splice(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Carry a connection both ways until both have ended or either breaks."""

        async def outward() -> None:
            try:
                while data := await reader.read(MAX_FRAME):
                    await self.send(data)
                self.end()
            except OSError:
                self.close()

        writer.transport.set_write_buffer_limits(0)  # so that nothing is unsent after drain()
        sending = asyncio.ensure_future(outward())
        try:
            with contextlib.suppress(OSError):
                while data := await self.receive():
                    writer.write(data)
                    await writer.drain()
                writer.write_eof()
                await self.until(lambda: self.sent_end)
        finally:
            sending.cancel()
            writer.close()
            if writer.transport.get_write_buffer_size():
                writer.transport.abort()
            self.close()


class Wire:
    """One end of the stream. The worker numbers its channels from 1 and the resident from 2, in twos."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, first: int) -> None:
        self.reader = reader
        self.writer = writer
        self.parity = first % 2
        self.numbers = itertools.count(first, 2)
        self.channels: dict[int, Channel] = {}
        self.outbox = bytearray()
        self.draining = asyncio.Lock()
        self.closed = False

    def open(self, purpose: str) -> Channel:
        if self.closed:
            raise ConnectionResetError("the stream is closed")
        number = next(self.numbers)
        self.channels[number] = Channel(self, number)
        self.send(OPEN, number, purpose.encode())
        return self.channels[number]

    def send(self, kind: int, number: int, payload: bytes = b"") -> None:
        if not self.outbox:  # the frames of a small message leave in one write
            asyncio.get_running_loop().call_soon(self.flush)
        self.outbox += HEADER.pack(kind, number, len(payload)) + payload
        if len(self.outbox) >= MAX_FRAME:
            self.flush()

    def flush(self) -> None:
        if self.outbox and not self.writer.is_closing():
            self.writer.write(bytes(self.outbox))
        self.outbox.clear()

    async def drain(self) -> None:
        async with self.draining:  # Python 3.8 allows one waiter
            await self.writer.drain()

    async def serve(self, accept: Callable[[Channel, bytes], None]) -> None:
        """Deliver frames until the stream breaks (OSError, EOFError) or the peer breaks a rule."""
        for count in itertools.count(1):
            kind, number, length = HEADER.unpack(await self.reader.readexactly(HEADER.size))
            if kind > CLOSE or length > MAX_FRAME:
                raise ProtocolError("a malformed or oversized frame")
            payload = await self.reader.readexactly(length)
            if self.closed:
                return
            if kind == OPEN:
                if number % 2 == self.parity or number in self.channels:
                    raise ProtocolError("a channel number that is not the sender's to use")
                self.channels[number] = Channel(self, number)
                accept(self.channels[number], payload)
            elif number in self.channels:  # otherwise it crossed our CLOSE
                self.channels[number].take(kind, payload)
            if count % 32 == 0:
                if self.writer.transport.get_write_buffer_size() > MAX_UNSENT:
                    raise ProtocolError("frames, while reading none")
                await asyncio.sleep(0)  # reading what is already buffered never yields

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.writer.transport.abort()
            for channel in list(self.channels.values()):
                channel.take(CLOSE, b"")
