"""The GitHub stand-in: tokens, limits, faults, deliveries and installations."""

import asyncio
import re
import time
from types import SimpleNamespace

import aiohttp
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from cowhand.testing.github import Fault, dispatch
from cowhand.testing.github.git import GitError

from . import test_github_support as support
from .test_github_support import R

scene = support.scene


async def test_only_a_fresh_jwt_from_the_apps_key_speaks_for_the_app(scene):
    now, other_key = int(time.time()), rsa.generate_private_key(65537, 2048)
    assert (await scene.call(scene.jwt(), "GET", "/app"))["slug"] == "cowhand"
    assert (await scene.call(scene.jwt(), "GET", f"{R}/installation"))["id"] == scene.repo.installation_id
    assert (await scene.call(scene.jwt(), "GET", "/app/installations")).each("app_slug") == ["cowhand"]
    claims = [{"exp": now - 1}, {"exp": now + 700}, {"iat": now + 60}, {"iss": "7"}]
    for wrong in [
        scene.jwt(other_key),
        *(scene.jwt(**each) for each in claims),
        scene.app,
        "maintainer",
        None,
    ]:
        assert (await scene.call(wrong, "GET", "/app")).status == 401
    assert (await scene.call(scene.jwt(), "GET", R)).status == 401


async def test_a_token_is_held_to_its_repositories_permissions_and_lifetime(scene):
    await scene.github.add_repository("acme/secret", private=True)
    token = await scene.token(repositories=["widgets"], permissions={"contents": "read"})
    assert re.fullmatch(r"ghs_\d+_[\w.-]{480,}", token) and token in scene.github.issued_tokens
    listed = await scene.call(token, "GET", "/installation/repositories")
    assert [repo["name"] for repo in listed["repositories"]] == ["widgets"]
    assert (await scene.call(token, "GET", "/repos/acme/secret")).status == 404
    assert (await scene.get("/repos/acme/secret"))["private"]
    refused = await scene.call(token, "POST", f"{R}/issues", {"title": "No"})
    assert (refused.status, refused.headers["X-Accepted-GitHub-Permissions"]) == (403, "issues=write")

    path = f"/app/installations/{scene.repo.installation_id}/access_tokens"
    for wider in [{"permissions": {"checks": "write"}}, {"repositories": ["other"]}, {"repository_ids": [1]}]:
        assert (await scene.call(scene.jwt(), "POST", path, wider)).status == 422
    scene.github.expire_tokens()
    assert (await scene.call(token, "GET", R)).status == 401
    scene.github.token_lifetime = 0
    assert (await scene.call(await scene.token(), "GET", R)).status == 401


async def test_access_of_people_and_teams(scene):
    scene.github.add_user("helper")
    scene.repo.permissions["helper"] = "maintain"
    for login, level in {
        "maintainer": "admin",
        "helper": "write",
        "outsider": "read",
        "cowhand[bot]": "none",
    }.items():
        assert (await scene.get(f"{R}/collaborators/{login}/permission"))["permission"] == level
    assert (await scene.get(f"{R}/collaborators/cowhand/permission")).status == 404
    assert (await scene.get("/users/cowhand[bot]"))["type"] == "Bot"
    scene.github.add_team("acme", "core", ["helper"])
    assert (await scene.get("/orgs/acme/teams/core/memberships/helper"))["state"] == "active"
    assert (await scene.get("/orgs/acme/teams/core/memberships/outsider")).status == 404


async def test_an_unchanged_reply_is_free_and_the_hourly_limit_holds(scene):
    scene.github.limits.requests_per_hour = 2
    first = await scene.get(R)
    again = await scene.get(R, If_None_Match=first.headers["ETag"])
    assert (again.status, again.headers["X-RateLimit-Remaining"]) == (304, "1")
    assert (await scene.get(R)).status == 200
    spent = await scene.get(R)
    assert (spent.status, spent.headers["X-RateLimit-Remaining"]) == (403, "0")
    assert (await scene.call("maintainer", "GET", R)).status == 200


async def test_secondary_limits_count_new_content_and_concurrent_requests(scene, monkeypatch):
    scene.github.limits.content_per_minute = 1
    first, second = [await scene.call(scene.app, "POST", f"{R}/issues", {"title": "One"}) for _ in range(2)]
    assert (first.status, second.status) == (201, 403) and 0 < int(second.headers["Retry-After"]) <= 60
    record = scene.github.requests[-2]
    assert (record.path, record.actor, record.status, record.creates_content) == (
        f"{R}/issues",
        "cowhand[bot]",
        201,
        True,
    )
    both_arrived = asyncio.Barrier(2)
    monkeypatch.setattr(dispatch, "asyncio", SimpleNamespace(sleep=lambda _: both_arrived.wait()))
    scene.github.limits.concurrent = scene.github.delay = 1
    assert sorted(answer.status for answer in await asyncio.gather(scene.get(R), scene.get(R))) == [200, 403]


async def test_injected_faults_hit_only_the_app(scene):
    github, issue = scene.github, {"title": "One"}
    github.fail("POST", "/issues$")
    github.fail("POST", "/issues$", after_write=True)
    assert (await scene.call("maintainer", "POST", f"{R}/issues", issue))["number"] == 1
    assert [(await scene.call(scene.app, "POST", f"{R}/issues", issue)).status for _ in range(3)] == [
        502,
        502,
        201,
    ]
    assert len(scene.repo.issues) == 3

    github.fail("GET", "widgets", kind="primary")
    github.fail("GET", "widgets", 429, kind="secondary", retry_after=7)
    primary, secondary = await scene.get(R), await scene.get(R)
    assert (primary.status, primary.headers["X-RateLimit-Remaining"]) == (403, "0")
    assert (secondary.status, secondary.headers["Retry-After"]) == (429, "7")
    github.fault = lambda record: Fault(status=0)
    with pytest.raises(aiohttp.ClientConnectionError):
        await scene.call(scene.app, "POST", f"{R}/issues", issue)
    github.fault = lambda record: Fault(503) if record.kind == "git" else None
    with pytest.raises(GitError, match="503"):
        await scene.git("ls-remote", scene.remote(scene.app))


async def test_deliveries_can_be_dropped_doubled_delayed_and_sent_again(scene):
    faults = iter(["drop", 0.1, "double", None])
    scene.github.delivery_fault = lambda delivery: next(faults)
    for title in ("dropped", "late", "doubled"):
        await scene.github.client("maintainer").post(f"{R}/issues", data={"title": title})
    await scene.github.settled()
    assert sorted(event.data["issue"]["title"] for event in scene.events) == ["doubled", "doubled", "late"]

    newest = await scene.call(scene.jwt(), "GET", "/app/hook/deliveries?per_page=3")
    oldest = await scene.call(scene.jwt(), "GET", re.search("<(.*)>", newest.headers["Link"])[1])
    assert newest.each("status_code") + oldest.each("status_code") == [202, 202, 202, 502]
    path = f"/app/hook/deliveries/{oldest[0]['id']}"
    assert (await scene.call(scene.jwt(), "GET", path))["request"]["payload"]["issue"]["title"] == "dropped"
    assert (await scene.call(scene.jwt(), "POST", f"{path}/attempts")).status == 202
    await scene.github.settled()
    assert scene.events[-1].delivery_id == oldest[0]["guid"]


async def test_deliveries_take_turns_between_receivers(scene):
    scene.github.webhook_urls.append(f"{scene.github.webhook_url}/missing")
    await scene.call("maintainer", "POST", f"{R}/issues", {"title": "One", "labels": ["bug"]})
    await scene.github.settled()
    assert sorted(delivery.status_code for delivery in scene.github.deliveries) == [202, 404]


async def test_an_installation_is_suspended_narrowed_and_removed(scene):
    github, installation = scene.github, scene.repo.installation_id
    github.suspend_installation(installation)
    assert (await scene.get(R)).status == 403
    await scene.call("maintainer", "POST", f"{R}/issues", {"title": "Unheard"})
    github.unsuspend_installation(installation)
    github.remove_from_installation(scene.repo)
    assert (await scene.call(scene.app, "POST", f"{R}/issues", {"title": "No"})).status == 403
    github.add_to_installation(scene.repo)
    github.remove_installation(installation)
    assert (await scene.get(R)).status == 401
    assert await scene.heard() == [
        "installation.suspend",
        "installation.unsuspend",
        "installation_repositories.removed",
        "installation_repositories.added",
        "installation.deleted",
    ]


async def test_what_has_moved_redirects(scene):
    github, repo = scene.github, scene.repo
    other = await github.add_repository("acme/other")
    await scene.call("maintainer", "POST", f"{R}/issues", {"title": "Misplaced"})
    await scene.call("maintainer", "POST", f"{R}/issues/1/comments", {"body": "Wrong place"})
    await scene.heard()
    assert github.transfer_issue(repo, 1, other) == 1
    moved = await scene.get(f"{R}/issues/1/comments")
    assert (await scene.get(moved.headers["Location"])).each("body") == ["Wrong place"]

    github.rename_repository(repo, "gadgets")
    moved = await scene.get(f"{R}/contents/app.txt?ref=main")
    assert moved.status == 301 and (await scene.get(moved.headers["Location"]))["name"] == "app.txt"
    assert (await scene.call(scene.app, "POST", f"{R}/issues", {"title": "Moved"})).status == 307
    github.archive_repository(repo)
    assert (await scene.call(scene.app, "POST", "/repos/acme/gadgets/issues", {"title": "No"})).status == 403
    github.transfer_repository(repo, "globex")
    assert repo.installation_id != other.installation_id
    assert await scene.heard() == [
        "issues.transferred",
        "issues.opened",
        "repository.renamed",
        "repository.archived",
        "installation_repositories.removed",
        "installation.created",
        "repository.transferred",
    ]
