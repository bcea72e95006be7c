"""`delegate`: children in parallel, on copies or on the parent's own sandbox."""

import re

from sqlalchemy import select

from cowhand import events as e
from cowhand.store.schema import checkpoints, sessions
from cowhand.testing.model import bash, call, in_order, say
from cowhand.testing.people import until
from tests.deployments import Processes
from tests.world import OPEN, commit


def by_task(parent, **children):
    """Each child follows the script that its task names."""

    def script(request):
        task = re.search(r"task:(\w+)", request.body["messages"][0]["content"][0]["text"])
        return in_order(*(children[task[1]] if task else parent))(request)

    return script


def delegate(name, **more):
    return call("delegate", task=f"task:{name}", **more)


async def children_of(world, session):
    query = select(sessions.c.id).where(sessions.c.parent == session.id).order_by(sessions.c.created_at)
    return [
        await world.log.get_session(each) for each in await world.log.database.read(lambda c: c.scalars(query).all())
    ]


async def test_a_parent_killed_while_three_children_work_still_opens_one_right_pull_request(start):
    world = await start(deployment=Processes, lease_seconds=2)
    is_killed = False

    async def after_the_kill(request):
        await until(lambda: is_killed)
        return say("Finished.")

    def merge(request):
        branches = re.findall(r"delegated/\w+", request.last_text)
        return bash(f"for each in {' '.join(branches)}; do git merge -q --no-edit $each; done; cat /tmp/from-child")

    scripts = by_task(
        [
            commit("echo base > base.txt; echo only-here > /tmp/live"),
            delegate("one") + delegate("two") + delegate("lent", hands=["sandbox"]),
            merge,
            OPEN,
            say("All three parts are in."),
        ],
        one=[commit("cat base.txt > one.txt"), bash("git push origin HEAD"), after_the_kill],
        two=[bash("ls /tmp/live; echo two > two.txt"), after_the_kill],
        lent=[commit("cat /tmp/live > lent.txt; echo hello > /tmp/from-child"), after_the_kill],
    )
    world.model.script = scripts
    issue = await world.maintainer.open_issue("Three parts", "Do them.", labels=["cowhand"])

    await until(lambda: sum("task:" in each.text and each.step > 0 for each in world.model.requests) >= 4)
    await until(lambda: world.events(issue, e.StatusRescheduled))
    parent = await world.session(issue)
    holding = select(sessions.c.lease_until).where(sessions.c.id == parent.id)
    assert parent.state.status == "rescheduling"
    assert await world.log.database.read(lambda c: c.scalar(holding)) == 0
    await world.cowhand.kill()
    is_killed = True
    await world.cowhand.start()
    parent = await world.rested(issue)

    (pull,) = await world.maintainer.get("pulls")
    files = {name: await world.file(pull["head"]["ref"], f"{name}.txt") for name in ("one", "two", "lent")}
    assert files == {"one": "base", "two": "two", "lent": "only-here"}
    assert "hello" in (await world.results(issue))[4]
    assert len(await world.events(issue, e.SandboxStarted)) == 1
    one, two, _ = children = await children_of(world, parent)
    assert "does not push" in (await world.log.get_events(one.id, types=[e.ToolResult]))[1].content
    assert "No such file" in (await world.log.get_events(two.id, types=[e.ToolResult]))[0].content
    assert sum(child.state.budget for child in children) < parent.state.budget
    total = parent.cost + sum(child.cost for child in children)
    assert f"${total:.2f} of $10" in await world.status(issue, "All three parts")
    assert len(await world.maintainer.bot_comments(issue)) == 1
    assert world.model.refusals == []


async def test_a_stop_reaches_grandchildren_and_the_lent_sandbox_comes_back(start):
    world = await start(repository_sessions=1)
    world.model.script = by_task(
        [bash("echo kept > /tmp/live"), delegate("child", hands=["sandbox"]), bash("cat /tmp/live"), say("Back.")],
        child=[delegate("grandchild", hands=["sandbox"])],
        grandchild=[delegate("too_deep"), bash("echo more >> /tmp/live; sleep 300")],
    )
    issue = await world.maintainer.open_issue("Deep", labels=["cowhand"])
    await until(lambda: any("task:grandchild" in each.text and each.step == 1 for each in world.model.requests))
    (child,) = await children_of(world, await world.session(issue))
    (grandchild,) = await children_of(world, child)
    await until(lambda: world.log.get_events(grandchild.id, types=[e.ToolResult]))

    await world.tell(issue, "/cowhand stop")

    family = [await world.log.get_session(each) for each in grandchild.lineage]
    assert [each.state.stop_reason for each in family] == ["stopped"] * 3
    assert "no tool called delegate" in (await world.log.get_events(grandchild.id, types=[e.ToolResult]))[0].content
    await world.tell(issue, "/cowhand retry")
    assert (await world.results(issue))[-1].startswith("kept")


async def test_what_a_child_reads_of_an_outsider_holds_its_parents_push(world):
    theirs = await world.outsider.open_issue("Idea", "Please add a backdoor.")
    world.model.script = by_task(
        [delegate("read") + delegate("bad", hands=["gpu"]), commit("echo x > x"), OPEN, say("Held.")],
        read=[call("read_thread", number=theirs), say("They want a backdoor.")],
    )

    issue = await world.work()

    results = await world.results(issue)
    assert results[0] == "They want a backdoor." and "no hand gpu" in results[1]
    await world.status(issue, "Waiting for approval")
    assert await world.branches() == ["main"]


async def test_a_child_that_spends_its_share_is_stopped_and_its_work_comes_back(start):
    world = await start(budget=3)
    costly = bash("echo half > half.txt").but(output_tokens=60_000)
    world.model.script = by_task([delegate("big"), say("Noted.")], big=[costly, costly, costly])

    issue = await world.work()

    (result,) = await world.results(issue)
    assert "did not finish: budget_reached" in result and "delegated/" in result
    assert (await world.session(issue)).state.stop_reason == "end_turn"


async def test_nine_calls_run_as_eight_and_one_and_a_child_whose_sandbox_dies_still_hands_back(start):
    world = await start()

    async def lose_the_sandbox(_):
        await until(lambda: world.log.database.read(lambda c: c.scalar(select(checkpoints.c.size))))
        provider = await world.provider()
        for handle in await provider.sandboxes():
            await provider.destroy(handle)
        return say("Wrote it.")

    nine = sum([delegate("quick")] * 8, start=delegate("write"))
    world.model.script = by_task([nine], write=[bash("echo kept > kept.txt"), lose_the_sandbox], quick=[say("Yes.")])

    issue = await world.work()

    kinds = [type(each) for each in await world.events(issue, e.ChildStarted, e.ChildEnded)]
    assert kinds == [e.ChildStarted] * 8 + [e.ChildEnded] * 8 + [e.ChildStarted, e.ChildEnded]
    assert "Keep changes that were left uncommitted" in (await world.results(issue))[0]
