"""Data that does not have today's shape, and a process that is not of today's release."""

import json

import pytest
from sqlalchemy import select, update

from cowhand import events as e
from cowhand.store.schema import events, sessions
from cowhand.testing.model import say
from tests.upgrade.today import upgraded
from tests.visitors import visiting


@pytest.mark.parametrize("change", [{"version": e.VERSION + 1}, {"type": "agent.novelty"}], ids=["version", "type"])
async def test_a_log_that_a_newer_release_wrote_is_refused(world, change):
    session = await world.session(await world.work(say("Yes.")))
    rewrite = update(events).where(events.c.type == e.AgentMessage.type).values(change)
    await world.log.database.write(lambda c: c.execute(rewrite))

    for command in (["log", session.id], ["fork", session.id, "--at", session.position]):
        code, output = await world.cli(*command)
        assert code == 1 and "A newer Cowhand wrote this log" in output and "Traceback" not in output
    async with visiting(world, "operator") as operator:
        assert "Upgrade Cowhand" in (await operator.get(f"/sessions/{session.id}"))[1]


async def test_a_stored_config_with_a_retired_key_opens(world):
    issue = await world.work(say("Yes."), say("Still yes."))

    def add_a_key(connection):
        configured = events.c.type == e.SessionConfigured.type
        for column, rows in ((sessions.c.state, True), (events.c.data, configured)):
            stored = json.loads(connection.scalar(select(column).where(rows)))
            stored["config"]["retired"] = True
            connection.execute(update(column.table).where(rows).values({column: json.dumps(stored)}))

    await world.log.database.write(add_a_key)
    await world.tell(issue, "@cowhand are you sure?")

    await world.status(issue, "Still yes.")
    assert (await world.events(issue, e.SessionConfigured))[0].config == (await world.session(issue)).state.config


async def test_a_first_release_that_is_left_running_writes_nothing_more(start, first_release, new_home):
    world = await start(deployment=None, public_url="http://cowhand.example.com")
    world.options |= new_home("home")
    world.script(say("Yes."), say("Still yes."))
    running = await first_release.start(world)
    try:
        issue = await world.maintainer.open_issue("Is it 42?", labels=["cowhand"])
        await world.status(issue, "Yes.")

        assert (await world.cli("sessions"))[0] == 0  # any command migrates the database
        await world.maintainer.comment(issue, "@cowhand are you sure?")
        await world.github.settled()
    finally:
        await running.kill()

    assert world.github.deliveries[-1].status_code == 503
    async with upgraded(world):
        await world.status(issue, "Still yes.")
