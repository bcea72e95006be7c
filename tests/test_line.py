"""The byte stream between a worker and a remote hand."""

import asyncio
import random

import aiohttp
from aiohttp import web

from tests.packages import serve
from worker.remote.line import CHUNK, WINDOW, dial, socket_stream, splice


async def stream_and_its_end():
    stream, far = await socket_stream()
    return stream, await asyncio.open_connection(sock=far)


async def test_a_line_is_read_while_its_reader_pauses_and_then_nothing_is_missing():
    data = random.Random(1).randbytes(20 * WINDOW * CHUNK)
    (_, source), near = await stream_and_its_end()
    (sink, back), far = await stream_and_its_end()
    lines, texts = asyncio.Queue(), asyncio.Queue()

    async def hand(request):
        line = web.WebSocketResponse()
        await line.prepare(request)
        await lines.put(line)
        await splice(line, near)
        return line

    async with serve(hand, "127.0.0.1") as address, aiohttp.ClientSession() as http:
        splicing = asyncio.create_task(splice(await dial(http, f"http://{address}/", "key"), far, texts.put))
        source.write(data)
        source.write_eof()
        await asyncio.sleep(0.5)  # for every buffer to fill
        await (await lines.get()).send_str("like a heartbeat")

        assert await asyncio.wait_for(texts.get(), 20) == "like a heartbeat"
        assert source.transport.get_write_buffer_size() > len(data) // 2
        assert await sink.read() == data
        back.close()
        await asyncio.wait_for(splicing, 20)
    source.close()
