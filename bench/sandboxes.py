"""python -m bench.sandboxes [bubblewrap|docker]: starting from a snapshot and ending a turn, at two sizes."""

import asyncio
import logging
import statistics
import sys
import tempfile
from pathlib import Path

from bench.rig import deployed, report, repository_of
from cowhand import events as e
from cowhand.telemetry import configure_logging
from cowhand.testing.model import bash, say

SIZES = (10_000, 100_000)
ROUNDS = 3
UNTRACKED = """python3 -c "
import os
for n in range({count}):
    os.makedirs(directory := 'made/%d' % (n // {together}), exist_ok=True)
    open('%s/%d.txt' % (directory, n), 'w').write('%d\\n' % n)" """


async def turn(world, command):
    """Seconds for the first command, and from the model's last reply, which it gives at once, to the turn's end."""
    world.script(bash("true"), bash(command), say("Done."))
    issue = await world.maintainer.open_issue("Work", labels=["cowhand"])
    await world.rested(issue, seconds=1800)
    first, second = await world.events(issue, e.ToolResult)
    assert not first.is_error and not second.is_error and "exit code" not in second.content, second.content
    last, idle = (await world.events(issue, e.AgentMessage, e.StatusIdle))[-2:]
    return first.seconds, idle.at - last.at


async def medians(world, command):
    rounds = [await turn(world, command) for _ in range(ROUNDS)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def compare(what, sandbox, seconds):
    small, large = seconds
    figure = f"{small * 1000:.0f} ms, {large * 1000:.0f} ms: {large / small:.1f} times"
    report(f"10,000, 100,000 files: {what}", sandbox, figure)


async def main(sandbox="bubblewrap"):
    options = {"sandbox": sandbox, "waiting_sandboxes": 0}
    async with deployed("up", **options) as world:
        await turn(world, "true")
        _, seconds = await medians(world, "head -c 60M /dev/urandom > dump; echo 42 > answer")
        report("end, with an untracked file of 60 MB", sandbox, f"{seconds * 1000:.0f} ms")
        for what, together in (("end, untracked", 50), ("end, untracked and flat", max(SIZES))):
            ends = [(await medians(world, UNTRACKED.format(count=count, together=together)))[1] for count in SIZES]
            compare(what, sandbox, ends)
    tracked = []
    for count in SIZES:
        with tempfile.TemporaryDirectory() as directory:
            async with deployed("up", files=await repository_of(Path(directory), count), **options) as world:
                await turn(world, "true")
                tracked.append(await medians(world, "echo 42 > answer; git add answer; git commit -qm Answer"))
    starts, ends = zip(*tracked, strict=True)
    compare("start from a snapshot", sandbox, starts)
    compare("end, tracked", sandbox, ends)


if __name__ == "__main__":
    configure_logging(logging.ERROR)
    asyncio.run(main(*sys.argv[1:]))
