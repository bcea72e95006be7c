"""Whatever needs a person makes one new comment that mentions them. Progress stays an edit."""

import re

import pytest

from cowhand import events as e
from cowhand.testing.model import bash, call, refuse, say
from tests.stories.see_through import BRANCH
from tests.stories.test_api import KEY, client, message
from tests.stories.test_seeing_through import PATIENT
from tests.visitors import allow_sign_in, field, visiting
from tests.world import FIX, MAIN_JOB, OPEN, commit

STEP = bash("true")
CALLS_TO_ACT = re.compile(r"Answer in a comment|Paused|Waiting for|/cowhand (approve|retry|budget)|Needs a person")


async def mentions(world, number, login="maintainer"):
    await world.quiet()
    return [each for each in await world.maintainer.bot_comments(number) if f"@{login}" in each]


WAITS = {
    "question": ({}, [STEP, call("ask", question="Tabs?")], "Tabs?", "Spaces."),
    "plan": ({}, [STEP, say("First, this.")], "First, this.", "/cowhand approve"),
    "hold": ({"hold": "always"}, [commit("echo a > a"), bash("git push -q"), say("Held.")], "+a", "/cowhand approve"),
    "failure": ({}, [STEP, refuse()], "declined", "/cowhand retry"),
    "cap": ({"budget": 0.001}, [STEP], "At its cap", "/cowhand budget 5"),
    "refusal": ({}, [commit("mkdir .github; echo > .github/a"), OPEN, say("No.")], "protected", "@cowhand leave it"),
}


@pytest.mark.parametrize("kind", WAITS)
async def test_a_wait_is_announced_once_where_the_talk_is_and_reworded_when_it_ends(start, kind):
    options, replies, shown, answer = WAITS[kind]
    world = await start()
    world.repo.permissions["colleague"] = "write"
    await world.work(*MAIN_JOB, *replies)
    await world.status(2, "Ready for review")
    await world.restart(**options)

    await world.person("colleague").comment(2, "/cowhand plan it" if kind == "plan" else "@cowhand do more")
    await world.rested(1, turns=2)
    await world.push("main", {"news": "This brings a look."})

    (notice,) = await mentions(world, 2, "colleague")
    assert shown in notice and notice == await world.maintainer.status(2)
    assert await mentions(world, 1, "colleague") == []

    world.model.script = lambda request: say("Done.")
    await world.advance(1)
    await world.tell(2, answer)
    await world.advance(300)
    await world.quiet()
    assert [each for each in await world.maintainer.bot_comments(2) if CALLS_TO_ACT.search(each)] == []


async def test_a_question_at_the_first_step_is_one_comment(world):
    issue = await world.work(call("ask", question="Tabs?"))

    (comment,) = await world.maintainer.bot_comments(issue)
    assert "@maintainer" in comment and "Tabs?" in comment


async def test_a_question_in_a_repair_is_asked_on_the_pull_request(world):
    await world.work(*MAIN_JOB, call("ask", question="May I drop the test?"))

    await world.maintainer.check(BRANCH, "tests", "failure")

    assert "@maintainer" in await world.status(2, "May I drop the test?")
    assert "See my comment in #2" in await world.status(1, "**Paused** for an answer")


async def test_ready_is_announced_once_unless_a_review_request_has_told_them(start):
    world = await start(**PATIENT)
    await world.work(*MAIN_JOB)
    await world.work(*MAIN_JOB, title="Another")
    await world.maintainer.post("pulls/4/requested_reviewers", reviewers=["maintainer"])
    assert await mentions(world, 2) == []

    for branch in (BRANCH, "cowhand/3-another"):
        for name in ("lint", "tests"):
            await world.maintainer.check(branch, name, "success")

    await world.status(3, "Ready for review")
    (notice,) = await mentions(world, 2)
    assert notice.startswith("**Ready for review: #2**")
    assert await world.maintainer.bot_comments(4) == [] and await mentions(world, 1) == []


async def test_the_thread_shows_who_steered_from_elsewhere_and_what_they_said(start):
    world = await allow_sign_in(start, hold="always", api_key=KEY)
    world.repo.permissions[world.person("dana").login] = "write"
    issue = await world.work(FIX, OPEN, say("Held."), say("Because."), say("Noted."))
    session = await world.session(issue)

    async with visiting(world, "dana") as dana, client(world) as sdk:
        await dana.post(f"/sessions/{session.id}/send", text="Why, @outsider?")
        assert (await world.status(issue, "Because.")).startswith("From dana, on the dashboard:\n\n> Why, @&#8203;out")
        await world.quiet()
        await dana.post(
            f"/sessions/{session.id}/approve", shown=field(await dana.page(f"/sessions/{session.id}"), "shown")
        )
        assert "I approve what was held" in await world.status(issue, "Ready for review")
        await world.shown(issue, "**Approved** by dana")
        await sdk.beta.sessions.events.send(session.id, events=[message("Mind the docs.")])
        assert (await world.status(issue, "Noted.")).startswith("From the API:\n\n> Mind the docs.")
        await dana.post(f"/sessions/{session.id}/stop")
        await world.status(issue, "**Stopped**: dana asked, on the dashboard")


async def test_a_command_on_its_own_line_counts_and_the_rest_is_a_message(start):
    world = await start(hold="always")
    issue = await world.work(FIX, OPEN, say("Held."), say("Going on."), say("I will."))

    await world.tell(issue, "Sure, go ahead.\r\n\r\n/cowhand allow example.com")
    assert (await world.session(issue)).state.allowed_hosts == ["example.com"]
    assert "Sure, go ahead." in world.model.requests[-1].last_text

    await world.tell(issue, "/cowhand approve\n\nNext time, add a test.")
    assert "42" in await world.file(BRANCH, "app.py")
    assert "add a test" in world.model.requests[-1].last_text


@pytest.mark.parametrize(
    "tail",
    [
        "\r\n\r\n-- \r\nDana Smith\r\nHead of Widgets",
        "\n\nAm 04.01.2027 um 10:00 schrieb cowhand[bot] <notifications@github.com>:\n> **Working**",
    ],
    ids=["signature", "attribution"],
)
async def test_a_stop_by_e_mail_stops(world, tail):
    issue = await world.work(*MAIN_JOB)

    await world.tell(issue, f"/cowhand stop{tail}")

    assert (await world.session(issue)).state.stopped == "maintainer asked"


def fetch(*hosts):
    return bash("; ".join(f"curl -s http://{each}" for each in hosts))


async def test_only_what_still_stands_in_the_way_is_shown(world):
    workflow = commit("mkdir .github; echo > .github/a")
    undo = bash("git reset -q --hard HEAD~")
    telemetry = fetch("telemetry.invalid", "updates.invalid", "packages.invalid")

    done = await world.work(telemetry, workflow, OPEN, undo, FIX, OPEN, say("Done, but packages.invalid is blocked."))
    stuck = await world.work(workflow, OPEN, bash("git push origin HEAD:main"), say("I could not push."))

    assert len(await world.events(done, e.HostBlocked)) == 3
    status = await world.status(done, "Ready for review")
    assert "refused" not in status and "telemetry" not in status
    assert status.index("Ready for review") < status.index("Blocked: `packages.invalid`")
    notice = await world.status(stuck, "Nothing was delivered")
    assert "under a protected path" in notice and "only through a pull request" in notice
    assert "describe it instead" not in notice
