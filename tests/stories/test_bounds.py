"""Sandboxes and the disk have bounds, and health says when one is reached."""

import asyncio
import shutil
import time

import pytest

from cowhand import events as e
from cowhand.testing.model import bash, say
from cowhand.testing.people import until
from tests.sandbox.test_limits import allocate
from tests.services import small_disk


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", 300) as directory:
        yield directory


async def health(world):
    async with world.github.session.get(f"{world.cowhand.urls[0]}/healthz") as answer:
        return answer.status, await answer.text()


async def until_health_is(world, status):
    async def matches():
        return (await health(world))[0] == status

    await until(matches)


@pytest.mark.parametrize("filling", ["cat /dev/zero > big", "for n in {1..999}; do head -c 1M /dev/zero > $n; done"])
async def test_a_command_that_fills_the_disk_is_killed_and_its_leavings_are_reaped(disk, start, filling):
    world = await start(home=disk)
    small_work = bash("echo kept > notes")
    issue = await world.work(small_work, bash(filling), say("Left it full."), bash("cat notes"), say("Done."))

    assert "out of disk" in (await world.results(issue))[1]
    await world.status(issue, "Left it full.")
    await until(lambda: shutil.disk_usage(disk).free > 250 * 2**20)
    await until_health_is(world, 200)
    await world.tell(issue, "@cowhand go on")
    await world.rested(issue, turns=2)
    assert (await world.results(issue))[-1].startswith("kept\n")


async def test_on_a_disk_that_others_fill_work_queues_and_then_goes_on_with_no_restart(disk, start):
    world = await start(home=disk)
    world.script(bash("echo ran"), say("Done."))
    allocate(disk / "filler", shutil.disk_usage(disk).free - 25 * 2**20)
    issue = await world.maintainer.open_issue("Work", labels=["cowhand"])
    await world.status(issue, "nearly full")

    async def keep_full():
        with (disk / "rest").open("wb", buffering=0) as file:
            while True:
                try:
                    file.write(bytes(2**20))
                except OSError:
                    await asyncio.sleep(0.01)

    filling = asyncio.create_task(keep_full())
    try:
        await until_health_is(world, 503)
        assert "disk" in (await health(world))[1]
        await world.maintainer.comment(issue, "Is this stuck?")
    finally:
        filling.cancel()
    for name in ("filler", "rest"):
        (disk / name).unlink()

    await until_health_is(world, 200)
    await world.status(issue, "Done.")
    (result,) = await world.results(issue)
    assert result.startswith("ran\n")


async def test_idle_sandboxes_are_capped_and_their_work_comes_back(start):
    world = await start(idle_sandboxes=2, waiting_sandboxes=1, repository_sessions=2)
    world.script(bash("echo kept > notes"), say("Begun."), bash("cat notes"), say("Done."))
    issues = [await world.maintainer.open_issue(f"Task {n}", labels=["cowhand"]) for n in range(6)]
    await asyncio.gather(*map(world.rested, issues))
    provider = await world.provider()

    async def left():
        return len(await provider.sandboxes()) <= 3

    await until(left, 20)
    await world.tell(issues[0], "@cowhand go on")
    assert (await world.results(issues[0]))[-1].startswith("kept\n")
    assert len(await world.events(issues[0], e.SandboxStarted)) == 2


async def test_a_frozen_database_is_unhealthy_within_five_seconds(postgres, start):
    world = await start(database_url=postgres.new_database())
    with postgres.frozen():
        began = time.monotonic()
        answers = await asyncio.gather(*(health(world) for _ in range(20)))
        assert time.monotonic() - began < 5
    assert set(answers) == {(503, "The database does not answer.\n")}
    await until_health_is(world, 200)
