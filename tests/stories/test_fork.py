"""A new session from a point in another's log."""

import asyncio
import re

from cowhand import events as e
from cowhand.store.forking import fork_session
from cowhand.testing.model import bash, call, in_order, say
from cowhand.testing.people import until
from tests.world import FIX, OPEN, UNTESTED, commit, git, write_files

OTHER_MODEL = "claude-sonnet-5-6"
LOOK = bash("git branch --show-current; cat app.py draft.txt; ls")


async def after_result(log, session_id, text):
    return next(each for each in await log.get_events(session_id, types=[e.ToolResult]) if text in each.content)


async def test_a_fork_has_the_files_but_none_of_what_belongs_to_the_original(world):
    issue = await world.work(FIX, OPEN, bash("echo half > draft.txt; echo drafted"), say("First."))
    world.script(*[say("")] * 4, bash("touch later.txt"), say("Second."))
    await world.tell(issue, "/cowhand budget 50")
    original, comments = await world.session(issue), await world.maintainer.bot_comments(issue)
    position = (await after_result(world.log, original.id, "drafted")).position
    pull = await world.maintainer.get("pulls/2")
    opening = call("open_pull_request", title="Another way", body="Forked.")
    world.script(*[say("")] * 3, LOOK, commit("true"), opening, commit("touch more") + bash("git push -q"), say("Ok."))

    (_, printed), far, unpriced = await asyncio.gather(
        world.cli("fork", original.id, "--at", position, "--model", OTHER_MODEL, "--message", "Try another way."),
        world.cli("fork", original.id, "--at", 999),
        world.cli("fork", original.id, "--at", position, "--model", "nameless"),
    )
    await world.quiet()

    assert far[0] == unpriced[0] == 1 and "between 3 and" in far[1] and "has no price" in unpriced[1]
    fork = await world.log.get_session(printed.strip())
    branch = fork.state.grant.branch
    seen = (await after_result(world.log, fork.id, "return 42")).content
    assert seen.startswith(branch) and "half" in seen and "later.txt" not in seen
    assert await world.file(branch, "draft.txt") == "half" and await world.file(branch, "more") == ""
    assert "Try another way." in world.model.requests[-1].text
    assert (await world.maintainer.get("pulls/3"))["body"] == f"Forked.\n\n{UNTESTED}"
    now = await world.maintainer.get("pulls/2")
    assert (now["title"], now["head"]["sha"]) == (pull["title"], pull["head"]["sha"])
    assert await world.maintainer.bot_comments(issue) == comments
    assert [(await world.session(number)).id for number in (1, 2, 3)] == [original.id, original.id, fork.id]
    assert fork.state.sandboxes["sandbox"].handle != original.state.sandboxes["sandbox"].handle
    own = await world.log.get_events(fork.id, position + 1, types=[e.AgentMessage])
    assert abs(fork.cost - sum(each.cost for each in own)) < 1e-9

    await world.tell(3, "/cowhand thanks")
    assert world.model.requests[-1].body["model"] == OTHER_MODEL and "thanks" in world.model.requests[-1].last_text

    world.script()  # or it could have a sandbox of its own before it is looked at
    second = await fork_session(world.log, world.settings(), original, original.position, None, None)
    assert (second.state.budget, second.state.pulls, second.state.sandboxes) == (10, {}, {})
    await world.quiet()
    assert world.model.refusals == []


async def test_a_fork_inherits_the_outsider_mark_and_no_approval(world):
    world.script(FIX, OPEN, say("Held."), OPEN, say("Opened."))
    issue = await world.outsider.open_issue("Wrong", "It should be 42.")
    await world.maintainer.label(issue)
    await world.rested(issue)
    await until(lambda: world.status(issue, "Waiting for approval"))
    await world.tell(issue, "/cowhand approve")
    original = await world.session(issue)
    approval = (await world.events(issue, e.PushApproved))[-1]
    assert original.state.pushes
    world.script(*[say("")] * 3, OPEN, say("Held again."))

    fork = await fork_session(world.log, world.settings(), original, approval.position, None, None)
    await world.quiet()

    state = (await world.log.get_session(fork.id)).state
    assert state.held and state.grant.branch not in await world.branches()


async def test_a_fork_on_a_plain_remote_from_the_middle_of_a_call(start, tmp_path):
    world = await start(deployment=None)
    write_files(remote := tmp_path / "shop", {"app.py": "return 41\n"})
    for arguments in (["init", "-qb", "main"], ["add", "-A"], ["commit", "-qm", "First"]):
        await git(remote, *arguments)
    world.model.script = in_order(FIX, OPEN, say("Fixed."))
    _, printed = await world.cli("run", "Fix it", "--repo", remote)
    original = re.search(r"--resume (\w+)", printed)[1]
    opening = (await world.log.get_events(original, types=[e.ToolUse]))[-1]
    world.script(say(""), say(""), commit("touch forked"), OPEN, say("Forked."))

    _, printed = await world.cli("fork", original, "--at", opening.position)
    code, output = await world.cli(*re.search(r"cowhand (run --resume \w+)", printed)[1].split())

    assert code == 0, output
    states = [(await world.log.get_session(each)).state for each in (original, printed.split()[0])]
    trees = [await git(remote, "ls-tree", "--name-only", each.grant.branch) for each in states]
    assert trees == ["app.py", "app.py\nforked"]
    assert await git(remote, "show", f"{states[1].grant.branch}:app.py") == "return 42"
    assert world.model.refusals == []
