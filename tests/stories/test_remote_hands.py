"""`cowhand hand`: sandboxes on a machine that only dials out."""

import asyncio
import ctypes
import os
import secrets
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest

from cowhand import events as e
from cowhand.testing.model import bash, call, say
from cowhand.testing.people import until
from tests.deployments import Process
from tests.services import missing, remove_sandboxes
from tests.world import FILES, run

CONFIG = {".github/cowhand.yml": "hands: [vpc]\nnetwork: ['127.0.0.2:8000']\n"}


def on(hand, command):
    return call("bash", command=command, hand=hand)


@asynccontextmanager
async def running_hand(world, urls, namespace=None, **settings):
    code, key = await world.cli("hands", "add", "vpc", "--repository", "ACME/*", "--description", "Near the ledger")
    assert code == 0, key
    home = world.root / "hand"
    hand = Process(world, "hand", "hand", home=home, hand_key=key, database_url=None, redis_url=None, **settings)
    hand.arguments = [word for url in urls for word in ("--url", url)]
    hand.program = (*(("ip", "netns", "exec", namespace) if namespace else ()), *Process.program)
    try:
        await hand.start()
        yield hand
    finally:
        await hand.stop()
        remove_sandboxes(home)


@pytest.fixture
async def namespace():
    """Another network, with nothing but its own loopback."""
    name = f"cowhand-{secrets.token_hex(4)}"
    if not shutil.which("ip") or (await run("ip", "netns", "add", name))[0]:
        missing("The right to make a network namespace")
    await run("ip", "-n", name, "link", "set", "lo", "up")
    yield name
    await run("ip", "netns", "delete", name)


def listen_inside(namespace, port):
    """A socket stays in the namespace where it was made, so a thread can step in, listen and end."""
    with open(f"/run/netns/{namespace}") as handle:
        assert ctypes.CDLL(None).setns(handle.fileno(), 0) == 0
    return socket.create_server(("127.0.0.1", port))


class Uplink:
    """The namespace's one way out: connections made inside it reach the bot, and none go the other way."""

    def __init__(self, port):
        self.port, self.writers, self.is_cut = port, [], False

    async def carry(self, reader, writer):
        if self.is_cut:
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writers += [writer, far_writer]

        async def copy(source, target):
            with suppress(OSError):
                while data := await source.read(65536):
                    target.write(data)
            target.close()

        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    def cut(self):
        self.is_cut = True
        for writer in self.writers:
            writer.transport.abort()


async def test_a_hand_in_another_network_reaches_its_service_and_survives_a_cut_link(start, namespace, tmp_path):
    world = await start(files=FILES | CONFIG)
    with ThreadPoolExecutor(1) as thread:
        listener = thread.submit(listen_inside, namespace, 8080).result()
    uplink = Uplink(int(world.cowhand.urls[0].rpartition(":")[2]))
    (tmp_path / "ledger").write_text("balance: 42")
    serve = [sys.executable, "-m", "http.server", "8000", "--bind", "127.0.0.2", "--directory", tmp_path]
    service = await asyncio.create_subprocess_exec(
        "ip", "netns", "exec", namespace, *serve, stderr=asyncio.subprocess.DEVNULL
    )
    fetch = "curl -sS --retry 10 --retry-all-errors --retry-delay 1 -f http://127.0.0.2:8000/ledger"
    world.script(
        on("vpc", f"{fetch}; echo; cat app.py; curl -sS http://127.0.0.3:8000/"),
        bash("curl -sS http://127.0.0.2:8000/ledger"),
        on("vpc", "echo ran >> /tmp/runs; touch /tmp/started; until [ -e /tmp/go ]; do sleep 0.1; done; cat /tmp/runs"),
        on("vpc", "echo 42 > ledger.txt && git add -A && git commit -qm Ledger && git push -q"),
        say("Done."),
    )
    try:
        async with (
            await asyncio.start_server(uplink.carry, sock=listener),
            running_hand(world, ["http://127.0.0.1:8080"], namespace, private_hosts=["127.0.0.2"]),
        ):
            issue = await world.maintainer.open_issue("Read the ledger", labels=["cowhand"])
            (started,) = await until(lambda: list((world.root / "hand").glob("sandboxes/*/sandboxes/*/tmp/started")))
            listening = (await run("ip", "netns", "exec", namespace, "ss", "-Hltnp"))[1].splitlines()
            assert sorted(line.split()[3] for line in listening) == ["127.0.0.1:8080", "127.0.0.2:8000"]

            uplink.cut()
            started.with_name("go").touch()
            await asyncio.sleep(1)
            uplink.is_cut = False
            session = await world.rested(issue)
    finally:
        service.kill()
        await service.wait()

    there, here, across_the_cut, _ = await world.results(issue)
    assert "balance: 42" in there and "return 41" in there and "blocked 127.0.0.3:8000" in there
    assert "balance" not in here and "COWHAND_PRIVATE_HOSTS" in here
    assert across_the_cut.strip() == "ran"
    assert await world.file(session.state.grant.branch, "ledger.txt") == "42"
    assert await world.events(issue, e.SandboxLost) == []
    assert "Near the ledger" in str(world.model.requests[0].body["tools"])


async def test_a_hand_serves_several_bots_and_losing_it_leaves_the_sandbox_working(start, cluster):
    world = await start(files=FILES | CONFIG, **cluster(bots=2))
    async with running_hand(world, world.cowhand.urls[1:]) as hand:
        issue = await world.work(
            on("vpc", "echo there > note; cat note") + bash("cat note"),
            say("Two hands."),
            on("vpc", "cat note") + bash("echo still here"),
            say("One hand."),
        )
        assert "vpc" in (await world.cli("hands", "list"))[1]

        assert (await world.cli("hands", "revoke", "vpc"))[0] == 0
        assert await asyncio.wait_for(hand.process.wait(), 30) == 1
        assert "revoked" in hand.output.read_text()

        (worker,) = world.cowhand.workers
        await worker.stop()
        worker.settings["hand_patience_seconds"] = 0.2  # only now, or a slow hand would pass for a lost one
        await worker.start()
        await world.tell(issue, "@cowhand again")

    there, here, lost, alive = await world.results(issue)
    assert there.startswith("there") and "No such file" in here
    assert "other hands may still work" in lost and alive.strip() == "still here"


async def test_a_hand_is_only_for_its_repositories_and_its_key(start):
    world = await start(files=FILES | CONFIG)
    await world.cli("hands", "add", "vpc", "--repository", "acme/ledger")

    issue = await world.work(on("vpc", "true"))

    assert "no hand called vpc" in await world.status(issue, "Failed")
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer vpc.{os.urandom(8).hex()}"}) as http:
        for url in (f"{world.cowhand.urls[0]}/hands/line", f"{world.cowhand.gateways[0]}/hands/vpc/line"):
            assert (await http.get(url)).status == 401
