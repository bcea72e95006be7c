"""Sessions that outgrow the window and forget nothing."""

import asyncio
import json
import os
import re
import sys
from functools import partial

import pytest

from cowhand import events as e
from cowhand.store.schema import events
from cowhand.testing.model import Fault, bash, call, in_order, refuse, say
from cowhand.testing.people import until
from tests.deployments import Processes, as_environment
from tests.histories import lengthen
from tests.scripts import attempts, cheap_step
from tests.sdk_types import is_a_request
from worker.harness.replay import seen_at

WINDOW = 8000
NEEDLE = "needle-7f3a9c"


def is_asked_to_summarise(request):
    return "summary that you write now" in request.last_text


def filling(steps, summaries):
    """A script whose calls fill the window, and that counts them itself, since a summary hides the step."""
    work = attempts(*(cheap_step(f"{step}-{'x' * 1500}") for step in range(steps)), say("Finished."))
    return lambda request: (summaries if is_asked_to_summarise(request) else work)(request)


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_two_thousand_steps_two_kills_and_a_string_from_step_three(start):
    world = await start(deployment=Processes, context_window=WINDOW, lease_seconds=2, budget=100)
    world.model.window, world.model.keep_requests = WINDOW, False
    reached = 0

    def script(request):
        nonlocal reached
        reached = step = request.lifetime_step + 1
        if step == 3:
            return bash("echo needle-7f3a$((3 * 3))c")
        if step <= 2000:
            return bash(f"echo {step} >> steps.txt") if step % 100 == 0 else cheap_step(step)
        if step == 2001:
            assert NEEDLE not in json.dumps(request.body)
            return call("recall", query="needle-7f3a9") + bash("cat steps.txt")
        return say("\n".join(request.last_results))

    world.model.script = script
    issue = await world.maintainer.open_issue("Long", "Body", labels=["cowhand"])
    for step in (650, 1350):
        await until(lambda step=step: reached >= step, 180)
        await world.cowhand.kill()
        await world.cowhand.start()
    session = await world.rested(issue, seconds=180)

    found, written = (await world.results(issue))[-2:]
    compactions = await world.events(issue, e.ContextCompacted)
    print(f"{session.position} events, {len(compactions)} compactions")
    assert NEEDLE in found and len(await world.events(issue, e.ToolUse)) == 2002
    assert written.split() == [str(step) for step in range(100, 2001, 100)]
    assert len(compactions) > 10 and {each.method for each in compactions} == {"api"}
    assert len({each.worker for each in await world.events(issue, e.StatusRunning)}) == 3
    assert world.model.refusals == []


async def test_the_cache_survives_a_change_of_worker_and_the_prompt_is_small(world):
    halfway = asyncio.Event()

    async def script(request):
        if request.step == 100 and not halfway.is_set():
            halfway.set()
            await asyncio.Event().wait()
        return cheap_step(f"{request.step}-{'x' * 200}") if request.step < 200 else say("Finished.")

    world.model.script = script
    issue = await world.maintainer.open_issue("Long", "Body", labels=["cowhand"])
    await halfway.wait()
    await world.restart()
    await world.rested(issue)

    usage, first = world.model.usage, world.model.requests[0].body
    total = usage.cache_read_input_tokens + usage.cache_creation_input_tokens + usage.input_tokens
    size = len(json.dumps([first["system"], first["tools"]], separators=(",", ":")))
    print(f"{usage.cache_read_input_tokens / total:.1%} cache reads, prompt and tools {size} bytes")
    assert usage.cache_read_input_tokens / total >= 0.95 and size <= 11_000
    assert len(await world.events(issue, e.StatusRunning)) == 2
    assert all(each.usage["cache_read_input_tokens"] for each in (await world.events(issue, e.AgentMessage))[1:])


async def test_waking_reads_only_the_prompt_and_what_follows_the_last_compaction(world):
    issue = await world.work()
    session = await world.session(issue)
    await world.log.database.write(partial(lengthen, session_id=session.id, events=20_000))
    await world.quiet()
    latest = (await world.session(issue)).state.latest
    earlier = events.c.position.between(session.position + 1, latest[e.ContextCompacted.type] - 1)
    unreadable = events.update().where(earlier).values(data="reading this raises")
    assert await world.log.database.write(lambda connection: connection.execute(unreadable).rowcount) > 19_000

    await world.tell(issue, "/cowhand go on")

    assert (await world.status(issue)).startswith("Done.")
    assert world.model.requests[-1].step == 200 and world.model.requests[-1].text.startswith("A summary.")


@pytest.mark.parametrize("method", ["api", "summary", "outline"])
async def test_each_compaction_and_the_replay_of_what_the_model_saw(start, method):
    world = await start(context_window=WINDOW, files={".github/cowhand.yml": "effort: high"})
    world.model.window = WINDOW
    if method != "api":
        world.model.summarize = lambda request: None
    summaries = attempts(cheap_step(0), say("My own summary.")) if method == "summary" else attempts(refuse())
    world.model.script = filling(14, summaries)

    issue = await world.work(body="Keep these words.")

    session, requests = await world.session(issue), world.model.requests
    assert (await world.status(issue)).startswith("Finished.")
    assert {each.method for each in await world.events(issue, e.ContextCompacted)} == {method}
    kept = {"api": "A summary of", "summary": "My own summary.", "outline": "Keep these words."}[method]
    assert kept in json.dumps(requests[-1].body["messages"][0])
    assert len(await world.results(issue)) == 14 and world.model.refusals == []
    assert all(is_a_request(each.body) for each in requests)
    assert not is_a_request(requests[0].body | {"tools": [{"name": "bash", "schema": {}}]})
    charges = await world.events(issue, e.Charge, e.AgentMessage)
    assert len(charges) == len(requests)
    assert sum(each.usage["output_tokens"] for each in charges) == world.model.usage.output_tokens

    steps = [each.body for each in requests if "compaction" not in each.body and not is_asked_to_summarise(each)]
    for reply, sent in zip(await world.events(issue, e.AgentMessage), steps, strict=True):
        received = {"system": sent["system"][0]["text"], "tools": sent["tools"], "messages": sent["messages"]}
        assert await seen_at(world.log, session.id, reply.position) == received
    if method == "api":
        _, printed = await world.cli("log", session.id[:6], "--context", reply.position)
        assert json.loads(printed) == received


async def test_ways_out_when_the_api_will_not_compact(start):
    world = await start(context_window=WINDOW)
    world.model.window, world.model.script = WINDOW, filling(6, attempts(say("My own summary.")))
    world.model.fault = lambda request: Fault.unauthorized() if "compaction" in request.body else None
    issue = await world.work()
    assert "credentials" in await world.status(issue) and await world.events(issue, e.ContextCompacted) == []

    world.model.fault = None
    await world.tell(issue, "/cowhand retry")
    world.model.offers_compaction = False
    await world.tell(issue, "/cowhand go on")
    assert [each.method for each in await world.events(issue, e.ContextCompacted)] == ["api", "outline"]
    assert (await world.status(issue)).startswith("Finished.")

    world.model.script = attempts(sum((cheap_step(str(n) * 1500) for n in range(10)), say("Many.")), say("Out."))
    issue = await world.work()
    assert [each.method for each in await world.events(issue, e.ContextCompacted)] == ["outline"]
    assert (await world.status(issue)).startswith("Out.")


async def test_recall_pages_searches_slices_and_rewinds(world):
    def follow_the_hint(request):
        start, offset = re.search(r"recall start=(\d+) offset=(\d+)", request.text).groups()
        return call("recall", start=int(start), offset=int(offset))

    def position(request):
        return int(re.search(r"recall start=(\d+)", request.text)[1])

    issue = await world.work(
        bash("seq 100000 115000"),
        follow_the_hint,
        call("recall", query="107500\n107501"),
        call("recall", query="THE ANSWER IS WRONG"),
        lambda request: call("recall", before=position(request)),
        call("recall", start=1, stop=1000),
        call("recall", query=".*[")
        + call("recall")
        + call("recall", start=999)
        + call("recall", before=0)
        + call("recall", start=3, offset=10**6),
    )

    whole, page, found, asked, rewound, sliced, *wrong = await world.results(issue)
    assert "107500" in whole and "107500" not in world.model.requests[1].text
    assert whole[12_000:35_800] in page and page.endswith("offset=35800]")
    assert page == world.model.requests[2].last_text
    assert f"offset {whole.index('107500')}:" in found and "user.message" in asked
    assert "seq 100000 115000" in rewound and "100001" not in rewound
    assert "It should be 42" in sliced and "100001" in sliced and len(sliced) <= 24_000
    beginnings = ["Nothing in the log", "Give query", "There is no message", "There is nothing", "Position 3 has only"]
    assert all(each.startswith(beginning) for each, beginning in zip(wrong, beginnings, strict=True))


async def test_reading_logs_in_a_terminal(world):
    world.model.script = in_order(cheap_step("x" * 300), say("Red \x1b[31m."), say("A later answer."))
    issue = await world.work()
    session = await world.session(issue)
    command = (sys.executable, "-m", "cowhand", "log", session.id, "--follow")
    environment = os.environ | as_environment(world.options)
    following = await asyncio.create_subprocess_exec(*command, env=environment, stdout=asyncio.subprocess.PIPE)
    try:
        listed, full, as_json, unknown, early = await asyncio.gather(
            world.cli("sessions"),
            world.cli("log", session.id, "--full"),
            world.cli("log", session.id, "--json"),
            world.cli("log", "nosuch"),
            world.cli("log", session.id, "--context", 1),
        )
        brief = (await following.stdout.readuntil(b"end_turn")).decode()
        await world.tell(issue, "/cowhand more")
        await following.stdout.readuntil(b"A later answer.")
    finally:
        following.terminate()
        await following.wait()

    assert re.search(rf"{session.id} .* idle +answered +\$0\.\d\d +acme/widgets#1 +The answer is wrong", listed[1])
    assert "x" * 300 in full[1] and "x" * 300 not in brief and "\x1b" not in brief + full[1]
    assert [json.loads(line)["position"] for line in as_json[1].splitlines()] == [*range(1, session.position + 1)]
    assert unknown[0] == early[0] == 1
    assert "There is no session nosuch" in unknown[1] and "had not been asked" in early[1]
