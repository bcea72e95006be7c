"""Label an issue, get a pull request."""

from cowhand import events as e
from cowhand.testing import story
from cowhand.testing.model import bash, say
from tests.world import MAIN_JOB, commit, git, run


async def test_a_labelled_issue_becomes_a_pull_request_that_passes_the_tests(start, anywhere, tmp_path):
    world = await start(files=story.SAMPLE, **anywhere)
    world.model.script = story.script

    issue = await world.work(title=story.TITLE, body=story.BODY)

    status = await world.status(issue, "Ready for review: #2")
    assert "Passed on" in status and "of $10" in status
    assert len(await world.maintainer.bot_comments(issue)) == 1
    assert [each["content"] for each in await world.maintainer.get(f"issues/{issue}/reactions")] == ["eyes"]
    (pull,) = await world.maintainer.get("pulls")
    assert pull["head"]["ref"] == "cowhand/1-split-bills-lose-cents"
    assert pull["body"].endswith("Closes #1")
    assert await git(world.repo.path, "log", "-1", "--format=%an", pull["head"]["ref"]) == "cowhand[bot]"
    assert "Money is always whole cents" in world.model.requests[0].system
    assert story.BODY in world.model.requests[0].text
    assert world.model.refusals == []

    await git(tmp_path, "clone", "-q", world.repo.path, "clone")
    assert (await run(*story.TESTS.split(), cwd=tmp_path / "clone"))[0] == 1
    await git(tmp_path / "clone", "checkout", "-q", pull["head"]["ref"])
    assert (await run(*story.TESTS.split(), cwd=tmp_path / "clone"))[0] == 0


async def test_follow_ups_on_the_issue_and_on_the_pull_request_continue_the_session(start, anywhere):
    world = await start(**anywhere)
    push = bash("git push -q")
    follow_ups = [commit("echo a > a.txt"), push, say("Added a."), commit("echo b > b.txt"), push, say("Added b.")]
    issue = await world.work(*MAIN_JOB, *follow_ups)

    await world.tell(issue, "@cowhand add a.txt")
    await world.tell(2, "/cowhand add b.txt too")

    assert (await world.session(2)).id == (await world.session(issue)).id
    (pull,) = await world.maintainer.get("pulls")
    assert [await world.file(pull["head"]["ref"], name) for name in ("a.txt", "b.txt")] == ["a", "b"]
    assert len(await world.events(issue, e.SandboxStarted)) == 1
    assert len(await world.maintainer.bot_comments(issue)) == 2
    assert "Added b." in await world.status(2, "3 files")
    assert world.model.refusals == []


async def test_a_question_gets_an_answer_and_no_sandbox(start, anywhere):
    world = await start(**anywhere)
    world.script(say("Because 41 is prime."))

    issue = await world.maintainer.open_issue("Why 41?", "@cowhand why is it 41?")
    session = await world.rested(issue)

    assert (await world.status(issue)).startswith("Because 41 is prime.")
    assert session.state.outcome == "answered"
    assert await (await world.provider()).sandboxes() == {}
    assert await world.events(issue, e.SandboxStarted) == []
