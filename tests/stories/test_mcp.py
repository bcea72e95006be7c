"""The agent calls MCP servers, and never holds their credentials."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest
from sqlalchemy import select, update

from bot.vault.entries import HttpServer
from bot.vault.store import Vault
from cowhand import events as e
from cowhand.store import leases
from cowhand.store.schema import metadata, sessions
from cowhand.testing.model import bash, call, say
from cowhand.testing.people import until
from tests.deployments import as_environment
from tests.mcp_server import open_tracker
from tests.services import free_port
from tests.world import FILES

STDIO_SERVER = """
import json, os, sys
print("Starting up", flush=True)
count = 0
for line in sys.stdin:
    asked = json.loads(line)
    answer = {"error": {"code": -32601, "message": "Unknown"}}
    if asked["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "counter", "version": "1"}}
        answer = {"result": {"protocolVersion": "2025-06-18", **about}}
    elif asked["method"] == "tools/list":
        answer = {"result": {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in ("count", "die", "x")]}}
    elif asked["method"] == "tools/call":
        if asked["params"]["name"] == "die":
            sys.exit(3)
        count += 1
        text = f"{count} {os.listdir('/workspace')} {[each for each in os.environ if 'KEY' in each]}"
        answer = {"result": {"content": [{"type": "text", "text": text}]}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


@pytest.fixture
async def tracker():
    async with open_tracker() as tracker:
        yield tracker


def using(servers):
    return FILES | {".github/cowhand.yml": f"mcp: {servers}\n"}


async def vault(world, *arguments, stdin=b""):
    code, output = await world.cli("vault", *arguments, stdin=stdin)
    assert code == 0, output
    return output


async def sign_in(world, name, paste=False):
    """Plays the operator and their browser."""
    command = [sys.executable, "-m", "cowhand", "vault", "sign-in", name, *(["--paste"] if paste else ["--port", "0"])]
    pipe, env = asyncio.subprocess.PIPE, os.environ | as_environment(world.options)
    process = await asyncio.create_subprocess_exec(*command, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)
    said = (await process.stdout.readline()).decode()
    assert said.startswith("Open this"), said
    async with aiohttp.ClientSession() as browser, browser.get(said.split()[-1], allow_redirects=not paste) as page:
        output, _ = await process.communicate(f" {page.headers.get('Location')}\r\n".encode())
    assert process.returncode == 0, output


async def lease_of(world, issue, repo=None):
    """Takes an idle session as a worker would."""
    session = await world.session(issue, repo)

    def claim(connection):
        connection.execute(update(sessions).where(sessions.c.id == session.id).values(wake_at=1))
        return leases.claim(connection, session.id, "shared", 600, 100)

    return await world.log.database.write(claim)


async def ask(gateway, lease, tool, **input):
    body, headers = {"server": "tracker", "tool": tool, "input": input}, {"Authorization": f"Bearer {lease.token}"}
    async with aiohttp.ClientSession() as http, http.post(f"{gateway}/mcp/call", json=body, headers=headers) as answer:
        return answer.status, await answer.text()


def in_memory(process, texts):
    """Which of the texts one of this test's own processes holds."""
    found, directory = set(), Path(f"/proc/{process.process.pid}")
    with (directory / "mem").open("rb", 0) as memory:
        for start, end in re.findall(r"^(\w+)-(\w+) rw", (directory / "maps").read_text(), re.MULTILINE):
            with suppress(OSError):
                region = os.pread(memory.fileno(), int(end, 16) - int(start, 16), int(start, 16))
                found |= {text for text in texts if text.encode() in region}
    return found


async def test_oauth_is_refreshed_once_across_bots_and_its_tokens_stay_with_them(start, cluster, tracker, tmp_path):
    world = await start(files=using("tracker"), vault_key_file=tmp_path / "key", **cluster(bots=2))
    other = await world.add_repository("acme/other", using("tracker"))
    await vault(world, "add", "mcp", "Tracker", tracker.url, "--auth", "oauth", "--repo", "ACME/widgets")
    await sign_in(world, "tracker")

    def after_expiry(_):
        tracker.expire_tokens()
        return call("mcp__tracker__echo") + call("mcp__tracker__echo", fail=True)

    search = bash("env; cat /proc/*/environ /proc/*/cmdline; grep -rhE '(access|refresh)-' /workspace ~ /tmp; true")
    issue = await world.work(call("mcp__tracker__find", number=7), after_expiry, search, say("Seven is open."))

    found, echoed, failed, sandbox = await world.results(issue)
    assert (found, tracker.refreshes) == ("Ticket 7 is open.", 1)
    assert echoed == "You sent " + "*" * len(tracker.issued[-1]) and "Bad token ****" in failed
    assert "PATH=" in sandbox

    elsewhere = await world.work(call("mcp__tracker__find", number=8), say("No."), repo=other)
    assert "no MCP server called tracker for acme/other" in (await world.results(elsewhere, repo=other))[0]
    first, second = world.cowhand.gateways
    assert (await ask(first, await lease_of(world, elsewhere, other), "find", number=8))[0] == 400

    old = await lease_of(world, issue)
    await world.log.database.write(lambda c: leases.release(c, old, None))
    lease = await lease_of(world, issue)
    assert (await ask(first, old, "find", number=8))[0] == 401
    assert tracker.calls == [("find", 7)]

    assert [(await ask(each, lease, "find", number=9))[0] for each in (first, second)] == [200, 200]
    tracker.expire_tokens()
    rush = [ask(each, lease, "find", number=9) for each in (first, second) * 4]
    *answers, _ = await asyncio.gather(*rush, Vault(world.settings(), world.log.database).rotate())
    assert set(answers) == {(200, '{"text": "Ticket 9 is open.", "images": []}')}
    assert (tracker.refreshes, tracker.reuses) == (2, 0)

    (worker,) = world.cowhand.workers
    assert in_memory(worker, [*tracker.issued, first]) == {first}
    assert any(in_memory(bot, tracker.issued) for bot in world.cowhand.bots)
    rows = await world.log.database.read(lambda c: [c.execute(select(t)).all() for t in metadata.tables.values()])
    places = [str([tuple(row) for table in rows for row in table]), sandbox, await vault(world, "list")]
    places += [each.output.read_text() for each in world.cowhand.all] + [str(r.body) for r in world.model.requests]
    assert [token for token in tracker.issued if any(token in place for place in places)] == []

    tracker.expire_tokens()
    tracker.refresh.clear()
    assert "cowhand vault sign-in tracker" in (await ask(first, lease, "find", number=9))[1]
    await sign_in(world, "tracker", paste=True)
    assert (await ask(second, lease, "find", number=9))[0] == 200


async def test_tools_are_narrowed_and_an_approval_covers_one_exact_call(start, tracker):
    world = await start(files=using("{Tracker: [find, close, report.*]}"))
    options = ["--repo", "acme/widgets", "--approve", "close,delete_*", "--tool", "find close echo", "--outsiders"]
    await vault(world, "add", "mcp", "tracker", tracker.url, *options, stdin=f"\ufeff{tracker.token()}\r\n".encode())
    close = call("mcp__tracker__close", number=1)
    forbidden = call("mcp__tracker__echo") + call("mcp__tracker", tool="report.build")
    approved = call("mcp__tracker__close", number=2) + close + close

    issue = await world.work(forbidden + close, say("May I close 1?"), approved, say("Closed 1."))

    assert [name for name in world.model.requests[0].tool_names if "mcp" in name] == [
        "mcp__tracker__find",
        "mcp__tracker__close",
    ]
    by_repository, by_operator, held = await world.results(issue)
    assert "may not use" in by_repository and "may not use" in by_operator and "writer's approval" in held
    assert (await world.session(issue)).state.stop_reason == "requires_action"
    assert '"number": 1' in await world.status(issue, "tracker/close")
    await world.outsider.comment(issue, "/cowhand approve")
    await world.quiet()
    assert tracker.calls == []

    await world.tell(issue, "/cowhand approve")

    assert (await world.results(issue))[3:] == [held, "Closed 1.", held]
    assert tracker.calls == [("close", 1)]
    assert (await world.session(issue)).state.read_outsider
    assert world.model.refusals == []


async def test_a_dead_server_is_a_tool_error_and_a_cut_off_call_is_not_repeated(start, tracker):
    world = await start(files=using("[tracker, gone, 'no such/name']"))
    store, scope = Vault(world.settings(), world.log.database), {"repositories": ["acme/widgets"]}
    await store.add("tracker", HttpServer(url=tracker.url, auth="bearer", secret=tracker.token(), **scope))
    await store.add("gone", HttpServer(url=f"http://127.0.0.1:{free_port()}/mcp", auth="none", **scope))
    tracker.is_down = True

    def once_it_is_back(_):
        tracker.is_down = False
        return call("mcp__tracker") + call("mcp__tracker", tool="find", input={"number": "many"})

    dead = call("mcp__tracker", tool="find") + call("mcp__gone") + call("mcp__no-such-name")
    world.script(dead, once_it_is_back, call("mcp__tracker", tool="report.build"), say("Over."))
    issue = await world.maintainer.open_issue("Report", labels=["cowhand"])
    await until(lambda: tracker.calls)
    await world.restart()
    await world.rested(issue)

    down, gone, unknown, listed, wrong, cut_off = await world.results(issue)
    assert all("is not answering" in each and "nothing was run" in each for each in (down, gone))
    assert "no MCP server called no such/name" in unknown
    assert "Finds a ticket." in listed and "valid integer" in wrong
    assert cut_off.startswith("Outcome unknown") and tracker.calls == [("report", None)]
    assert world.model.refusals == []


@pytest.mark.parametrize("sandbox", ["bubblewrap", "docker"])
async def test_a_stdio_server_runs_in_a_sandbox_of_its_own(start, sandbox):
    world = await start(files=using("{counter: [count, die], broken: }"), sandbox=sandbox)
    install = f"cat > server.py <<'END'{STDIO_SERVER}END"
    await vault(world, "add", "stdio", "counter", "python3 server.py", "--setup", install, "--repo", "acme/widgets")
    await vault(world, "add", "stdio", "broken", "no-such-program", "--repo", "acme/widgets")
    count, die = call("mcp__counter", tool="count"), call("mcp__counter", tool="die")

    issue = await world.work(call("mcp__counter") + count + count + die + count + call("mcp__broken"), say("Counted."))

    listed, one, two, died, again, broken = await world.results(issue)
    assert re.findall(r'"name": "(\w+)"', listed) == ["count", "die"]
    assert [one, two, again] == ["1 ['server.py'] []", "2 ['server.py'] []", "1 ['server.py'] []"]
    assert died.startswith("Outcome unknown")
    assert "exited with code 127" in broken and "no-such-program: command not found" in broken
    assert await world.events(issue, e.SandboxStarted) == []
    provider = await world.provider()

    async def all_are_gone():
        return not await provider.sandboxes()

    await until(all_are_gone)
