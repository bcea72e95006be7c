"""Installations and repositories come, go and change their names."""

from cowhand import events as e
from cowhand.testing.model import bash, call, say
from cowhand.testing.people import until
from tests.world import FIX, MAIN_JOB, OPEN

THINKING = say("Never sent.", delay=60)


async def begin(world, repo):
    asked = len(world.model.requests)
    issue = await world.person("maintainer", repo).open_issue("Slow", labels=["cowhand"])
    await until(lambda: len(world.model.requests) > asked)
    return (await world.session(issue, repo)).id


async def why_stopped(world, session_id):
    (ending,) = await until(lambda: world.log.get_events(session_id, types=[e.StatusIdle]))
    assert ending.stop_reason == "stopped"
    return ending.detail


async def test_work_stops_when_the_app_loses_its_place(world):
    github, others = world.github, await world.add_repository("other/widgets")
    world.script(THINKING)
    bystander = await begin(world, others)
    for number, (reason, act) in enumerate(
        [
            ("archived", github.archive_repository),
            ("lost this repository", github.remove_from_installation),
            ("repository", lambda repo: github.transfer_repository(repo, "buyer")),
            ("another repository", lambda repo: github.transfer_issue(repo, 1, world.repo)),
            ("suspended", lambda repo: github.suspend_installation(repo.installation_id)),
        ]
    ):
        repo = await world.add_repository(f"acme/part{number}")
        session = await begin(world, repo)
        act(repo)
        assert reason in await why_stopped(world, session)
        if reason == "another repository":
            await world.status(1, "this issue was moved")
    assert (await world.log.get_session(bystander)).state.status == "running"
    github.remove_installation(others.installation_id)
    assert "removed" in await why_stopped(world, bystander)

    await world.quiet()  # or the stopped turn's comment could get through, after the next one
    world.script(say("Back."))
    github.unsuspend_installation(repo.installation_id)
    await world.tell(1, "/cowhand retry", repo)
    await world.status(1, "Back.", repo)


async def test_a_session_follows_a_rename_but_not_a_transfer(world):
    world.script(FIX, call("ask", question="Now?"), bash("git fetch"), OPEN, say("Done."))
    issue = await world.work()
    world.github.rename_repository(world.repo, "gadgets")
    await world.tell(issue, "Yes.")
    await world.status(issue, "Ready for review")
    first = await world.session(issue)

    world.script(say("New here."))
    world.github.transfer_repository(world.repo, "buyer")
    await world.quiet()
    await world.tell(issue, "@cowhand hello")
    assert (await world.session(issue)).id != first.id
    assert "buyer/gadgets" in world.model.requests[-1].system and world.model.requests[-1].step == 0


async def test_two_installations_share_nothing(world):
    await world.quiet()  # the bot's first round finds no `.github`, and remembers that
    await world.add_repository("acme/.github", {".github/cowhand.yml": "instructions: Acme's rule."})
    theirs = await world.add_repository("other/widgets", {".github/cowhand.yml": "repositories: [acme/widgets]"})
    note = call("memory", command="create", path="/memories/acme-note.md", file_text="Ours.")
    await world.work(note, *MAIN_JOB)
    assert "Acme's rule." in world.model.requests[0].system

    issue = await world.work(call("memory", command="view", path="/memories"), say("Nothing."), repo=theirs)

    seen = world.model.requests[-1]
    assert "acme" not in (seen.system + seen.text).lower()
    assert [each.name for each in (await world.session(issue, theirs)).state.grant.repositories] == ["other/widgets"]


async def test_the_operator_limits_owners_repositories_and_teams(start):
    limits = {"allowed_owners": "Acme", "allowed_repositories": "*/wid*", "allowed_teams": "@acme/core, docs"}
    world = await start(**limits)
    world.github.add_team("acme", "core", ["maintainer", "outsider"])
    world.github.add_team("acme", "docs", ["author"])
    world.repo.permissions |= {"colleague": "write", "author": "write"}
    added, *unserved = [await world.add_repository(name) for name in ("acme/widths", "acme/gadgets", "other/widgets")]

    async def is_heard(login, repo):
        issue = await world.person(login, repo).open_issue("Hello", "/cowhand help")
        await world.quiet()
        return bool(await world.person(login, repo).bot_comments(issue))

    logins = ("maintainer", "author", "colleague", "outsider")
    assert [await is_heard(login, world.repo) for login in logins] == [True, True, False, False]
    assert [await is_heard("maintainer", repo) for repo in unserved] == [False, False]
    await until(lambda: "cowhand" in world.repo.labels and "cowhand" in added.labels)
    assert [list(repo.labels) for repo in unserved] == [[], []]
