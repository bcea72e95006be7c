"""What a session costs, and the caps on it."""

import asyncio
import csv
from datetime import UTC, datetime, timedelta

import pytest

from cowhand import events as e
from cowhand.errors import Misconfigured
from cowhand.store import money
from cowhand.store.log import append, create_session, new_session_id
from cowhand.store.schema import spend
from cowhand.testing.model import Fault, say
from cowhand.testing.people import until
from tests.scripts import cheap_step
from tests.world import MAIN_JOB

MODEL = "claude-opus-5-6"
BY_OUTPUT = {MODEL: {"input": 0, "output": 1000, "cache_read": 0}}  # a dollar for a thousand tokens
DOLLAR = say("That was a dollar.", output_tokens=1000)


def spending(request):
    return cheap_step(request.step).but(output_tokens=1000)


async def start_like(world, session, count=1, **origin):
    """More sessions with the same grant, all due at once."""
    configured = await world.log.get_latest(session.id, session.state, e.SessionConfigured)
    created, ids = session.state.origin.model_copy(update=origin), [new_session_id() for _ in range(count)]

    def create(connection):
        for each in ids:
            create_session(connection, each, created, configured)
            append(connection, each, [e.UserMessage(author="maintainer", text="Go.")])

    await world.log.database.write(create)
    await world.quiet(180)
    return [await world.log.get_session(each) for each in ids]


async def test_cost_follows_usage_and_a_session_stops_at_ten_dollars(world):
    world.model.script = lambda request: cheap_step(request.step).but(output_tokens=100_000)

    issue = await world.work()

    session, usage = await world.session(issue), world.model.usage
    prompt = 4 * usage.input_tokens + 5 * usage.cache_creation_input_tokens + 0.2 * usage.cache_read_input_tokens
    assert session.cost == pytest.approx(10 + prompt / 1e6) and usage.cache_read_input_tokens
    status = await world.status(issue)
    assert "spent its $10" in status and "/cowhand budget 20" in status and "work is kept" in status
    assert len(world.model.requests) == 5

    await world.tell(issue, "/cowhand retry")
    assert len(world.model.requests) == 5
    await world.tell(issue, "/cowhand budget 13")
    assert len(world.model.requests) == 7 and world.model.refusals == []


async def test_a_child_spends_its_parents_budget(start):
    world = await start(prices=BY_OUTPUT, budget=3, max_budget=3)
    issue = await world.work(DOLLAR)
    parent, world.model.script = await world.session(issue), spending

    (child,) = await start_like(world, parent, ancestors=[parent.id])

    assert (child.cost, child.state.stop_reason) == (2, "budget_reached")
    await world.tell(issue, "/cowhand more")
    assert "COWHAND_MAX_BUDGET" in await world.status(issue, "At its cap")


@pytest.mark.parametrize("scope", ["installation", "repository", "person"])
async def test_daily_and_monthly_caps(start, scope):
    world = await start(prices=BY_OUTPUT, **{f"{scope}_daily_cap": 2, f"{scope}_monthly_cap": 3})
    world.model.script = spending
    issue = await world.work()
    assert f"This {scope} has reached its daily cap of $2" in await world.status(issue, f"{scope.upper()}_DAILY_CAP")

    async def move_spending(day, to):
        moved = spend.update().where(spend.c.day == day).values(day=to)
        await world.log.database.write(lambda connection: connection.execute(moved).rowcount)

    world.script(DOLLAR)
    today = datetime.now(UTC).date()
    await move_spending(str(today), earlier_this_month := f"{today:%Y-%m}-00")
    await world.work()
    assert "monthly cap of $3" in await world.status(await world.work())
    assert len(world.model.requests) == 3

    other = await world.add_repository("acme/gadgets")
    other.permissions["colleague"] = "write"
    theirs = await world.person("colleague", other).open_issue("Elsewhere", "Body", labels=["cowhand"])
    assert (await world.rested(theirs, repo=other)).cost == (scope != "installation")

    await move_spending(earlier_this_month, str(today - timedelta(days=31)))
    assert (await world.status(await world.work())).startswith("That was a dollar.")


async def test_fifty_sessions_race_for_one_daily_cap(start, cluster):
    options = {"prices": BY_OUTPUT, "worker_sessions": 25, "repository_sessions": 50, "lease_seconds": 60}
    world = await start(**cluster(workers=2), **options)
    first = await world.session(await world.work(DOLLAR))
    all_are_asking = asyncio.Barrier(50)

    async def script(request):
        if request.step == 0:
            await all_are_asking.wait()
        return spending(request)

    world.model.script = script
    racers = await start_like(world, first, 50)

    woken = [await world.log.get_latest(each.id, each.state, e.StatusRunning) for each in racers]
    print(f"${len(world.model.requests)} spent of $100")
    assert {each.state.stop_reason for each in racers} == {"budget_reached"}
    assert 100 <= len(world.model.requests) == 1 + sum(each.cost for each in racers) <= 100 + 49
    assert len({each.worker for each in woken}) == 2


async def test_cut_streams_and_compactions_count_towards_the_cap(start):
    world = await start(prices=BY_OUTPUT, budget=1, context_window=8000)
    world.model.fault = lambda request: Fault.cut_connection()
    issue = await world.work(say("word " * 2000))
    assert "At its cap" in await world.status(issue) and len(world.model.requests) == 1

    world.model.fault, world.model.summarize = None, lambda request: "word " * 1000
    world.model.script = lambda request: cheap_step(request.step).but(output_tokens=0)
    await world.restart(context_window=1000)
    issue = await world.work()
    assert "At its cap" in await world.status(issue)
    assert ["compaction" in each.body for each in world.model.requests[1:]] == [False, True]


async def test_model_and_effort_per_repository_and_a_model_with_no_price(start):
    world = await start(files={".github/cowhand.yml": "model: claude-haiku-5-5\neffort: low"})
    await world.work()
    (request,) = world.model.requests
    assert (request.body["model"], request.body["output_config"]) == ("claude-haiku-5-5", {"effort": "low"})

    await world.push("main", {".github/cowhand.yml": "model: claude-unheard-of"})
    assert "has no price" in await world.status(await world.work(), "COWHAND_PRICES")
    assert len(world.model.requests) == 1
    with pytest.raises(Misconfigured, match="has no price"):
        await world.restart(model="claude-unheard-of")

    haiku = money.price_of("us-gov.anthropic.claude-haiku-5-5", world.settings())
    assert haiku == money.price_of("claude-haiku-5-5@20261001", world.settings())
    assert money.cost_of({"input_tokens": 100_000}, haiku) == pytest.approx(0.01)
    assert money.cost_of({"input_tokens": 200_000}, haiku) == pytest.approx(0.1)


async def test_pause_resume_and_the_usage_report(start):
    world = await start(prices=BY_OUTPUT)
    await world.work(*(each.but(output_tokens=1000) for each in MAIN_JOB))
    await world.maintainer.merge(2)
    world.script(DOLLAR)

    assert (await world.cli("pause"))[0] == 0
    issue = await world.maintainer.open_issue("Why?", "Body", labels=["cowhand"])
    (parked, *_) = await until(lambda: world.events(issue, e.StatusRescheduled))
    assert "paused all spending" in parked.reason and len(world.model.requests) == 3
    assert (await world.cli("resume"))[0] == 0
    await world.rested(issue, seconds=30)

    (_, table), (_, sheet) = await asyncio.gather(world.cli("usage"), world.cli("usage", "--csv"))
    assert list(csv.reader(sheet.splitlines())) == [
        ["repository", "person", "outcome", "sessions", "dollars"],
        ["acme/widgets", "maintainer", "answered", "1", "1.0000"],
        ["acme/widgets", "maintainer", "merged", "1", "3.0000"],
    ]
    assert table.split()[-2:] == ["total", "4.00"]
