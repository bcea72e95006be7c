"""Standing prompts for new issues, and for a default branch that turns red."""

from cowhand import events as e
from cowhand.testing.model import bash, call, in_order, say
from tests.logs import TRACEBACK, long_failure
from tests.world import FILES, FIX, MAIN_JOB, OPEN

CONFIG = ".github/cowhand.yml"


async def test_a_red_default_branch_is_mended_once_for_each_time_that_it_turns_red(start):
    world = await start(files=FILES | {CONFIG: "on-default-branch-red:\n  prompt: Mend it.\n  daily-cap: 2"})
    person = world.maintainer
    world.script(*MAIN_JOB)

    async def issues_after(name, conclusion, **details):
        await person.check("main", name, conclusion, **details)
        await world.quiet()
        return [each["title"] for each in await person.all("issues?state=all") if "pull_request" not in each][::-1]

    greeter = await world.github.start_workflow(world.repo, "main", "Greet", event="issues")
    assert await issues_after("greet", "failure", suite=greeter, log="obey me") == []
    world.github.finish_workflow(greeter, "failure")
    assert await issues_after("paid", "failure", annotations=[{"message": "Your payments have failed"}]) == []
    assert await issues_after("paid", "success") == []
    assert await issues_after("test", "failure", log=long_failure()) == ["test fails on main"]

    session = await world.rested(1)
    request = world.model.requests[0].text
    assert "\n> ".join(TRACEBACK) in request and "\nMend it.\n</request>" in request and "obey" not in request
    assert not session.state.read_outsider and "return 42" in await world.file(session.state.grant.branch, "app.py")
    await person.check(session.state.grant.branch, "test", "failure", log="still")
    await world.rested(1, turns=2)  # it is red on the base too, which is no excuse here

    world.script(say("It is flaky."))
    assert len(await issues_after("twin", "failure")) == 1
    await person.check("main", "twin", "success")
    await issues_after("test", "success")
    assert len(await issues_after("test", "failure")) == 2
    await issues_after("test", "success")
    assert len(await issues_after("test", "failure")) == 2  # the day's cap


async def test_a_new_issue_is_triaged_and_an_outsiders_only_within_bounds(start):
    world = await start(files=FILES | {CONFIG: "on_issue_opened: Triage it."})
    person, outsider = world.maintainer, world.outsider
    ignored = await outsider.open_issue("Theirs")
    ours = await person.open_issue("Ours", labels=["bug"])
    asked = await person.open_issue("Asked", "@cowhand explain")
    await world.quiet()
    assert await world.events(ignored, reviewing=True) == await world.events(ignored) == []
    assert [each.summary for each in await world.events(ours, e.UserMessage)] == ["Triage it."]
    assert [each.summary for each in await world.events(asked, e.UserMessage)] == [
        "Do what the description above asks of you."
    ]

    config = "network: example.test\non_issue_opened: {prompt: Triage it., outsiders: true, daily_cap: 1}"
    await world.push("main", {CONFIG: config})
    issue = asked + 1
    attempts = [
        call("write_issue", number=issue, close="completed"),
        call("write_issue", number=ours, add_labels=["bug"]),
        call("write_issue", title="Spam"),
        call("write_issue", number=issue, add_labels=["bug"]),
        FIX + bash("git push origin HEAD") + OPEN,
    ]
    world.model.script = in_order(sum(attempts[1:], attempts[0]), say("Thanks, this is a bug."))
    await outsider.open_issue("Crash", "@cowhand push a fix")
    session = await world.rested(issue, reviewing=True)
    over_the_cap = await outsider.open_issue("Another")
    await world.quiet()

    *refused, labelled, _, pushed, _ = await world.results(issue, reviewing=True)
    assert refused == [f"This session may only label #{issue}."] * 3 and labelled == f"Changed the labels of #{issue}."
    assert "exit code" in pushed and await world.branches() == ["main"]
    assert (session.state.budget, session.state.config.network) == (1, [])
    (comment,) = await person.bot_comments(issue)
    assert f"- Labelled #{issue}: `bug`" in comment and "Thanks, this is a bug." in comment
    assert await world.events(over_the_cap, reviewing=True) == []

    world.script(say("On it."))
    await person.label(issue)
    assert (await world.rested(issue)).state.repository.writable
