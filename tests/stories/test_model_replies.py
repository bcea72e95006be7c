"""Whatever the model answers, the session goes on or says why not."""

import asyncio

from sqlalchemy import func

from cowhand import events as e
from cowhand.store.schema import events
from cowhand.testing.model import bash, call, refuse, say
from cowhand.testing.people import until
from tests.scripts import attempts, cheap_step, requests_of, work_on_each

DONE = say("All done.")


async def test_every_stop_reason(world):
    huge = call("memory", command="create", path="huge", file_text="x" * 500)
    issues = await work_on_each(
        world,
        sequence=[DONE.but(stop_reason="stop_sequence")],
        paused=[say("Wait.", stop_reason="pause_turn"), DONE],
        empty=attempts(say(""), say(" \n"), DONE),
        cut=attempts(huge.but(stop_reason="max_tokens"), DONE),
        schema=attempts(huge.but(stop_reason="schema_enforcement_failed"), DONE),
        always_cut=attempts(huge.but(stop_reason="max_tokens")),
        unheard_of=attempts(DONE.but(stop_reason="server_timeout")),
        overrun_at_once=attempts(DONE.but(stop_reason="model_context_window_exceeded")),
        overrun=attempts(cheap_step(1), huge.but(stop_reason="model_context_window_exceeded"), DONE),
        refused=attempts(say("Partial words.") + refuse("cyber"), DONE),
        rut=lambda request: cheap_step(request.step % 2),
    )

    for name in ("sequence", "paused", "empty", "cut", "schema", "overrun"):
        assert (await world.status(issues[name])).startswith("All done."), name
    for name in ("cut", "schema", "always_cut"):
        assert await world.events(issues[name], e.ToolUse) == []
    assert requests_of(world, "paused")[1].body["messages"][-1]["role"] == "assistant"
    assert "was empty" in requests_of(world, "empty")[1].last_text
    first, second = requests_of(world, "cut")
    assert "ran out of output tokens" in second.last_text and second.body["max_tokens"] > first.body["max_tokens"]
    assert [each.method for each in await world.events(issues["overrun"], e.ContextCompacted)] == ["outline"]
    for name, layer, cause, next_step in [
        ("always_cut", "model", "3 replies in a row were unusable; the last ran out of output tokens", "smaller step"),
        ("unheard_of", "model", "the last stopped with server", "/cowhand retry"),
        ("overrun_at_once", "model", "too long for the model", "shorter issue"),
        ("refused", "model", "declined to go on", "Reword"),
        ("rut", "harness", "repeated the same steps 6 times", "Give it a hint"),
    ]:
        status = (await world.status(issues[name])).replace("\\", "")
        assert f"**Failed** ({layer})" in status and cause in status and next_step in status
    assert len(requests_of(world, "rut")) == 12

    await world.tell(issues["refused"], "/cowhand it is our own server")
    assert (await world.status(issues["refused"])).startswith("All done.")
    assert "Partial words." not in str(requests_of(world, "refused")[-1].body)
    assert world.model.refusals == []


async def test_odd_text_and_bad_calls(world):
    long_and_same = bash("seq 20000")
    issues = await work_on_each(
        world,
        text=[say("a\ud800b\0c") + cheap_step("\0"), say("d\udfffe\0 \U0001f920")],
        surrogate=attempts(bash("echo \ud800"), DONE),
        name=attempts(call("no such tool!"), DONE),
        calls=[call("teleport") + call("bash", cmd="ls") + call("recall", start="x") + bash("echo a\0b"), DONE],
        rut=lambda request: long_and_same,
    )

    assert (await world.status(issues["text"])).startswith("d\ufffde")
    assert "a\ufffdb\0c" in [
        block.get("text") for block in requests_of(world, "text")[1].body["messages"][1]["content"]
    ]
    for name in ("surrogate", "name"):
        assert "malformed tool call" in requests_of(world, name)[1].last_text
        assert (await world.status(issues[name])).startswith("All done.")
    unknown, missing, mistyped, nul = await world.results(issues["calls"])
    assert unknown == "There is no tool called teleport."
    assert "command: Field required" in missing and "start: Input should be a valid integer" in mistyped
    assert "broke" not in nul
    assert "repeated the same steps" in await world.status(issues["rut"])
    assert world.model.refusals == []


async def test_thinking_is_replayed_and_left_out_once_it_is_refused(world):
    kinds = ["signed", "redacted", "empty"]
    steps = [cheap_step(kind).but(thinking=kind) for kind in kinds]
    issue = await world.work(*steps, DONE, cheap_step(1), DONE, DONE)
    logged = [each.content for each in await world.events(issue, e.AgentMessage)]

    await world.restart()
    await world.tell(issue, "/cowhand more")

    sent = [each["content"] for each in world.model.requests[4].body["messages"] if each["role"] == "assistant"]
    assert sent == logged and [each[0]["type"] for each in sent[:3]] == ["thinking", "redacted_thinking", "thinking"]
    assert world.model.refusals == []

    altered = events.update().values(data=func.replace(events.c.data, '"thinking":""', '"thinking":"Altered"'))
    await world.log.database.write(lambda connection: connection.execute(altered).rowcount)
    await world.tell(issue, "/cowhand again")
    await world.restart()
    await world.tell(issue, "/cowhand and again")

    assert len(world.model.refusals) == len(await world.events(issue, e.ThinkingDropped)) == 1
    assert str(world.model.requests[-1].body).count("'signature'") == 1
    assert (await world.status(issue)).startswith("Done.")


async def test_input_that_arrives_mid_request_follows_the_reply_and_its_results(world):
    may_answer = asyncio.Event()

    async def slowly(request):
        await may_answer.wait()
        return cheap_step(1)

    world.script(slowly, DONE)
    issue = await world.maintainer.open_issue("Slow", "Body", labels=["cowhand"])
    await until(lambda: world.model.requests)
    await world.maintainer.comment(issue, "/cowhand one more thing")

    async def has_arrived():
        return len(await world.events(issue, e.UserMessage)) == 2

    await until(has_arrived)
    may_answer.set()
    await world.rested(issue)

    first, second = (each.body["messages"] for each in world.model.requests)
    assert second[:1] == first
    assert [block["type"] for block in second[2]["content"]] == ["tool_result", "text"]
    assert "one more thing" in second[2]["content"][1]["text"]
    assert world.model.refusals == []
