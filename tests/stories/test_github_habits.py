"""Where GitHub lags, or answers in a way that its schemas do not show."""

import time
from types import SimpleNamespace

import aiohttp
import pytest

from bot import checks
from bot.access import may_instruct
from bot.catch_up import CatchUp
from bot.diagnosis import examine_github
from bot.gateway import lfs
from bot.gateway.cache import GitCache
from bot.github import payloads, tokens
from bot.github.app import GitHubApp
from bot.github.errors import Refused, Unavailable
from bot.granting import describe
from bot.manifest import read_manifest
from cowhand.testing.github import dispatch
from cowhand.testing.model import say
from cowhand.testing.people import until
from tests.stories.see_through import BRANCH
from tests.stories.test_seeing_through import PATIENT, is_draft, wakings
from tests.world import MAIN_JOB

QUERY = "query($owner: String!, $name: String!) { repository(owner: $owner, name: $name) { issue(number: 1) { id } } }"


@pytest.fixture
async def scene(start):
    """The bot's GitHub clients alone, on a private repository with one issue."""
    world = await start(deployment=None, private=True)
    await world.maintainer.open_issue("Broken")
    async with aiohttp.ClientSession() as http:
        app = GitHubApp(settings := world.settings(), http)
        world.bot = SimpleNamespace(settings=settings, github=app, git=GitCache(settings, app))
        world.api = app.repo(world.repo.installation_id, world.repo.id)
        world.granted = describe(world.api, payloads.Repository(id=world.repo.id, full_name="acme/widgets"))
        yield world


async def test_a_new_token_is_kept_until_github_knows_it(scene, monkeypatch):
    scene.github.token_lag, refuse = 600, dispatch._unheard_of

    def refuse_once(record):
        scene.github.credentials[scene.github.issued_tokens[-1]].known_at = 0
        return refuse(record)

    monkeypatch.setattr(dispatch, "_unheard_of", refuse_once)
    batch = lfs.Batch(operation="upload", objects=[{"oid": "0" * 64, "size": 1}])

    await scene.api.post("issues/1/comments", body="Once")
    await scene.bot.git.refresh(scene.granted)
    (offer,) = await lfs._ask_upstream(scene.bot, scene.granted, batch)
    await scene.bot.github.client(scene.api.installation, None, "list").getitem("/installation/repositories")

    assert {401, 403, 404} <= {each.status for each in scene.github.requests}
    assert len(scene.github.issued_tokens) == 4 and len(scene.repo.comments) == 1
    assert set(offer["actions"]) == {"upload", "verify"}
    before = len(scene.github.requests)
    assert await scene.api.find("issues/9") is None and len(scene.github.requests) == before + 1


@pytest.mark.parametrize(
    ("kind", "least"), [("primary", 30), ("query", 0), ("too_quickly", 60)], ids=["spent", "fault", "content"]
)
async def test_limits_and_faults_in_disguise_are_worth_another_try(scene, kind, least):
    scene.github.fail("POST", "graphql|comments", kind=kind, retry_after=30)

    with pytest.raises(Unavailable) as caught:
        await (scene.api.post("issues/1/comments", body="Hi") if kind == "too_quickly" else scene.api.query(QUERY))

    assert scene.github.requests[-1].status == (422 if kind == "too_quickly" else 200)
    assert least - 5 <= (caught.value.retry_after or 0) <= least + 5


async def test_deleted_issues_etags_and_the_bots_address(scene):
    for _ in range(2):
        await scene.api.get("issues/1")
    scene.bot.github.forget(scene.api.installation)
    await scene.api.get("issues/1")
    scene.github.delete_issue(scene.repo, 1)

    assert await scene.api.find("issues/1") is None
    assert [each.status for each in scene.github.requests if each.path.endswith("issues/1")] == [200, 304, 200, 410]
    assert (await scene.bot.github.author(scene.api)).email.endswith("+cowhand[bot]@users.noreply.127.0.0.1")


async def test_an_inactive_webhook_and_a_persons_installation(scene):
    scene.github.add_user("ada")
    assert "members" not in (await scene.add_repository("ada/notes")).installation.permissions
    scene.bot.settings.public_url = "http://127.0.0.1:1"

    (fault,) = [each async for each in examine_github(scene.bot) if not each.is_well]

    assert "make the webhook active" in str(fault) and scene.github.requests[-1].status == 404
    assert (await CatchUp().run(scene.bot, SimpleNamespace(result={})))["handled"] == {}


async def test_each_permission_of_the_app_is_needed(scene, monkeypatch):
    """But for `metadata`, which every App has, and `workflows`, whose lack test_pushes.py tries."""
    monkeypatch.setattr(tokens, "LAG_SECONDS", 0)
    head = await scene.push("topic", {"a": "1"})
    await scene.maintainer.post("pulls", title="Topic", head="topic", base="main")
    job = await scene.maintainer.post("check-runs", name="tests", head_sha=head, conclusion="failure", log="Oh no")
    scene.github.add_team("acme", "core", ["maintainer"])
    scene.bot.settings.allowed_teams = ["acme/core"]
    api = scene.api

    async def log():
        assert "Oh no" in await checks.log_of(api, checks.Result("tests", "failed", job=job["id"]))

    async def team():
        assert await may_instruct(api, payloads.Person(login="maintainer", type="User"))

    uses = {
        "contents": lambda: scene.bot.git.refresh(scene.granted),
        "issues": lambda: api.post("issues", title="Scheduled"),
        "pull_requests": lambda: api.patch("pulls/2", title="Renamed"),
        "checks": lambda: checks.results_for(api, head, "main"),
        "statuses": lambda: checks.results_for(api, head, "main"),
        "actions": log,
        "members": team,
    }
    assert {*uses, "metadata", "workflows"} == set(read_manifest()["default_permissions"])
    granted = scene.repo.installation.permissions
    for name, use in uses.items():
        level = granted.pop(name)
        scene.bot.github.forget(api.installation)
        with pytest.raises((Refused, AssertionError)):
            await use()
        granted[name] = level
        scene.bot.github.forget(api.installation)
        scene.bot.github.permissions.clear()
        await use()


async def test_only_a_workflows_newest_run_counts_and_it_counts_until_it_ends(start):
    world = await start(**PATIENT)
    github, person = world.github, world.maintainer
    await world.work(*MAIN_JOB, say("I will look."))

    async def run(ref, conclusion, event="push"):
        started = await github.start_workflow(world.repo, ref, event=event)
        await person.check(ref, "tests", conclusion)
        return started

    github.finish_workflow(await run(BRANCH, "cancelled"))
    newest = await run(BRANCH, "success")
    assert len((await person.get(f"commits/{newest.commit.sha}/check-runs"))["check_runs"]) == 2
    assert await is_draft(world)

    github.finish_workflow(newest)
    assert "1 check" in await world.status(1, "Ready for review")

    for conclusion in ("failure", "success"):
        github.finish_workflow(await run("main", conclusion))
    github.finish_workflow(await run(BRANCH, "failure", event="pull_request"))
    assert await wakings(world) == ["failed: tests"]


async def test_a_label_that_is_put_back_counts_although_its_event_is_listed_late(world):
    issue = await world.work(say("First."), say("Second."))
    await world.maintainer.delete(f"issues/{issue}/labels/cowhand")
    await world.quiet()
    for event in world.repo.issues[issue].events:
        event.created_at = time.time() - 100
    world.github.event_lag, since = 50, len(world.github.requests)

    await world.maintainer.label(issue)
    await until(lambda: any(each.path.endswith("/events") and each.status for each in world.github.requests[since:]))
    world.github.event_lag = 0

    await world.status(issue, "Second.")
