"""A home and a backup that 0.1.0 wrote open whole, and every session in them goes on."""

import asyncio
import os
import sys

import pytest
from sqlalchemy import NullPool, create_engine

from cowhand.testing.people import BOT
from tests.deployments import as_environment
from tests.mcp_server import open_tracker
from tests.upgrade import cases
from tests.upgrade.today import GitHubSnapshot, upgraded
from tests.visitors import visiting
from tests.world import run

FIRST = (
    cases.Conflicting,
    cases.FollowingUp,
    cases.Idle,
    cases.Held,
    cases.Calling,
    cases.Asking,
    cases.Planning,
    cases.Stopped,
    cases.StoppedEarly,
    cases.Compacted,
    cases.Failed,
)
LAST = (cases.MidTurn, cases.Opening, cases.Readying, cases.UnshownPlan, cases.Unheard, cases.Answering)
SETTINGS = {"context_window": 40_000, "catch_up_seconds": 3600, "public_url": "http://cowhand.example.com"}
# One process for all of them, since each takes a second to start.
SHOW_LOGS = """
import sys
from cowhand.cli import main
for session in sys.argv[1:]:
    main(["log", session, "--full"], standalone_mode=False)
"""


@pytest.fixture
async def tracker():
    async with open_tracker() as tracker:
        yield tracker


@pytest.mark.timeout(900)
async def test_every_session_goes_on_from_the_home_and_from_its_backup(start, first_release, new_home, tracker):
    world = await start(deployment=None, **SETTINGS)
    world.options |= new_home("home")
    played = await play_with(first_release, world, tracker)
    backup = world.root / "backup.tar.gz"
    await first_release.cli(world, "backup", backup)
    as_it_was_left = GitHubSnapshot(world.github, world.root / "snapshot")

    played[cases.MidTurn].waiting.unlink()
    world.options["public_url"] = None  # so it polls, and hears again all that 0.1.0 has heard
    await go_on(world, played)

    as_it_was_left.restore()
    world.options |= SETTINGS | new_home("restored")
    for command in (["restore", backup], ["resume"]):
        code, output = await world.cli(*command)
        assert code == 0, output
    reinstall(world.github)
    await go_on(world, played)

    assert tracker.calls == [("close", 1)] * 2
    assert world.model.refusals == []


async def play_with(first_release, world, tracker):
    """Ends with 0.1.0 killed."""
    address = world.settings().database.replace("postgresql:", "postgresql+psycopg:")
    database = create_engine(address, poolclass=NullPool)
    played = {kind: kind(world, database) for kind in (*FIRST, *LAST)}
    every = played.values()
    await asyncio.gather(*(world.add_repository(case.name, case.files) for case in every))
    world.model.script = lambda request: next(c for c in every if f" {c.name}" in request.system).reply(request)
    world.github.fault = lambda record: next(filter(None, (case.fault(record) for case in every)), None)
    world.github.delivery_fault = lambda sent: "drop" if any(case.is_dropped(sent) for case in every) else None
    entry = ("tracker", tracker.url, "--repo", played[cases.Calling].name, "--approve", "close")
    await first_release.cli(world, "vault", "add", "mcp", *entry, stdin=tracker.token().encode())

    running = await first_release.start(world)
    try:
        for kinds in (FIRST, LAST):
            await asyncio.gather(*(played[kind].leave() for kind in kinds))
    finally:
        await running.kill()
    await world.github.settled()
    world.github.fault = world.github.delivery_fault = None
    return played


def reinstall(github):
    for installation in list(github.installations.values()):
        repositories = github.installed(installation)
        github.remove_installation(installation.id)
        github.add_to_installation(*repositories)


def bot_comments(case):
    return {key: each.body for key, each in case.repo.comments.items() if each.author.login == BOT}


async def go_on(world, played):
    every = played.values()
    before = {case: bot_comments(case) for case in every}
    for case in every:
        case.requests.clear()

    async with upgraded(world):
        await world.quiet(240)
        for case in every:
            new = sorted(body for key, body in bot_comments(case).items() if key not in before[case])
            assert len(new) == len(case.owed) and all(map(str.startswith, new, sorted(case.owed))), (case.name, new)
        await open_everywhere(world, [await played[kind].session() for kind in played if kind != cases.StoppedEarly])
        source = await played[cases.Idle].session()

        await asyncio.gather(*(case.go_on() for case in every))
        await world.quiet()
        for case in every:
            markers = [body.rpartition("<!--")[2] for body in bot_comments(case).values()]
            assert len(markers) == len(set(markers)), case.name
        await fork(world, source)


async def open_everywhere(world, sessions):
    async with visiting(world, "operator") as operator:
        listing = await operator.page("/sessions")
        for session in sessions:
            assert session.id in listing
            assert "The answer is wrong" in await operator.page(f"/sessions/{session.id}")
    env = os.environ | as_environment(world.options)
    code, output = await run(sys.executable, "-c", SHOW_LOGS, *(each.id for each in sessions), env=env)
    assert code == 0 and output.count("The answer is wrong") >= len(sessions), output


async def fork(world, source):
    """From the end of what 0.1.0 logged."""
    code, output = await world.cli("fork", source.id, "--at", source.position)
    assert code == 0, output
    await world.quiet()
    forked = await world.log.get_session(output.strip())
    assert forked.state.stop_reason == "end_turn"
    repo = world.github.names[source.state.repository.name]
    assert "42" in await world.file(forked.state.grant.branch, "app.py", repo)
