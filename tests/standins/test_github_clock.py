"""The GitHub stand-in keeps time by the clock that it is given."""

import json
import re
import time
from email.utils import parsedate_to_datetime

import pytest

from cowhand.testing.github import GitHubStandIn

from . import test_github_support as support
from .test_github_support import R

scene = support.scene
START = 978_307_200  # 1 January 2001


class StoppedClock:
    now = START

    def __call__(self):
        return self.now


@pytest.fixture
def github_clock():
    return StoppedClock()


async def test_every_time_that_is_shown_is_the_clocks(scene, github_clock):
    person = scene.maintainer
    await person.open_issue("Broken", labels=["bug"])
    base = await person.get("commits/main")
    commit = await person.post("git/commits", message="A", tree=base["commit"]["tree"]["sha"], parents=[base["sha"]])
    await person.post("git/refs", ref="refs/heads/topic", sha=commit["sha"])
    await person.post("pulls", title="Fix", body="Closes #1", head="topic", base="main")
    await person.comment(2, "Good")
    await person.review(2, "Good")
    scene.github.finish_workflow(await scene.github.start_workflow(scene.repo, "topic"))
    await person.check("topic", "tests", "success")
    await person.set_status("topic", "lint", "success")
    github_clock.now += 60
    await person.merge(2, "squash")
    await person.all("issues/events")
    scene.github.suspend_installation(scene.repo.installation_id)
    await scene.github.settled()
    await scene.call(scene.jwt(), "GET", "/app/hook/deliveries")

    shown = json.dumps([(each.request, each.response) for each in scene.github.observer.exchanges])
    token_expiry = "2001-01-01T01:00"
    assert set(re.findall(r"\d{4}-\d\d-\d\dT\d\d:\d\d", shown)) == {
        "2001-01-01T00:00",
        "2001-01-01T00:01",
        token_expiry,
    }
    assert {record.time for record in scene.github.requests} == {START, START + 60}
    assert (await person.get("pulls/2"))["merged_at"] == "2001-01-01T00:01:00Z"


async def test_every_response_is_dated_by_the_clock_of_its_own_standin(scene, tmp_path):
    async def date(url):
        return parsedate_to_datetime((await scene.call(None, "GET", url)).headers["Date"]).timestamp()

    before = int(time.time())
    async with GitHubStandIn(tmp_path / "other") as other:
        for path in (f"/api/v3{R}", "/api/v3/app", "/acme/widgets.git/info/refs", "/apps/cowhand", "/nothing"):
            assert await date(scene.github.url + path) == START
            assert before <= await date(other.url + path) <= time.time()
        assert other.app.id == scene.github.app.id


async def test_links_jwts_and_tokens_expire_as_the_clock_moves(scene, github_clock):
    job = await scene.maintainer.post("check-runs", name="tests", head_sha="main", conclusion="failure", log="No")
    link = (await scene.get(f"{R}/actions/jobs/{job['id']}/logs")).headers["Location"]
    for seconds, who, url, refusal in [
        (60, None, link, 404),
        (540, scene.jwt(), "/app", 401),
        (3600, scene.app, R, 401),
    ]:
        github_clock.now = START + seconds - 1
        assert (await scene.call(who, "GET", url)).status == 200
        github_clock.now += 1
        assert (await scene.call(who, "GET", url)).status == refusal


async def test_a_jwt_from_a_clock_that_runs_ahead_is_refused(scene):
    refused = await scene.call(scene.jwt(iat=START + 240, exp=START + 840), "GET", "/app")
    assert refused.status == 401 and "'iat'" in refused.body["message"]


async def test_the_hourly_limit_on_new_content_refuses_no_read_and_lifts(scene, github_clock):
    async def open_issue():
        return await scene.call(await scene.token(), "POST", f"{R}/issues", {"title": "One"})

    scene.github.limits.content_per_hour = 1
    assert (await open_issue()).status == 201
    github_clock.now += 600
    refused = await open_issue()
    assert (refused.status, refused.headers["Retry-After"]) == (403, "3000")
    assert refused.headers["X-RateLimit-Reset"] == str(START + 3600)
    assert (await scene.get(f"{R}/issues")).each("number") == [1]
    github_clock.now += 3000
    assert (await open_issue()).status == 201


async def test_lists_keep_their_order_while_the_clock_stands_or_goes_back(scene, github_clock):
    for title in ("One", "Two"):
        await scene.maintainer.open_issue(title, labels=["bug"])
    github_clock.now -= 300
    assert (await scene.get(f"{R}/issues")).each("title") == ["Two", "One"]
    assert (await scene.get(f"{R}/issues/1/events")).each("event") == ["labeled"]
