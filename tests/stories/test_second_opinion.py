"""A second agent reviews the work before it leaves draft, or grades it by a caller's rubric."""

from cowhand import events as e
from cowhand.testing.model import bash, call, in_order, say
from cowhand.testing.people import until
from tests.stories.see_through import BRANCH, PUSH
from tests.stories.test_api import KEY, client, read_until, repository
from tests.world import FILES, FIX, OPEN, commit

SELF_REVIEW = {".github/cowhand.yml": "self_review: true"}
TEST = "import app, unittest\nclass It(unittest.TestCase):\n  def test_it(self): assert app.answer() == 42\n"


def is_the_reviewers(request):
    return "giving a second opinion" in request.system


def script(world, agent, *reviews):
    """Each review is a list of replies, for one fresh context."""
    agent, reviews, tasks = in_order(*agent), [in_order(*each, say("Done.")) for each in reviews], []

    def answer(request):
        if not is_the_reviewers(request):
            return agent(request)
        if len(request.body["messages"]) == 1:
            tasks.append(request.text)
        return reviews[len(tasks) - 1](request)

    world.model.script = answer
    return tasks


def finds(words):
    return call("submit_review", body="Not yet.", notes=[{"path": "app.py", "line": 1, "body": words}])


async def test_findings_go_back_for_two_rounds_before_the_pull_request_leaves_draft(start):
    world = await start(files=FILES | SELF_REVIEW | {"test_app.py": TEST}, worker_sessions=1)
    agent = [
        *(say("My private reasoning.") + FIX, bash("echo unpushed >app.py"), OPEN, say("It answers 42 now.")),
        *(commit("git checkout app.py; echo '# Why' >>app.py"), PUSH, say("Explained.")),
        *(commit("echo '# How' >>app.py"), PUSH, say("Explained more.")),
    ]
    tasks = script(world, agent, [bash("cat app.py"), finds("Say why.")], [finds("Say how.")])

    issue = await world.work()

    first, second = tasks
    assert all(each in first for each in ("It should be 42.", "+    return 42", "fail without this change"))
    assert "private reasoning" not in first and "+# Why" in second
    opinions = await world.events(issue, e.OpinionGiven)
    assert [each.result for each in opinions] == ["needs_revision", "max_iterations_reached"]
    (seen, _) = await world.log.get_events(opinions[0].child, types=[e.ToolResult])
    assert "return 42" in seen.content
    assert "app.py:1: Say how." in world.model.requests[-1].text and "# How" in await world.file(BRANCH, "app.py")
    (ready,) = await world.events(issue, e.PullReady)
    assert ready.position > (await world.events(issue, e.Pushed))[-1].position
    status = await world.status(issue, "Ready for review")
    assert f"A second opinion on `{opinions[1].commit[:7]}` had findings" in status
    assert await world.maintainer.all("pulls/2/reviews") == [] and world.model.refusals == []


async def test_a_stop_ends_the_review_and_a_reviewer_with_no_verdict_holds_nothing_up(start):
    world = await start(files=FILES | SELF_REVIEW)
    tasks = script(world, [FIX, OPEN, say("It answers 42 now."), say("Nothing is left.")], [bash("sleep 600")], [])
    issue = await world.maintainer.open_issue("The answer is wrong", "It should be 42.", labels=["cowhand"])
    await until(lambda: tasks, 90)

    await world.tell(issue, "/cowhand stop")
    (asked,) = await world.events(issue, e.OpinionAsked)
    assert (await world.log.get_session(asked.child)).state.stop_reason == "stopped"
    assert (await world.maintainer.get("pulls/2"))["draft"]

    await world.tell(issue, "/cowhand retry")
    assert "No second opinion could be had: The reviewer gave no verdict." in await world.status(issue, "Ready for")


async def test_the_sdk_defines_an_outcome_and_sees_it_graded(start):
    world = await start(api_key=KEY)
    short = call("submit_review", body="It gives no reason.", needs_changes=True)
    tasks = script(world, [say("41."), say("41, as it is prime.")], [short], [call("submit_review", body="All met.")])
    outcome = {"type": "user.define_outcome", "description": "Why?", "rubric": {"type": "text", "content": "A reason"}}

    async with client(world, _strict_response_validation=True) as sdk:
        sessions, events = sdk.beta.sessions, sdk.beta.sessions.events
        session = await sessions.create(agent="default", environment_id="ci", resources=[repository(world)])
        async with await events.stream(session.id) as stream:
            (sent,) = (await events.send(session.id, events=[outcome])).data
            seen = await read_until(stream)
        (evaluation,) = (await sessions.retrieve(session.id)).outcome_evaluations
        assert (await events.list(session.id, types=["user.message"])).data == []
        assert [each.id for each in (await events.list(session.id, types=["user.define_outcome"])).data] == [sent.id]

    starts, ends = ([it for it in seen if it.type == f"span.outcome_evaluation_{end}"] for end in ("start", "end"))
    assert [(each.iteration, each.result) for each in ends] == [(0, "needs_revision"), (1, "satisfied")]
    assert [each.outcome_evaluation_start_id for each in ends] == [each.id for each in starts]
    assert ends[0].usage.output_tokens > 0 and sent.max_iterations == 3
    assert (evaluation.outcome_id, evaluation.result, evaluation.explanation) == (
        sent.outcome_id,
        "satisfied",
        "All met.",
    )
    assert "A reason" in world.model.requests[0].text and "> A reason" in tasks[1] and "as it is prime" in tasks[1]
