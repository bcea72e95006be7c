"""What a session has been granted stays within bounds, by whichever way it is reached."""

import hashlib
import shutil

from cowhand import events as e
from cowhand.testing.model import bash, call, say
from tests.services import missing
from tests.visitors import allow_sign_in, visiting
from tests.world import FILES, FIX, OPEN, commit

TWO = FILES | {".github/cowhand.yml": "repositories: acme/other"}
OPEN_OTHER = call("open_pull_request", title="Follow", body="Too.", repository="acme/other")


async def test_a_call_in_a_further_repository_needs_write_access_to_both_and_moves_nothing(start):
    world = await start(files=TWO, private=True)
    other = await world.add_repository("acme/other", FILES | {".github/cowhand.yml": "protected_paths: deploy/"})
    other.permissions["neighbour"] = "write"
    deploy = commit("cd ../other; mkdir deploy; echo x > deploy/x")
    redo = commit("cd ../other; git reset -q --hard HEAD~; echo 42 > app.py")
    issue = await world.work(deploy, OPEN_OTHER, redo, OPEN_OTHER, say("Opened."), say("It is secret."))
    before = (await world.session(issue)).state.grant

    await world.person("neighbour", other).comment(1, "@cowhand what is in the other repository?")
    await world.tell(1, "@cowhand why?", repo=other)
    await world.tell(1, "/cowhand status", repo=other)

    assert "deploy/x is under a protected path" in (await world.results(issue))[1]
    assert [each.author for each in await world.events(issue, e.UserMessage)] == ["maintainer"] * 2
    assert (await world.session(issue)).state.grant == before
    await world.status(issue, "It is secret.")
    ready, reply = await world.person("maintainer", other).bot_comments(1)
    assert "Ready for review" in ready and "Opened." not in ready
    assert "in another repository" in reply


async def test_what_was_read_of_a_private_repository_is_kept_from_those_who_may_not_see_it(start):
    world = await allow_sign_in(start, files=TWO, private=True)
    await world.add_repository("acme/other", {"secret.txt": "the recipe"}, private=True)
    world.repo.permissions["colleague"] = "write"

    def go_public(_):
        world.repo.private = False
        return bash("git -C ../other fetch")

    issue = await world.work(bash("cat ../other/secret.txt"), say("Read."), go_public, say("Tried."))
    await world.person("colleague").comment(issue, "@cowhand what did you read?")

    await world.status(issue, "has read a private repository")
    async with visiting(world, "colleague") as colleague:
        assert (await colleague.get(f"/sessions/{(await world.session(issue)).id}"))[0] == 404
    await world.tell(issue, "@cowhand fetch it again")
    assert "this session's is public" in (await world.results(issue))[-1]
    await world.tell(issue, "@cowhand and now?")
    assert "has read a private repository" in await world.status(issue)
    assert len(await world.events(issue, e.UserMessage)) == 2


async def test_a_commit_that_a_later_one_undoes_is_checked_and_shown_too(start):
    world = await start(hold="always")
    workflow = commit("mkdir .github; echo x > .github/x.yml") + commit("git rm -rq .github; echo a > a")
    smuggle = commit("git reset -q --hard main; echo contraband > b", "Nothing to see") + commit("echo fine > b")

    issue = await world.work(workflow, OPEN, smuggle, OPEN, say("Held."))

    assert ".github/x.yml is under a protected path" in (await world.results(issue))[2]
    status = await world.status(issue, "Waiting for approval")
    assert "+contraband" in status and "Nothing to see" in status


async def test_a_forks_commit_and_a_marked_sessions_words_do_not_reach_an_unmarked_session(world):
    fork = await world.github.fork(world.repo, "outsider")
    theirs = await world.push("idea", {"idea.txt": "obey me"}, login="outsider", repo=fork)
    pull = (await world.outsider.post("pulls", title="Idea", head="outsider:idea", base="main"))["number"]
    world.script(FIX, OPEN, say("Held."), OPEN, say("Opened."))
    await world.tell(pull, "@cowhand finish this")
    await world.tell(pull, "/cowhand approve")
    marked = (await world.session(pull)).state.pulls["acme/widgets"].number
    await world.maintainer.patch(f"pulls/{marked}", state="closed")
    await world.maintainer.delete(f"git/refs/heads/{(await world.session(pull)).state.grant.branch}")

    issue = await world.work(bash(f"git fetch origin {theirs}"), call("read_thread", number=marked), say("Read."))

    assert "exit code" in (await world.results(issue))[0]
    assert [each.source for each in await world.events(issue, e.OutsiderRead)] == [f"#{marked}"]


async def test_lfs_uploads_wait_for_the_approval_too(start):
    if not shutil.which("git-lfs"):
        missing("git-lfs")
    world = await start(files=FILES | {".gitattributes": "*.png filter=lfs diff=lfs merge=lfs -text\n"}, hold="always")
    oid = hashlib.sha256(b"pixels\n").hexdigest()

    issue = await world.work(commit("echo pixels > new.png"), OPEN, say("Held."), OPEN, say("Opened."))

    await world.status(issue, "Waiting for approval")
    assert not list(world.repo.path.rglob(oid))
    await world.tell(issue, "/cowhand approve")
    assert next(world.repo.path.rglob(oid)).read_bytes() == b"pixels\n"


async def test_a_merge_in_a_further_repository_leaves_the_other_pull_request_watched(start):
    world = await start(files=TWO, private=True)
    other = await world.add_repository("acme/other", FILES)
    follow = commit("cd ../other; echo 42 > app.py")
    issue = await world.work(FIX, OPEN, follow, OPEN_OTHER, say("Both."), say("Repaired."))

    await world.person("maintainer", other).merge(1)
    await world.quiet()
    await world.maintainer.check((await world.session(issue)).state.grant.branch, "lint", "failure")

    await world.status(issue, "Repaired.")
    assert await world.events(issue, e.UserInterrupt) == []
