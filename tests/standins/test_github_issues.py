"""The GitHub stand-in: issues, comments, reactions and attachments."""

import re

from . import test_github_support as support
from .test_github_support import R

scene = support.scene

ISSUE = f"{R}/issues/1"


async def test_an_issue_keeps_a_timeline_and_announces_each_change(scene):
    await scene.call("outsider", "POST", f"{R}/issues", {"title": "Broken", "labels": ["cowhand"]})
    assert (await scene.get(ISSUE))["labels"] == []
    assert (await scene.call("outsider", "POST", f"{ISSUE}/labels", {"labels": ["cowhand"]})).status == 403
    await scene.call("maintainer", "POST", f"{ISSUE}/labels", {"labels": ["cowhand"]})
    assert (await scene.get(f"{R}/issues?labels=Cowhand")).each("number") == [1]
    await scene.call("outsider", "PATCH", ISSUE, {"title": "Very broken", "body": "Details"})
    await scene.call(scene.app, "DELETE", f"{ISSUE}/labels/cowhand")
    await scene.call("maintainer", "PATCH", ISSUE, {"state": "closed"})

    assert await scene.heard() == [f"issues.{a}" for a in ("opened", "labeled", "edited", "unlabeled", "closed")]
    assert scene.last["issues.edited"]["changes"] == {"title": {"from": "Broken"}, "body": {"from": ""}}
    events = ["labeled", "renamed", "unlabeled", "closed"]
    assert (await scene.get(f"{ISSUE}/events")).each("event") == events
    assert (await scene.get(f"{R}/issues/events")).each("event") == events[::-1]
    for query, count in {"": 0, "state=all": 1, "state=all&since=2999-01-01T00:00:00Z": 0}.items():
        assert len((await scene.get(f"{R}/issues?{query}")).body) == count
    query = """{ repository(owner: "acme", name: "widgets") { issueOrPullRequest(number: 1) {
        ... on Comment { lastEditedAt editor { login } } } } }"""
    edit = (await scene.graphql(scene.app, query))["data"]["repository"]["issueOrPullRequest"]
    assert edit["lastEditedAt"] and edit["editor"] == {"login": "outsider"}


async def test_a_label_is_made_once(scene):
    assert (await scene.get(f"{R}/labels/cowhand")).status == 404
    first, second = [await scene.call(scene.app, "POST", f"{R}/labels", {"name": "cowhand"}) for _ in range(2)]
    assert (first.status, second.body["errors"][0]["code"]) == (201, "already_exists")


async def test_comments_are_limited_attributed_and_reacted_to_once(scene):
    await scene.call("maintainer", "POST", f"{R}/issues", {"title": "Broken"})
    for wrong in ({"body": "x" * 65_537}, {"body": " "}, {"body": 7}, {}, []):
        assert (await scene.call(scene.app, "POST", f"{ISSUE}/comments", wrong)).status == 422
    comment = await scene.call(scene.app, "POST", f"{ISSUE}/comments", {"body": "é" * 65_536})
    assert (comment["performed_via_github_app"]["slug"], comment["user"]["type"]) == ("cowhand", "Bot")
    assert (await scene.call("outsider", "PATCH", comment["url"], {"body": "Mine"})).status == 403
    assert (await scene.call(scene.app, "PATCH", comment["url"], {"body": "Done"}))["body"] == "Done"
    for url in (ISSUE, comment["url"]):
        answers = [await scene.call(scene.app, "POST", f"{url}/reactions", {"content": "eyes"}) for _ in range(2)]
        assert [answer.status for answer in answers] == [201, 200]
        assert (await scene.get(f"{url}/reactions")).each("content") == ["eyes"]
    await scene.call(scene.app, "DELETE", comment["url"])
    assert (await scene.get(comment["url"])).status == 404
    assert (await scene.heard())[1:] == [f"issue_comment.{action}" for action in ("created", "edited", "deleted")]


async def test_lists_come_in_pages(scene):
    scene.github.webhook_url = scene.github.observer = None
    person = scene.github.client("maintainer")
    await person.post(f"{R}/issues", data={"title": "Busy"})
    comments = [await person.post(f"{ISSUE}/comments", data={"body": str(number)}) for number in range(101)]
    assert len((await scene.get(f"{ISSUE}/comments")).body) == 30
    assert len((await scene.get(f"{ISSUE}/comments?per_page=500")).body) == 100
    assert [each async for each in person.getiter(f"{ISSUE}/comments")] == comments
    await person.patch(comments[5]["url"], data={"body": "Edited"})
    assert (await scene.get(f"{R}/issues/comments?sort=updated&direction=desc"))[0]["body"] == "Edited"


async def test_a_private_image_opens_only_by_its_signed_link(scene):
    image = b"GIF89a" + bytes(20)
    url = scene.github.attach(await scene.github.add_repository("acme/secret", private=True), image)
    await scene.call("maintainer", "POST", "/repos/acme/secret/issues", {"title": "Look", "body": f"![shot]({url})"})
    issue = await scene.get("/repos/acme/secret/issues/1", Accept="application/vnd.github.full+json")
    link = re.search('src="(.*?)"', issue["body_html"])[1]
    assert url.rpartition("/")[2] in link
    assert (await scene.call(None, "GET", link)).body == image
    assert (await scene.get(url)).status == (await scene.call(None, "GET", link.partition("?")[0])).status == 404
    assert (await scene.call(None, "GET", scene.github.attach(scene.repo, image))).body == image
