"""Things that arrive or break at the worst moment."""

import asyncio

import pytest
from sqlalchemy import update

from cowhand import events as e
from cowhand.store.log import append
from cowhand.store.schema import sessions
from cowhand.testing.github import webhooks
from cowhand.testing.model import Fault, bash, call, say, wire
from cowhand.testing.people import until
from tests.deployments import InProcess
from tests.stories.test_lost_sandboxes import destroy_sandboxes
from tests.visitors import visiting
from tests.world import MAIN_JOB, commit
from worker.hands.shell import ShellHand
from worker.workspace.workspace import Workspace


async def logged(world, issue, kind, times):
    async def has_enough():
        return len(await world.events(issue, kind)) >= times

    await until(has_enough)


async def test_a_second_stop_during_the_last_checkpoint_does_not_undo_the_first(start, monkeypatch):
    world = await start(deployment=InProcess)
    resting, go, rest = asyncio.Event(), asyncio.Event(), Workspace.rest

    async def rest_slowly(self):
        resting.set()
        await go.wait()
        await rest(self)

    monkeypatch.setattr(Workspace, "rest", rest_slowly)
    world.script(bash("sleep 60"), bash("echo went on"), say("Done."))
    issue = await world.maintainer.open_issue("Wrong", "Fix it.", ["cowhand"])
    await logged(world, issue, e.SandboxStarted, 1)
    await world.maintainer.comment(issue, "/cowhand stop")
    await until(resting.is_set)
    await world.maintainer.comment(issue, "/cowhand stop")
    await logged(world, issue, e.StopNoted, 1)
    go.set()

    assert (await world.rested(issue)).state.stop_reason == "stopped"
    assert len(world.model.requests) == 1


async def test_a_message_that_comes_while_the_model_writes_a_question_is_read_first(world):
    go = asyncio.Event()

    async def script(request):
        await go.wait()
        return say("Spaces it is.") if request.step else call("ask", question="Tabs or spaces?")

    world.model.script = script
    issue = await world.maintainer.open_issue("Wrong", "Fix it.", ["cowhand"])
    await until(lambda: world.model.requests)
    await world.maintainer.comment(issue, "@cowhand use spaces")
    await logged(world, issue, e.UserMessage, 2)
    go.set()

    assert (await world.rested(issue)).state.stop_reason == "end_turn"
    assert "use spaces" in world.model.requests[-1].text
    assert await world.events(issue, e.QuestionAsked) == []


async def test_a_reply_counts_though_its_connection_breaks_after_its_end(world, monkeypatch):
    monkeypatch.setattr(wire, "unfinished", lambda stream: stream)
    world.model.fail(Fault.cut_connection())

    issue = await world.work(say("Hello."))

    assert len(await world.events(issue, e.AgentMessage)) == len(world.model.requests) == 1


async def test_a_worker_that_stalled_past_its_lease_does_not_take_the_session_from_itself(start):
    world = await start(deployment=InProcess)
    go = asyncio.Event()

    async def script(request):
        await go.wait()
        return say("Hello.")

    world.model.script = script
    issue = await world.maintainer.open_issue("Wrong", "Fix it.", ["cowhand"])
    await until(lambda: world.model.requests)
    session = await world.session(issue)
    await world.log.database.write(lambda c: c.execute(update(sessions).values(lease_until=0)))
    await world.cowhand.stack.worker.wake(session.id)
    go.set()
    await world.rested(issue)

    assert len(await world.events(issue, e.StatusRunning)) == len(world.model.requests) == 1


async def test_a_stop_reaches_a_child_that_starts_just_after_it(start, monkeypatch):
    world = await start(deployment=InProcess)
    stops, rest = [e.UserInterrupt(reason="Enough.")], ShellHand.rest

    async def rest_and_be_stopped(self):  # the last thing before children start; the stop rings no bell
        await rest(self)
        if stops:
            await world.log.database.write(lambda c: append(c, self.session.id, [stops.pop()]))

    monkeypatch.setattr(ShellHand, "rest", rest_and_be_stopped)
    world.script(call("delegate", task="Child"), say("Done."))

    issue = await world.work()

    assert (await world.session(issue)).state.stop_reason == "stopped"
    assert len(world.model.requests) == 1


async def test_work_that_dies_with_its_sandbox_at_the_end_of_a_turn_is_reported(start, monkeypatch):
    world = await start(deployment=InProcess)
    monkeypatch.setattr("worker.workspace.checkpoints.SHORTEST_PAUSE", 600)  # as if it were slow to capture

    async def script(request):
        if "Child" not in request.text:
            return say("Done.") if request.step else call("delegate", task="Child")
        if request.step == 0:
            return commit("echo a > a.txt")
        await destroy_sandboxes(world)
        return say("I committed a.txt.")

    world.model.script = script
    issue = await world.work()

    assert "could not be kept: the sandbox died" in (await world.results(issue))[0]


async def undelivered(world, number, words):
    world.github.delivery_fault = lambda delivery: "drop"
    await world.maintainer.comment(number, words)
    await world.github.settled()
    world.github.delivery_fault = lambda delivery: None
    await world.advance(1)
    return [each for each in world.github.deliveries if each.event == "issue_comment"][-1]


async def test_a_stop_on_the_issue_overtakes_a_request_on_its_pull_request(start):
    world = await start(catch_up_seconds=3600)
    issue = await world.work(*MAIN_JOB)
    late = await undelivered(world, 2, "@cowhand add more")
    await world.tell(issue, "/cowhand stop")

    webhooks.send(world.github, late)

    await world.status(2, "stopped or closed before your request")
    assert len(await world.events(issue, e.UserMessage)) == 1


async def test_a_stop_on_the_dashboard_overtakes_a_request_but_not_the_next(start):
    world = await start(catch_up_seconds=3600)
    issue = await world.work(*MAIN_JOB)
    late = await undelivered(world, issue, "@cowhand add more")
    async with visiting(world, "operator") as operator:
        await operator.post(f"/sessions/{(await world.session(issue)).id}/stop")
    await world.quiet()

    webhooks.send(world.github, late)

    await world.status(issue, "stopped or closed before your request")
    assert len(await world.events(issue, e.UserMessage)) == 1
    await world.tell(issue, "/cowhand retry")
    assert len(await world.events(issue, e.UserMessage)) == 2


async def test_closing_stops_a_session_that_has_already_seen_its_pull_request_closed(start):
    world = await start(catch_up_seconds=3600)
    issue = await world.work(*MAIN_JOB)
    await world.status(issue, "Ready for review")
    world.github.delivery_fault = lambda delivery: "drop" if delivery.event == "pull_request" else None
    await world.maintainer.patch("pulls/2", state="closed")
    await world.push("main", {"NEWS": "This brings a look."})
    await world.status(issue, "**Closed: #2**")
    world.github.delivery_fault = None

    webhooks.send(world.github, next(each for each in world.github.deliveries if each.action == "closed"))

    await world.quiet()
    assert (await world.session(issue)).state.stop_reason == "stopped"


@pytest.mark.parametrize("how", ["command", "closing"])
async def test_a_request_that_its_stop_overtook_is_not_started(start, how):
    world = await start(catch_up_seconds=3600)
    issue = await world.maintainer.open_issue("Wrong", "It should be 42.")
    await world.quiet()
    late = await undelivered(world, issue, "@cowhand fix it")
    if how == "command":
        await world.maintainer.comment(issue, "/cowhand stop")
    else:
        await world.maintainer.patch(f"issues/{issue}", state="closed")
    await world.quiet()

    webhooks.send(world.github, late)

    await world.status(issue, "stopped or closed before your request")
    assert await world.session(issue) is None
    await world.tell(issue, "/cowhand retry")
    assert "fix it" in world.model.requests[0].text


async def test_a_review_that_was_a_draft_during_one_request_is_read_with_the_next(world):
    world.repo.permissions["colleague"] = "write"
    colleague, note = world.person("colleague"), {"path": "app.py", "line": 2}
    await world.push("topic", {"app.py": "def answer():\n    return 1\n"})
    await world.maintainer.post("pulls", title="Topic", head="topic", base="main")
    draft = await colleague.post("pulls/1/reviews", body="Too blunt.", comments=[note | {"body": "Why one?"}])
    await world.maintainer.review(1, notes=[note | {"body": "@cowhand is this right?"}])
    await world.rested(1)

    await colleague.post(f"pulls/1/reviews/{draft['id']}/events", event="REQUEST_CHANGES")
    await world.advance(1)
    await world.tell(1, "@cowhand deal with that review")
    await world.tell(1, "@cowhand thanks")

    _, second, third = [each.text for each in await world.events(1, e.UserMessage)]
    assert "Too blunt." in second and "Why one?" in second and "is this right?" not in second
    assert "Too blunt." not in third and "Why one?" not in third


async def test_a_request_in_a_review_brings_those_submitted_while_it_was_a_draft(world):
    world.repo.permissions["colleague"] = "write"
    note = {"path": "app.py", "line": 2}
    await world.push("topic", {"app.py": "def answer():\n    return 1\n"})
    await world.maintainer.post("pulls", title="Topic", head="topic", base="main")
    draft = await world.maintainer.post("pulls/1/reviews", comments=[note | {"body": "Rename it."}])
    await world.person("colleague").review(1, "Too blunt.", notes=[note | {"body": "Why one?"}])
    await world.advance(1)

    await world.maintainer.post(f"pulls/1/reviews/{draft['id']}/events", event="COMMENT", body="@cowhand fix both")
    await world.rested(1)

    (request,) = await world.events(1, e.UserMessage)
    assert all(words in request.text for words in ("Rename it.", "Too blunt.", "Why one?"))
