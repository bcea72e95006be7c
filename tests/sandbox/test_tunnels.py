import asyncio
import contextlib

from tests.sandbox.conftest import sh
from worker.sandbox.inside.resident import MB
from worker.sandbox.inside.resident.wire import MAX_TUNNELS


def python(script):
    dial = "dial = lambda: socket.create_connection(('127.0.0.1', 7000))"
    return f"python3 - <<'E'\nimport socket\n{dial}\n{script}\nE"


async def reverse(connection):
    reader, writer = await asyncio.open_connection(sock=connection)
    with contextlib.closing(writer):
        writer.write((await reader.read())[::-1])
        writer.close()
        await writer.wait_closed()


async def test_each_direction_ends_by_itself(connect):
    link = await connect(services={7000: reverse})
    script = """
data = bytes(range(256)) * 20000
s = dial(); s.sendall(data); s.shutdown(socket.SHUT_WR)
print(s.makefile('rb').read() == data[::-1])"""
    assert await sh(link, python(script)) == "True\n"


async def test_an_unread_connection_stalls_only_itself(connect):
    held = []

    async def hold(connection):
        held.append(connection)

    link = await connect(services={7000: hold})
    script = """
s = dial(); s.settimeout(0.3); sent = 0
try:
    while sent < 1 << 28: sent += s.send(bytes(1 << 16))
except socket.timeout: print(sent)"""
    assert int(await sh(link, python(script))) < 32 * MB
    assert await sh(link, "echo fine") == "fine\n"
    held.pop().close()


async def test_connections_over_the_cap_wait_their_turn(connect):
    link = await connect(services={7000: reverse})
    script = f"""
sockets = [dial() for _ in range({3 * MAX_TUNNELS})]
for s in sockets: s.sendall(b'ab'); s.shutdown(socket.SHUT_WR)
print({{s.makefile('rb').read() for s in sockets}})"""
    assert await sh(link, python(script), timeout=30) == "{b'ba'}\n"


async def test_a_port_serves_whichever_link_is_current_and_survives_a_failing_service(connect):
    async def fail(connection):
        connection.close()
        raise RuntimeError("broken")

    async def greet(connection):
        with connection:
            connection.send(b"hello")

    for services, heard in [({7000: fail}, ""), ({}, ""), ({7000: greet}, "hello")]:
        link = await connect(services=services)
        assert await sh(link, "cat < /dev/tcp/127.0.0.1/7000", timeout=30) == heard
