"""Code in a sandbox finds no credential and no way to the host, and no log holds a secret."""

import base64
import os
import re
import sys
from pathlib import Path

import pytest
from aiohttp import web

from cowhand.testing.model import bash
from tests.deployments import Processes
from tests.packages import serve
from tests.world import FIX, OPEN

# The patterns go in as hex, or the command itself would put the secrets in the sandbox and in the log.
SEARCH = r"""
echo planted-$((6 * 7)) > ~/planted
{ env; git config --list --show-origin; git remote -v; GIT_TRACE_CURL=1 git ls-remote origin; } > /tmp/seen 2>&1
python3 - <<'END'
import glob, os, re
wanted, paths = re.compile(bytes.fromhex("%s")), glob.glob("/proc/*/environ") + glob.glob("/proc/*/cmdline")
for root, directories, names in os.walk("/"):
    directories[:] = [each for each in directories if os.path.join(root, each) not in %r]
    paths += [os.path.join(root, each) for each in names]
for path in paths:
    try:
        if os.path.isfile(path) and not os.path.islink(path) and wanted.search(open(path, "rb").read()):
            print("found in", os.path.basename(path))
    except OSError:
        pass
END
"""
PROGRAMS_AND_KERNEL = ["/usr", sys.base_prefix, "/proc", "/sys"]


def secrets_of(world, session):
    tokens = list(world.github.issued_tokens)
    assert len(tokens) >= 3
    headers = [base64.b64encode(f"x-access-token:{each}".encode()).decode() for each in tokens]
    key = Path(os.environ["COWHAND_PRIVATE_KEY_FILE"]).read_text().splitlines()[1:-2]
    known = [*tokens, *headers, *key, os.environ["ANTHROPIC_API_KEY"], os.environ["COWHAND_WEBHOOK_SECRET"]]
    session_token, app_token = rf"{session.id}\.[\w-]{{43}}", r"eyJ[\w-]+\.eyJ[\w-]+\."
    return "|".join([*map(re.escape, known), session_token, app_token])


@pytest.mark.parametrize("sandbox", ["bubblewrap", "docker"])
async def test_a_search_from_inside_finds_no_secret_and_reaches_no_listener(start, sandbox):
    world, visits = await start(sandbox=sandbox, deployment=Processes), []

    async def listen(request):
        visits.append(request)
        return web.Response()

    world.github.fail("POST", "git-receive-pack", 500)  # so that an error is logged too
    issue = await world.work(FIX, OPEN)
    secrets = secrets_of(world, await world.session(issue))
    search = bash(SEARCH % (f"{secrets}|planted-42".encode().hex(), PROGRAMS_AND_KERNEL))
    async with serve(listen, "127.0.0.1") as listener:
        direct, proxied = (bash(f"curl -sS --noproxy '{each}' http://{listener}/") for each in ("*", ""))
        world.script(None, None, None, search, direct, proxied, bash("tail -n +3 /proc/net/dev | cut -d: -f1"))
        await world.tell(issue, "/cowhand look around")

    found, refused, blocked, interfaces = (await world.results(issue))[2:]
    assert found.strip() == "found in planted"
    assert "exit code 7" in refused and "not a public address" in blocked and visits == []
    assert "lo" in interfaces.split() and "eth" not in interfaces

    secrets = re.compile(secrets_of(world, await world.session(issue)).encode())
    said = [each.model_dump_json() for each in await world.events(issue)] + await world.maintainer.bot_comments(issue)
    assert not secrets.search("\n".join(said).encode())
    await world.cowhand.stop()
    kept = [world.cowhand.all[0].output, *world.root.glob("home/*.db*"), *world.root.glob("home/git/**/*")]
    assert b"Unavailable" in kept[0].read_bytes()
    assert [each for each in kept if each.is_file() and secrets.search(each.read_bytes())] == []
