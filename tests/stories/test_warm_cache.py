"""A session that waits keeps its prompt in the cache, within the caps."""

import pytest

from bench.cost_run.ours import pass_time
from cowhand import events as e
from cowhand.store import facts
from cowhand.testing.model import call, say

LONG_ISSUE = "It should be 42. " * 3500
ASK = call("ask", question="Which answer?")


def refreshes(world):
    return sum(request.body["max_tokens"] == 0 for request in world.model.requests)


async def test_a_prompt_is_kept_for_a_person_briefly_and_each_refresh_is_charged(world):
    issue = await world.work(ASK, ASK, say("Done."), body=LONG_ISSUE)

    await pass_time(world, 700)
    await world.tell(issue, "/cowhand 42")
    assert refreshes(world) == 2
    answered = (await world.events(issue, e.AgentMessage))[-1]
    assert answered.usage["cache_read_input_tokens"] > 20 * answered.usage["cache_creation_input_tokens"]

    await pass_time(world, 2000)
    assert refreshes(world) == 4
    assert (await world.session(issue)).cost == pytest.approx(world.model.bill.dollars)


async def test_a_stop_and_a_pause_end_the_refreshes(world):
    stopped = await world.work(ASK, body=LONG_ISSUE)
    await world.tell(stopped, "/cowhand stop")
    await pass_time(world, 300)

    await world.work(ASK, body=LONG_ISSUE)
    await world.log.database.write(lambda c: facts.put(c, facts.PAUSED, "yes"))
    await pass_time(world, 300)
    assert refreshes(world) == 0


async def test_the_model_is_told_before_its_budget_runs_out(start):
    world = await start(budget=4, prices={"claude-opus-5-6": {"input": 0, "output": 1000, "cache_read": 0}})

    def script(request):
        if "is left to spend" in request.last_text:
            return say("I will stop here.", output_tokens=10)
        return call("memory", command="view", path=f"note-{request.step}").but(output_tokens=800)

    world.model.script = script
    issue = await world.work()

    assert "About $0.80 is left" in world.model.requests[-1].last_text
    assert "I will stop here." in await world.status(issue)
