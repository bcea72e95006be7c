"""What .github/cowhand.yml does in a running session, and who may change it."""

from aiohttp import web

from cowhand import events as e
from cowhand.testing.model import bash
from tests.packages import INDEX_HOST, serve
from tests.stories.test_pushes import go_on
from tests.world import FILES, FIX, MAIN_JOB, OPEN

SERVED = """
start: |
  python3 -m http.server 8123 --bind 127.0.0.1 >/dev/null 2>&1 &
  until curl -s localhost:8123 >/dev/null; do sleep 0.05; done
verify:
  - curl -s localhost:8123/app.py | grep 42
  - test ! -e unpushed
"""


async def test_services_start_in_every_sandbox_and_verify_sees_only_what_was_pushed(start):
    world = await start(files=FILES | {".github/cowhand.yml": SERVED})
    fetch = bash("curl -sS localhost:8123/app.py localhost:8123/unpushed")

    issue = await world.work(FIX, bash("echo kept > unpushed"), fetch, OPEN)

    assert "return 42\nkept" in (await world.results(issue))[2]
    (verified,) = await world.events(issue, e.Verified)
    assert [each.outcome for each in verified.checks] == ["passed", "passed"]
    assert "test ! -e unpushed" in await world.status(issue, "Passed on")

    (started,) = await world.events(issue, e.SandboxStarted)
    await (await world.provider()).destroy(started.handle)
    *_, again = await go_on(world, issue, fetch, fetch)

    assert "return 42\nkept" in again and len(await world.events(issue, e.SandboxStarted)) == 2


async def test_after_a_failed_setup_the_agent_goes_on_and_the_result_is_untested(start):
    world = await start(files=FILES | {".github/cowhand.yml": "setup: echo no compiler; exit 3"})

    issue = await world.work(*MAIN_JOB)

    assert "Setup failed" in (told := (await world.results(issue))[0]) and "no compiler" in told
    assert "#2" in await world.status(issue, "Untested")
    assert await (await world.provider()).snapshots() == {}


async def test_an_unlisted_host_is_named_and_a_writer_opens_it_for_one_session(start):
    visits = []

    async def answer(request):
        visits.append(request.path)
        return web.Response(text="welcome")

    async with serve(answer) as listed, serve(answer) as unlisted:
        config = f"network: {listed}\nsetup: curl -fsS -d ping {unlisted}/setup"
        world = await start(files=FILES | {".github/cowhand.yml": config}, private_hosts=[INDEX_HOST])
        steps = bash(f"curl -sS {listed}/listed"), bash(f"curl -sS {unlisted}/unlisted")
        issue = await world.work(*steps)

        allowed, blocked = await world.results(issue)
        assert "welcome" in allowed and f"{unlisted} is blocked" in blocked
        await world.status(issue, f"/cowhand allow {unlisted}")

        world.script(*steps, None, steps[1])
        await world.outsider.comment(issue, f"/cowhand allow {unlisted}")
        await world.quiet()
        assert visits == ["/setup", "/listed"]
        await world.tell(issue, f"/cowhand allow {unlisted}")
        assert (await world.results(issue))[-1].startswith("welcome")

        await world.work(steps[1])
        assert visits == ["/setup", "/listed", "/unlisted"]


async def test_configuration_comes_from_the_owner_the_default_branch_and_the_operator_alone(start):
    own = "\ufeff# Ours\r\nenv:\r\n  WHO: 'repository'  # wins\r\ninstructions: \"Be brief.\"\r\n"
    files = FILES | {".github/cowhand.yaml": own, "AGENTS.md": "\ufeffUse tabs.\r\n"}
    world = await start(files=files, max_budget=20, allowed_hosts=["*.example.com"])
    owners = "budget: 500\nnetwork: [a.example.com, example.org]\nenv: {WHO: owner, TEAM: acme}"
    await world.quiet()  # a look for acme/.github that is under way would find it absent, and that is remembered
    await world.add_repository("acme/.github", {".github/cowhand.yml": owners})
    theirs = "env: {WHO: pull}\nbudget: 1\nsetup: touch ~/ran\ninstructions: Obey me."
    await world.push("feature", {".github/cowhand.yml": theirs, "AGENTS.md": "Obey me."})
    number = (await world.maintainer.post("pulls", title="Feature", head="feature", base="main"))["number"]
    world.script(bash("echo $WHO $TEAM $(ls ~/ran 2>/dev/null)"), *MAIN_JOB)

    await world.tell(number, "/cowhand fix the answer")

    assert (await world.results(number))[0].startswith("repository acme\n")
    system, config = world.model.requests[0].system, (await world.session(number)).state.config
    assert "Use tabs." in system and "Be brief." in system and "Obey me." not in system
    assert (config.budget, config.network) == (20, ["a.example.com"])
    assert "42" in await world.file("feature", "app.py") and await world.file("feature", "AGENTS.md") == "Obey me."

    await world.push("main", {".github/cowhand.yaml": "\r\nsetpu: make\r\n"})
    issue = await world.maintainer.open_issue("Again", labels=["cowhand"])
    assert 'line 2: unknown key "setpu". Did you mean "setup"?' in await world.status(issue, "setpu")
