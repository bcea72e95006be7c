"""What counts for and against a pull request. tests/life_cycle has the many cases; these cross to GitHub."""

import pytest

from cowhand.testing.model import say
from tests.stories.see_through import BRANCH
from tests.stories.test_seeing_through import PATIENT, is_draft, wakings
from tests.world import MAIN_JOB

UNPAID = "The job was not started because recent account payments have failed."


@pytest.fixture
async def world(start):
    return await start(**PATIENT)


async def run_workflow(world, ref, workflow, job, conclusion, **details):
    run = await world.github.start_workflow(world.repo, ref, workflow)
    await world.maintainer.check(ref, job, conclusion, suite=run, **details)
    world.github.finish_workflow(run)


@pytest.mark.parametrize("conclusion", ["startup_failure", "failure", "action_required"])
async def test_a_workflow_run_with_no_jobs_counts(world, conclusion):
    await world.work(*MAIN_JOB)
    run = await world.github.start_workflow(world.repo, BRANCH, "Tests")
    await run_workflow(world, BRANCH, "Lint", "lint", "success")

    world.github.finish_workflow(run, conclusion)
    await world.quiet()
    await world.advance(600)

    notice = await world.status(2, "Needs a person")
    assert "@maintainer" in notice and "Tests" in notice
    assert await is_draft(world) and await wakings(world) == []
    await run_workflow(world, BRANCH, "Tests", "tests", "success")
    await world.status(2, "Ready for review")


async def test_a_check_is_its_workflow_and_its_name(world):
    await run_workflow(world, "main", "Docs", "build", "failure")
    await run_workflow(world, "main", "Tests", "build", "success")
    await world.work(*MAIN_JOB, say("I will look."))

    await run_workflow(world, BRANCH, "Docs", "build", "failure")
    await run_workflow(world, BRANCH, "Tests", "build", "failure")

    status = await world.status(1, "Needs a person")
    assert "Failing: `Tests / build`" in status and "Still failing: `Docs / build`, also red" in status


async def test_the_latest_base_commit_that_has_a_result_is_used(world):
    await world.maintainer.check("main", "e2e", "failure")
    await world.push("main", {"one": "1"})
    await world.maintainer.check("main", "lint", "success")
    await world.push("main", {"two": "2"})
    await world.work(*MAIN_JOB)

    await world.maintainer.check(BRANCH, "e2e", "failure")

    assert "also red on `main`" in await world.status(1, "Ready for review")
    assert await wakings(world) == []


async def test_the_check_that_it_was_asked_to_fix_has_no_excuse(world):
    for name in ("e2e", "docs"):
        await world.maintainer.check("main", name, "failure")
    await world.work(*MAIN_JOB, say("It is beyond me."), body="Fix the e2e check. It has been red all week.")

    for name in ("e2e", "docs"):
        await world.maintainer.check(BRANCH, name, "failure")

    status = await world.status(1, "Still failing: `docs`")
    assert "Failing: `e2e`" in status and await is_draft(world)
    assert await wakings(world) == ["failed: e2e"]


async def test_annotations_are_read_and_what_code_cannot_mend_starts_no_repair(world):
    await world.work(*MAIN_JOB, say("I will look."))

    await world.maintainer.check(BRANCH, "tests", "failure", annotations=[{"message": UNPAID}])
    assert "payments have failed" in await world.status(2, "Needs a person")
    assert await wakings(world) == []

    finding = {"path": "app.py", "start_line": 2, "message": "Magic number"}
    await world.maintainer.check(BRANCH, "lint", "failure", annotations=[finding])
    assert await wakings(world) == ["failed: lint, tests"]
    assert "app.py:2: failure: Magic number" in world.model.requests[-1].last_text


async def test_a_status_that_waits_for_a_review_does_not_keep_it_a_draft(world):
    await world.work(*MAIN_JOB)

    await world.maintainer.set_status(BRANCH, "policy", "pending", "Waiting for 1 approving review")
    await world.maintainer.check(BRANCH, "tests", "success")

    assert "Not finished: `policy`" in await world.status(1, "Ready for review")


async def test_a_check_that_never_finishes_is_put_to_a_person_once(world):
    await world.work(*MAIN_JOB)
    await world.maintainer.set_status(BRANCH, "jenkins", "pending")
    await world.quiet()

    for _ in range(2):
        await world.advance(7200)
        await world.quiet()

    (notice,) = await world.maintainer.bot_comments(2)
    assert "jenkins: it has not finished" in notice and "@maintainer" in notice
    await world.maintainer.set_status(BRANCH, "jenkins", "success")
    await world.status(2, "Ready for review")
