"""What a session costs, and the caps on it."""

import asyncio
import csv
import signal
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import func, select

from bench.caps_run.race import Race
from cowhand import events as e
from cowhand.errors import Misconfigured
from cowhand.store import leases, money
from cowhand.store.log import append, create_session, new_session_id
from cowhand.store.schema import charges, reservations, spend
from cowhand.testing.model import Fault, call, say
from cowhand.testing.people import until
from tests.deployments import Processes
from tests.scripts import cheap_step
from tests.world import MAIN_JOB
from worker.harness.default import DefaultHarness
from worker.models import meter

MODEL = "claude-opus-5-6"
BY_OUTPUT = {MODEL: {"input": 0, "output": 1000, "cache_read": 0}}  # a dollar for a thousand tokens
DOLLAR = say("That was a dollar.", output_tokens=1000)


def spending(request):
    return cheap_step(request.step).but(output_tokens=1000)


async def create_like(world, session, count=1, **origin):
    """More sessions with the same grant, all due at once."""
    configured = await world.log.get_latest(session.id, session.state, e.SessionConfigured)
    created, ids = session.state.origin.model_copy(update=origin), [new_session_id() for _ in range(count)]

    def create(connection):
        for each in ids:
            create_session(connection, each, created, configured)
            append(connection, each, [e.UserMessage(author="maintainer", text="Go.")])

    await world.log.database.write(create)
    return ids


async def start_like(world, session, count=1, **origin):
    ids = await create_like(world, session, count, **origin)
    await world.quiet(180)
    return [await world.log.get_session(each) for each in ids]


def dear(request):
    return cheap_step(request.lifetime_step).but(output_tokens=60_000)  # $1.20


async def charged(world):
    return await world.log.database.read(lambda c: c.scalar(select(func.coalesce(func.sum(charges.c.dollars), 0))))


@pytest.mark.parametrize("geography", [None, "us"])
async def test_a_lone_session_is_charged_what_is_billed_and_uses_nearly_all_of_its_ten_dollars(world, geography):
    world.model.script, world.model.geography = dear, geography
    world.model.fault = lambda request: world.model.cache.advance(3600)

    issue = await world.work()

    assert 9.5 < world.model.bill.dollars <= 10
    assert (await world.session(issue)).cost == pytest.approx(world.model.bill.dollars)
    status = await world.status(issue, "At its cap")
    assert "spent its $10" in status and "/cowhand budget 20" in status and "work is kept" in status
    assert world.model.requests[-1].body["max_tokens"] < 60_000 and await world.events(issue, e.Notice) == []

    await world.tell(issue, "/cowhand retry")
    assert world.model.bill.dollars <= 10
    await world.tell(issue, "/cowhand budget 13")
    assert 12.5 < world.model.bill.dollars <= 13 and world.model.refusals == []


async def test_a_long_context_is_compacted_so_that_the_rest_of_the_budget_can_be_used(start):
    world = await start(budget=3)

    def script(request):
        return call("memory", command="view", path="x" * 30_000 + str(request.lifetime_step))

    world.model.script = script
    issue = await world.work()

    assert 0.85 * 3 < world.model.bill.dollars <= 3 and await world.events(issue, e.ContextCompacted)
    assert (await world.session(issue)).cost == pytest.approx(world.model.bill.dollars)


async def test_a_prompt_that_would_pass_the_cap_is_not_sent(start):
    world = await start(budget=0.05)
    issue = await world.work(body="word " * 12_000)
    assert "$0.05 that would not cover another request" in await world.status(issue, "At its cap")
    assert world.model.requests == []


async def test_a_child_spends_its_parents_budget(start):
    world = await start(prices=BY_OUTPUT, budget=3, max_budget=3)
    issue = await world.work(DOLLAR)
    parent, world.model.script = await world.session(issue), spending

    children = await start_like(world, parent, 3, ancestors=[parent.id])

    assert 1.8 < sum(child.cost for child in children) <= 2
    assert {child.state.stop_reason for child in children} == {"budget_reached"}
    await world.tell(issue, "/cowhand more")
    assert "COWHAND_MAX_BUDGET" in await world.status(issue, "At its cap")


@pytest.mark.parametrize("scope", ["installation", "repository", "person"])
async def test_daily_and_monthly_caps(start, scope):
    world = await start(prices=BY_OUTPUT, **{f"{scope}_daily_cap": 2.2, f"{scope}_monthly_cap": 3.2})
    world.model.script = spending
    issue = await world.work()
    assert f"This {scope} has reached its daily cap of $2.2" in await world.status(issue, f"{scope.upper()}_DAILY_CAP")

    async def move_spending(day, to):
        moved = spend.update().where(spend.c.day == day).values(day=to)
        await world.log.database.write(lambda connection: connection.execute(moved).rowcount)

    world.script(DOLLAR)
    today = datetime.now(UTC).date()
    await move_spending(str(today), earlier_this_month := f"{today:%Y-%m}-00")
    await world.work()
    assert "monthly cap of $3.2" in await world.status(await world.work())
    assert len(world.model.requests) == 3

    other = await world.add_repository("acme/gadgets")
    other.permissions["colleague"] = "write"
    theirs = await world.person("colleague", other).open_issue("Elsewhere", "Body", labels=["cowhand"])
    assert (await world.rested(theirs, repo=other)).cost == (scope != "installation")

    await move_spending(earlier_this_month, str(today - timedelta(days=31)))
    assert (await world.status(await world.work())).startswith("That was a dollar.")


async def test_sixteen_sessions_with_dear_replies_meet_the_day_and_do_not_pass_it(start):
    world = await start(repository_sessions=16)
    first = await world.session(await world.work())
    world.model.script = lambda request: dear(request).but(delay=0.05)

    racers = await start_like(world, first, 16)

    assert {each.state.stop_reason for each in racers} == {"budget_reached"}
    assert 99 < world.model.bill.dollars <= 100


async def test_sessions_on_two_workers_with_kills_use_the_day_and_do_not_pass_it(start, cluster):
    world = await start(**cluster(workers=2), installation_daily_cap=30, worker_sessions=3, lease_seconds=4)

    outcome = await Race(world, replies="long", seconds_a_reply=0.5).run(count=5, kills=2)

    assert outcome.endings == {"budget_reached": 5}
    assert 27 <= outcome.billed <= 30


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
async def test_requests_in_flight_are_charged_when_their_worker_is_ended(start, how):
    world = await start(deployment=Processes, repository_sessions=16, lease_seconds=4)
    first = await world.session(await world.work())
    answer, before = say("Done.", output_tokens=60_000), await charged(world)
    world.script(answer.but(pause=600))
    ids = await create_like(world, first, 16)
    await until(lambda: len(world.model.requests) == 17)

    await world.cowhand.bots[0].stop(how)

    async def all_are_charged():
        await leases.end_lapsed(world.log.database)
        return all([(await world.log.get_session(each)).cost for each in ids])

    await until(all_are_charged)
    assert before < await charged(world) < world.model.bill.dollars

    world.script(answer)
    await world.cowhand.start()
    await until(lambda: len(world.model.requests) == 33)
    await world.quiet()
    assert world.model.bill.dollars > 32 * 1.2
    assert await charged(world) == pytest.approx(world.model.bill.dollars, rel=0.01)
    assert await charged(world) >= world.model.bill.dollars - 1e-9


async def test_a_fenced_worker_that_wakes_up_charges_nothing_again(start, cluster):
    world = await start(**cluster(workers=2), lease_seconds=3)
    may_answer = asyncio.Event()

    async def script(request):
        await may_answer.wait()
        return say("Done.", output_tokens=60_000)

    world.model.script = script
    issue = await world.maintainer.open_issue("Why?", "Body", labels=["cowhand"])
    await until(lambda: world.model.requests)
    (running,) = await world.events(issue, e.StatusRunning)
    (frozen,) = [each for each in world.cowhand.workers if running.worker.endswith(f":{each.process.pid}")]
    frozen.process.send_signal(signal.SIGSTOP)
    may_answer.set()
    session = await world.rested(issue)

    frozen.process.send_signal(signal.SIGCONT)
    await until(lambda: "let go" in frozen.output.read_text())

    assert len(world.model.requests) == 2
    assert await charged(world) == (await world.session(issue)).cost == pytest.approx(session.cost)
    assert session.cost == pytest.approx(world.model.bill.dollars, rel=0.01)


async def test_a_stop_in_mid_request_costs_little_and_a_small_budget_goes_on(start):
    world = await start(budget=0.5)
    world.script(say("Slow.", pause=600))
    issue = await world.maintainer.open_issue("Why?", "Body", labels=["cowhand"])
    await until(lambda: world.model.requests)

    await world.tell(issue, "/cowhand stop")
    assert 0 < (await world.session(issue)).cost < 0.2
    assert "may have cost up to $0." in (await world.cli("usage"))[1]

    world.script(say("Quick."))
    await world.tell(issue, "/cowhand retry")
    assert (await world.status(issue)).startswith("Quick.")


async def test_a_session_that_others_reservations_keep_out_waits_and_goes_on(start, monkeypatch):
    monkeypatch.setattr(meter, "PATIENCE_SECONDS", 0.5)
    world = await start(installation_daily_cap=2)
    may_answer = asyncio.Event()

    async def script(request):
        await may_answer.wait()
        return say("Done.")

    world.model.script = script
    await world.maintainer.open_issue("First", "Body", labels=["cowhand"])
    await until(lambda: world.model.requests)
    second = await world.maintainer.open_issue("Second", "Body", labels=["cowhand"])

    (parked, *_) = await until(lambda: world.events(second, e.StatusRescheduled))
    assert "have reserved what is left" in parked.reason and len(world.model.requests) == 1
    may_answer.set()
    assert (await world.rested(second)).state.stop_reason == "end_turn"


class OwnClient:
    async def run(self, session, hands):
        while True:
            await session.check_budget()
            await asyncio.sleep(0.05)
            await session.emit(e.AgentMessage(content=[], stop_reason="tool_use", read=session.read, cost=1))


class NeverLogs(DefaultHarness):
    async def step(self, session, context):
        await session.runtime.model.ask(session, context, context.request())


@pytest.mark.parametrize("harness", [OwnClient, NeverLogs])
async def test_other_harnesses_are_held_to_the_caps(start, monkeypatch, harness):
    world = await start(prices=BY_OUTPUT, installation_daily_cap=9)
    first = await world.session(await world.work(DOLLAR))
    monkeypatch.setattr("worker.run.turn.find_harness", lambda name: harness())
    monkeypatch.setattr(meter, "PATIENCE_SECONDS", 0.5)

    ids = await create_like(world, first, 4)

    async def all_are_at_the_cap():
        return all([(await world.log.get_session(each)).state.stop_reason == "budget_reached" for each in ids])

    await until(all_are_at_the_cap)
    assert 8.5 < await charged(world) <= 9
    assert await world.log.database.read(lambda c: c.execute(select(reservations)).all()) == []


async def test_cut_streams_and_compactions_count_towards_the_cap(start):
    world = await start(prices=BY_OUTPUT, budget=1, context_window=8000)
    world.model.fault = lambda request: Fault.cut_connection()
    issue = await world.work(say("word " * 2000))
    assert "At its cap" in await world.status(issue) and len(world.model.requests) == 1

    world.model.fault, world.model.summarize = None, lambda request: "word " * 1000
    world.model.script = lambda request: cheap_step(request.step).but(output_tokens=0)
    await world.restart(context_window=1000)
    issue = await world.work()
    assert "At its cap" in await world.status(issue) and (await world.session(issue)).cost <= 1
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
    for_an_hour = {"cache_creation_input_tokens": 100_000, "ephemeral_1h_input_tokens": 100_000}
    assert money.cost_of(for_an_hour, haiku) == pytest.approx(0.02)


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
