"""How long one session waits: for its first request, its first command, and each step."""

import asyncio
import os
import re
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from unittest import mock

import aiohttp

from bench.rig import SHAPES, SHARED, deployed, percentile, report, repository_of
from cowhand import events as e
from cowhand.testing.model import bash, say
from tests.packages import open_index
from tests.services import free_port
from tests.world import FILES, run

STEPS, ROUNDS = 200, 7
INSTRUCTED = {"AGENTS.md": "Run the tests before you push.\n", ".github/cowhand.yml": "effort: medium\n"}


async def peers(*names):
    """Claude Code's figures, which are the best of the three on every count."""
    code, output = await run(SHARED / "bench" / "peers", STEPS, *names)
    print(output.rstrip(), flush=True)
    assert code == 0
    line = next(line for line in output.splitlines() if line.startswith("claude-code"))
    return dict(
        zip(("first", "early", "late", "megabytes"), map(float, re.findall(r" ([\d.]+) [mM]", line)), strict=True)
    )


async def first_requests(world, rounds):
    """Milliseconds from a label's delivery leaving GitHub to the model's request, and to the reaction."""
    sent, waits, reactions = [], [], []
    world.github.delivery_fault = lambda delivery: sent.append((time.perf_counter(), time.time()))
    for _ in range(rounds + 1):
        issue = await world.maintainer.open_issue("Why is it 41?", "It should be 42.")
        await world.quiet()
        await asyncio.sleep(2)  # writes are paced at one a second, and a request makes two
        sent.clear()
        asked, seen = len(world.model.requests), len(world.github.requests)
        await world.maintainer.label(issue)
        await asyncio.sleep(0.3 + 3 * world.github.delay)  # so that looking costs the run nothing
        await world.rested(issue)
        waits.append((world.model.requests[asked].arrived - sent[0][0]) * 1000)
        reaction = next(each for each in world.github.requests[seen:] if each.path.endswith("/reactions"))
        reactions.append((reaction.time + world.github.delay - sent[0][1]) * 1000)
    return waits[1:], reactions[1:]  # the first has to fetch a token


async def first_request(peer):
    with tempfile.TemporaryDirectory() as directory:
        source = await repository_of(Path(directory), 3700, INSTRUCTED)
        for shape in SHAPES:
            async with deployed(shape, files=source) as world:
                lazy, _ = await first_requests(world, 20)
                world.github.delay = 0.1
                far, reactions = map(median, await first_requests(world, 5))
            async with deployed(shape, "eager", files=source) as world:
                eager, _ = await first_requests(world, 6)
            p50, p95 = percentile(lazy, 50), percentile(lazy, 95)
            ratio = p50 / peer["first"]
            report(
                "Delivery to first model request, p50",
                shape,
                f"{p50:.1f} ms, {ratio:.2f} of Claude Code's",
                "0.25",
                ratio <= 0.25,
            )
            figure = f"{far:.0f} ms; reaction {reactions:.0f} ms"
            report("  with GitHub 100 ms away", shape, figure, "2 round trips", max(far, reactions) < 300)
            slow = percentile(eager, 50), percentile(eager, 95)
            cuts = 1 - p50 / slow[0], 1 - p95 / slow[1]
            figure = f"p50 −{cuts[0]:.1%} of {slow[0]:.0f} ms, p95 −{cuts[1]:.1%} of {slow[1]:.0f} ms"
            report("  against provisioning first", shape, figure, "−90%, −95%", cuts[0] >= 0.9 and cuts[1] >= 0.95)


async def first_command(_):
    with tempfile.TemporaryDirectory() as directory:
        source = await repository_of(Path(directory), 3700, {"requirements.txt": "h11\npytest\n"})
        for shape in SHAPES:
            async with open_index() as index, deployed(shape, files=source, **index.options) as world:
                world.script(bash("git status --short; which pytest"), say("Done."))
                times = {}
                for _ in range(8):
                    issue = await world.work()
                    (started,), (result,) = [
                        await world.events(issue, kind) for kind in (e.SandboxStarted, e.ToolResult)
                    ]
                    assert "bin/pytest" in result.content and not started.setup_failed
                    waited = world.model.requests[-1].arrived - world.model.requests[-2].arrived
                    times.setdefault(started.source, []).append(waited * 1000)
                    await asyncio.sleep(4)  # the next waiting copy is being made
            cold, copied, warm = (median(times[source]) for source in ("image", "snapshot", "waiting"))
            figure = f"{warm:.0f} ms, {warm / cold:.3f} of cold ({cold:.0f}; snapshot {copied:.0f})"
            report("First tool call to its output, 3,700 files", shape, figure, "0.05", warm / cold <= 0.05)


async def time_steps(shape):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    stopwatch = await asyncio.create_subprocess_exec(
        sys.executable, SHARED / "bench" / "stopwatch.py", str(port), str(STEPS)
    )
    try:
        async with deployed(shape, files=FILES) as world, aiohttp.ClientSession() as http:
            with mock.patch.dict(os.environ, ANTHROPIC_BASE_URL=url):
                await world.restart()
            issue = await world.maintainer.open_issue("Run the commands.", labels=["cowhand"])
            await asyncio.sleep(5)  # so that looking costs the run nothing
            await world.rested(issue)
            figures = await (await http.get(f"{url}/report")).json()
    finally:
        stopwatch.terminate()
        await stopwatch.wait()
    assert (figures["steps"], figures["missing_outputs"]) == (STEPS, 0), figures
    return figures


async def steps(_):
    """The machine's speed drifts, so the peer and Cowhand take turns, and each figure is the median of its rounds."""
    rounds = defaultdict(list)
    for _ in range(ROUNDS):
        peer = await peers("claude-code")
        rounds["peer"].append((peer["early"], peer["late"]))
        for shape in SHAPES:
            figures = await time_steps(shape)
            rounds[shape].append((figures["early_step_ms"], figures["late_step_ms"]))
    medians = {name: [median(each) for each in zip(*pairs, strict=True)] for name, pairs in rounds.items()}
    report(f"One step, early and at step {STEPS}", "peer", "{:.1f} and {:.1f} ms".format(*medians["peer"]))
    for shape, target in zip(SHAPES, (0.5, 0.75), strict=True):
        ratios = [ours / theirs for ours, theirs in zip(medians[shape], medians["peer"], strict=True)]
        figure = "{:.1f} and {:.1f} ms, {:.2f} and {:.2f} of Claude Code's".format(*medians[shape], *ratios)
        report("", shape, figure, str(target), max(ratios) <= target)
    report("  first request", "", f"{figures['first_request_bytes'] / 1000:.1f} kB")
