"""Unpushed work is kept, once, for as long as it matters, and is never deleted behind anyone's back."""

import time

import pytest
from sqlalchemy import func, select, update

from cowhand import events as e
from cowhand.store import closed_work
from cowhand.store.schema import bundles, sessions
from cowhand.testing.model import bash, call, say
from cowhand.testing.people import until
from tests.stories.test_lost_sandboxes import destroy_sandboxes
from tests.world import FIX, OPEN, commit
from worker.sandbox.fleet import Fleet

MB = 2**20
LARGE_COMMIT = commit("head -c 3M /dev/urandom > large.bin")


async def reap_as_if_idle(world):
    """Returns the sandboxes that are left."""
    provider = await world.provider()
    await Fleet(provider, world.log.database, world.settings(sandbox_idle_seconds=0.001)).reap()
    return list(await provider.sandboxes())


async def stored(world):
    return await world.log.database.read(lambda c: c.scalar(select(func.sum(func.length(bundles.c.data))))) or 0


async def close_pull(world, issue):
    (pull,) = (await world.session(issue)).state.pulls.values()
    await world.maintainer.patch(f"pulls/{pull.number}", state="closed")

    async def is_closed():
        return closed_work.is_closed((await world.session(issue)).state)

    await until(is_closed)
    await world.quiet()


async def test_a_commit_outlives_its_sandbox_beside_a_file_that_is_too_large(world):
    look = bash("git log -1 --format=%s; ls")
    issue = await world.work(FIX, bash("truncate -s 60M dump.bin"), say("Made."), look, say("Done."))
    assert "dump.bin (60 MB)" in (await world.status(issue, "in no checkpoint")).replace("\\", "")

    assert await reap_as_if_idle(world) == []
    await world.tell(issue, "@cowhand go on")

    told = (await world.results(issue))[-1]
    assert told.startswith("Answer 42\nREADME.md\napp.py\n") and "gone: dump.bin (60 MB)" in told


async def test_commits_that_no_checkpoint_has_keep_their_sandbox_and_at_the_bound_new_work_queues(start):
    world = await start(checkpoint_mb=1, idle_sandboxes=1)
    world.model.script = lambda request: LARGE_COMMIT if request.step == 0 else say("Made.")
    kept = await world.work()
    assert "large.bin" in await world.status(kept, "in no checkpoint")
    assert len(await reap_as_if_idle(world)) == 1

    def script(request):
        if "Queued" in request.text:
            return say("Had room.") if request.step else bash("true")
        return {2: bash("true"), 3: OPEN}.get(request.step, say("Pushed."))

    world.model.script = script
    queued = await world.maintainer.open_issue("Queued", labels=["cowhand"])
    await world.status(queued, "Too many sandboxes are being kept")
    await world.tell(kept, "@cowhand push it")

    assert len(await world.events(kept, e.SandboxStarted)) == 1
    assert "in no checkpoint" not in await world.status(kept, "Pushed.")
    await world.status(queued, "Had room.")
    await world.quiet()
    assert await reap_as_if_idle(world) == []


@pytest.mark.parametrize("ending", ["purge", "close"])
async def test_a_kept_sandbox_goes_with_its_work(start, ending):
    world = await start(checkpoint_mb=1)
    issue = await world.work(FIX, OPEN, bash("head -c 3M /dev/urandom >> app.py"), say("Made."))
    assert len(await reap_as_if_idle(world)) == 1

    if ending == "purge":
        await world.cli("purge", (await world.session(issue)).id, "--yes")
    else:
        await close_pull(world, issue)

    assert await reap_as_if_idle(world) == []


async def test_a_large_file_is_stored_once_through_edits_new_sandboxes_children_and_forks(world):
    def script(request):
        if "Child" in request.text and "Parent" not in request.text:
            return say("Edited.") if request.step else bash("echo child >> app.py")
        if "Look" in request.last_text:
            return bash("wc -c data.bin; tail -n 2 app.py")
        if "Edit once" in request.last_text:
            return bash(f"echo {request.step} >> app.py")
        return {0: bash("head -c 5M /dev/urandom > data.bin"), 1: call("delegate", task="Child")}.get(
            request.step, say("Done.")
        )

    world.model.script = script
    issue = await world.work(title="Parent")
    await world.tell(issue, "@cowhand Edit once")
    await destroy_sandboxes(world)
    await world.tell(issue, "@cowhand Edit once more")
    source = await world.session(issue)
    assert len(await world.events(issue, e.ToolUse)) == 4
    assert 5 * MB < await stored(world) < 5.1 * MB

    await world.cli("pause")
    code, output = await world.cli("fork", source.id, "--at", source.position, "--message", "Look")
    assert code == 0, output
    await world.cli("purge", source.id, "--yes")
    await world.cli("resume")
    (fork,) = await world.log.database.read(lambda c: c.scalars(select(sessions.c.id)).all())

    async def looked():
        return await world.log.get_events(fork, source.position, types=[e.ToolResult])

    assert (await until(looked))[0].content.startswith(f"{5 * MB} data.bin\n3\n5\n")
    await world.quiet()
    assert 5 * MB < await stored(world) < 5.1 * MB
    await world.cli("purge", fork, "--yes")
    assert await stored(world) == 0


@pytest.mark.parametrize("is_pushed", [True, False])
async def test_closed_work_gives_up_its_checkpoints_and_says_so_if_they_were_needed(world, is_pushed):
    data = "head -c 2M /dev/urandom > data.bin"
    first = (commit(data), OPEN) if is_pushed else (FIX, OPEN, bash(data))
    issue = await world.work(*first, say("Done."), bash("ls"), say("Looked."))
    database = world.log.database
    await closed_work.drop_checkpoints(database)
    assert await stored(world) > 2 * MB

    await close_pull(world, issue)
    await closed_work.drop_checkpoints(database)
    assert (await stored(world) > 2 * MB) is not is_pushed
    await database.write(lambda c: c.execute(update(sessions).values(updated_at=time.time() - 8 * 86400)))
    await closed_work.drop_checkpoints(database)
    assert await stored(world) == 0

    await destroy_sandboxes(world)
    await world.tell(issue, "@cowhand go on")
    told, status = (await world.results(issue))[-1], await world.status(issue, "Looked.")
    assert ("were deleted" in told) == ("were deleted" in status) == (not is_pushed)
    assert ("data.bin" in told.split("<sandbox>")[0]) is is_pushed
