"""Backup, restore, purge and retention."""

import asyncio
import os
import stat
import time

from sqlalchemy import select, update

from cowhand import events as e
from cowhand.cli.support import open_log
from cowhand.store import schema
from cowhand.store.erasing import erase_expired
from cowhand.testing.model import bash, call, say
from cowhand.testing.people import until
from tests.deployments import Processes
from tests.world import MAIN_JOB, OPEN, commit


async def test_a_backup_taken_under_load_restores_on_an_empty_home_and_its_sessions_go_on(start, cluster, tmp_path):
    world = await start(**cluster())
    is_restored = False

    async def script(request):
        if "Opened" in request.text and "pull/" in request.last_text:
            return say("Finished.")
        if request.step == 0:
            return bash("echo early > early.txt")
        if not is_restored:
            await asyncio.sleep(0.3)
            return bash(f"echo {request.step}")
        return commit("cp early.txt late.txt; echo Opened") + OPEN

    world.model.script = script
    issues = [await world.maintainer.open_issue(f"Task {n}", labels=["cowhand"]) for n in range(3)]
    await until(lambda: sum(each.step == 5 for each in world.model.requests) >= 3)
    saved = select(schema.checkpoints.c.session_id).distinct()  # in the background, whatever step the model is at
    await until(lambda: world.log.database.read(lambda c: len(c.scalars(saved).all()) == 3))
    await world.cli("vault", "list")

    code, output = await world.cli("backup", tmp_path / "backup.tar.gz")
    assert code == 0 and "3 sessions" in output, output
    assert stat.S_IMODE((tmp_path / "backup.tar.gz").stat().st_mode) == 0o600
    assert "in use already" in (await world.cli("restore", tmp_path / "backup.tar.gz"))[1]
    await world.cowhand.stop()
    old = await world.provider()
    for handle in await old.sandboxes():
        await old.destroy(handle)

    for name in world.github.env:
        del os.environ[name]
    world.options |= {"home": tmp_path / "new", "database_url": None, "redis_url": None, "sandbox_idle_seconds": 1}
    (tmp_path / "cut.tar.gz").write_bytes((tmp_path / "backup.tar.gz").read_bytes()[:3000])
    assert "not a whole Cowhand backup" in (await world.cli("restore", tmp_path / "cut.tar.gz"))[1]
    code, output = await world.cli("restore", tmp_path / "backup.tar.gz")
    assert code == 0, output
    is_restored, asked = True, len(world.model.requests)
    world.cowhand = Processes(world)
    await world.cowhand.start()
    for issue in issues:
        await world.status(issue, "paused")
    assert len(world.model.requests) == asked

    await world.cli("resume")
    for issue in issues:
        await world.status(issue, "Finished.")
        assert len(await world.maintainer.bot_comments(issue)) == 1
    pulls = await world.maintainer.get("pulls")
    assert [await world.file(pull["head"]["ref"], "late.txt") for pull in pulls] == ["early"] * 3
    async with open_log(world.settings()) as log:
        for session_id in await log.database.read(lambda c: c.scalars(select(schema.sessions.c.id)).all()):
            positions = [event.position for event in await log.get_events(session_id)]
            assert positions == list(range(1, len(positions) + 1))
    await until(lambda: not list(tmp_path.glob("new/sandboxes/*/sandboxes/*")))
    assert world.model.refusals == []


def everything(connection):
    return repr([connection.execute(select(table)).all() for table in schema.metadata.sorted_tables])


async def test_a_purge_leaves_none_of_a_sessions_words_and_retention_spares_open_pull_requests(world):
    world.model.script = lambda request: (
        call("delegate", task="Child: marmalade")
        if request.step == 0 and "Child" not in request.text
        else say("marmalade")
    )
    secret = await world.work(title="About marmalade", body="marmalade")
    await world.tell(secret, "@cowhand more marmalade")
    answered = await world.work(say("Yes."))
    watched = await world.work(*MAIN_JOB)

    code, output = await world.cli("purge", (await world.session(secret)).id[:8], "--yes")

    assert (code, output.strip()) == (0, "Erased 2 sessions.")
    assert "marmalade" not in await world.log.database.read(everything)
    await erase_expired(world.log.database, days=30)
    assert await world.session(answered)
    await world.log.database.write(
        lambda c: c.execute(update(schema.sessions).values(updated_at=time.time() - 31 * 86400))
    )
    await erase_expired(world.log.database, days=30)
    assert await world.session(answered) is None
    assert await world.events(watched, e.Pushed)


async def test_retention_passes_over_a_session_whose_child_is_awake(world):
    world.model.script = lambda request: (
        call("delegate", task="Child") if request.step == 0 and "Child" not in request.text else say("Done.")
    )
    parent, answered = await world.work(), await world.work(say("Yes."))
    ageing = update(schema.sessions).values(updated_at=time.time() - 31 * 86400)
    waking = update(schema.sessions).where(schema.sessions.c.parent.is_not(None)).values(wake_at=time.time() + 3600)
    await world.log.database.write(lambda c: [c.execute(ageing), c.execute(waking)])

    await erase_expired(world.log.database, days=30)

    assert await world.events(parent, e.StatusIdle)
    assert await world.session(answered) is None
