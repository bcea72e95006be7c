"""One comment for each request, which says what was delivered."""

import random

from bot.outbox.markers import marker
from bot.posts import tidy
from bot.reconcile.pacing import delay_for
from bot.reconcile.report import Report
from cowhand import events as e
from cowhand.testing.github.traffic import Limits
from cowhand.testing.model import Fault, bash, call, say
from cowhand.testing.people import BOT
from tests.world import FIX, MAIN_JOB, OPEN, commit


async def test_each_ending_says_where_things_stand_and_what_to_do(start):
    world = await start(hold="always")
    person = world.maintainer

    async def ends(number, beginning, *parts, comments=1):
        status = await world.status(number, beginning)
        assert status.startswith(beginning) and all(part in status for part in parts), status
        assert "\n\n\n" not in status and len(await person.bot_comments(number)) == comments

    claim = say("I fixed it and opened a pull request.")
    await ends(await world.work(claim), "I fixed it", "Nothing pushed · ")
    await ends(await world.work(FIX, claim), "**Nothing was delivered.**", "Some changes were not pushed")
    held = await world.work(FIX, OPEN, claim)
    await ends(held, "**Waiting for approval.**", "+    return 42", "> I fixed it", comments=2)
    await ends(await world.work(call("ask", question="42 or 43?")), "**A question.**", "42 or 43?")
    await ends(await world.work(say("1. Edit it."), body="@cowhand plan it"), "**A plan.**", "1. Edit it.")
    dear = [call("recall", query=str(step)).but(output_tokens=60_000) for step in range(9)]
    await ends(await world.work(*dear), "**At its cap.**", "`/cowhand budget ", comments=2)

    world.script(bash("sleep 60"))
    issue = await person.open_issue("Slow", labels=["cowhand"])
    await ends(issue, "**Working**: `sleep 60`", "Step 1 · ", "`/cowhand stop`")
    await person.comment(issue, "/cowhand stop")
    await ends(issue, "**Stopped**: maintainer asked", "`/cowhand retry`")

    world.model.fault = lambda request: Fault.unauthorized()
    await ends(await world.work(), "**Failed** (model)", "`/cowhand retry`")


async def test_a_request_that_waits_for_room_says_so(start):
    world = await start(worker_sessions=1)
    world.script(bash("sleep 60"))
    await world.status(await world.maintainer.open_issue("First", labels=["cowhand"]), "**Working**")

    assert "`/cowhand stop`" in await world.status(
        await world.maintainer.open_issue("Next", labels=["cowhand"]), "Queued"
    )


async def test_the_models_text_loses_images_and_pings_no_stranger(world):
    text = "Hi @maintainer and @outsider ![x](https://example.com/x.png)\n\n\n\nSee:\n\n```py\na\n\n\nb = '@c'\n```"

    await world.work(FIX, call("open_pull_request", title="Answer 42", body=text), say(text))

    status, body = await world.status(1, "Ready for review"), (await world.maintainer.get("pulls/2"))["body"]
    for posted in (status, body):
        assert "@maintainer" in posted and "@outsider" not in posted and "example.com" not in posted
    assert "> ```py\n> a\n> \n> \n> b = '@c'\n> ```" in status
    assert (await world.status(await world.work(say(text)))).count("\n\n\n") == 1


async def test_a_deleted_comment_comes_back_and_a_forged_marker_is_not_trusted(world):
    person = world.maintainer
    await world.work(*MAIN_JOB)
    await world.status(1, "Ready for review")
    (comment,) = await person.all("issues/1/comments")
    session, (request,) = await world.session(1), await world.events(1, e.UserMessage)
    ours = marker(f"{session.id}/status/{request.position}/1")
    assert comment["body"].endswith(ours)

    await person.delete(f"issues/comments/{comment['id']}")
    await world.outsider.comment(1, f"Mine {ours}")
    world.github.fail("POST", r"/issues/1/comments$", 502, times=1, after_write=True)
    await person.merge(2)

    await world.status(1, "**Merged: #2**")
    await world.quiet()
    forged, status = await person.all("issues/1/comments")
    assert (forged["body"], status["user"]["login"]) == (f"Mine {ours}", BOT)


async def test_300_steps_stay_under_a_tenth_of_githubs_hourly_limits(world):
    steps = [
        commit(f"echo {n} > n") if n % 50 == 0 else call("memory", command="create", path="count", file_text=str(n))
        for n in range(298)
    ]

    await world.work(*steps, *MAIN_JOB)

    await world.status(1, "Ready for review")
    assert len(await world.events(1, e.ToolUse)) == 300
    ours = [each for each in world.github.requests if each.actor not in ("maintainer", "outsider")]
    writes = [each for each in ours if each.method != "GET" and each.kind != "git"]
    print(f"{len(ours)} requests, of which {len(writes)} write")
    assert len(ours) < Limits.requests_per_hour / 10 and len(writes) < Limits.content_per_hour / 10


def test_an_hour_of_unbroken_work_makes_fewer_edits_than_a_tenth_of_the_limit():
    report, now, edits = Report(steps=1), 0, 0
    while now < 3600:
        now, edits = now + delay_for(report, False, now), edits + 1
    print(f"{edits} edits")
    assert edits < Limits.content_per_hour / 10


def test_tidying_closes_up_blank_lines_and_leaves_code_alone():
    chance = random.Random(1)
    blocks = ["words", "# Title", "```\na\n\n\n\nb\n```", "~~~\n\n\n\n~~~", "text\n\n    a\n\n\n    b"]
    for _ in range(200):
        chosen = chance.choices(blocks, k=4)
        assert tidy("".join(block + "\n" * chance.randint(2, 5) for block in chosen)).strip() == "\n\n".join(chosen)
