"""GitHub has made a write, and people act on it before Cowhand has learnt that."""

import re

from cowhand.store.schema import jobs
from cowhand.testing.github import Fault
from cowhand.testing.model import say
from cowhand.testing.people import until
from tests.world import MAIN_JOB


def lose_the_reply(world, path, retry):
    """To the next post to `path`. From then on the requests that match `retry` fail, until the fault is taken away."""
    world.github.fail("POST", path, after_write=True)

    def fault(record):
        is_a_retry = not world.github.planned_faults and re.search(retry, f"{record.method} {record.path}")
        return Fault(502) if is_a_retry else None

    world.github.fault = fault


async def tried_every_delivery(world):
    untried = jobs.select().where(jobs.c.kind == "delivery", jobs.c.due_at <= jobs.c.changed_at)
    await world.github.settled()
    await until(lambda: world.log.database.read(lambda c: not c.execute(untried).first()))


async def test_an_approval_counts_though_its_notice_is_recorded_after_it(world):
    world.script(say("I would change the 41."), say("Carried out."))
    lose_the_reply(world, "/comments$", retry="PATCH .*/comments/")
    issue = await world.maintainer.open_issue("Wrong", "/cowhand plan a fix")
    await world.shown(issue, "**A plan.**")

    await world.maintainer.comment(issue, "/cowhand approve")
    await tried_every_delivery(world)
    world.github.fault = None
    await world.advance(30)

    await world.shown(issue, "Carried out.")


async def test_a_review_reaches_its_session_though_the_pull_request_is_logged_after_it(world):
    world.script(*MAIN_JOB)
    lose_the_reply(world, "/pulls$", retry="GET .*/pulls$")
    issue = await world.maintainer.open_issue("Wrong", labels=["cowhand"])
    await until(lambda: world.repo.pulls)

    await world.maintainer.review(2, "Mind the docs.", "REQUEST_CHANGES")
    await tried_every_delivery(world)
    world.github.fault = None
    await world.advance(30)

    await until(lambda: any("Mind the docs." in request.text for request in world.model.requests))
    assert (await world.session(2)).id == (await world.session(issue)).id


async def test_a_pull_request_that_is_closed_before_it_is_logged_is_not_opened_again(world):
    world.script(*MAIN_JOB)
    lose_the_reply(world, "/pulls$", retry="GET .*/pulls$")
    issue = await world.maintainer.open_issue("Wrong", labels=["cowhand"])
    await until(lambda: world.repo.pulls)

    await world.maintainer.patch("pulls/2", state="closed")
    await tried_every_delivery(world)
    world.github.fault = None
    await world.advance(30)

    await world.rested(issue)
    assert len(world.repo.pulls) == 1
    await world.shown(issue, "**Stopped**: maintainer closed")
