"""The GitHub stand-in: pull requests, reviews, GraphQL and CI."""

import pytest

from cowhand.testing.github import graph
from cowhand.testing.github.git import GitError

from . import schemas
from . import test_github_support as support
from .test_github_support import LINES, R

scene = support.scene

PULL = f"{R}/pulls/1"
TWO_HUNKS = {"app.txt": LINES.replace("line 5\n", "five\n").replace("line 30\n", "thirty\n")}
THREADS = """{ repository(owner: "acme", name: "widgets") { pullRequest(number: 1) { reviewThreads(first: 9) {
    nodes { id isResolved comments(first: 9) { nodes { databaseId fullDatabaseId } } } } } } }"""
READY = """mutation($id: ID!) {
    markPullRequestReadyForReview(input: {pullRequestId: $id}) { pullRequest { isDraft } } }"""
RESOLVE = "mutation($id: ID!) { resolveReviewThread(input: {threadId: $id}) { thread { isResolved } } }"


def note(line, **fields):
    return {"path": "app.txt", "line": line, "body": "Look here"} | fields


async def test_a_pull_request_goes_from_draft_through_a_conflict_to_merged(scene):
    await scene.call("maintainer", "POST", f"{R}/issues", {"title": "Broken"})
    pull = await scene.open_pull(TWO_HUNKS, body="Closes #1", draft=True)
    url = pull["url"]
    assert (pull["additions"], pull["deletions"], pull["changed_files"], pull["mergeable"]) == (2, 2, 1, None)
    assert (await scene.get(f"{R}/pulls?head=acme:topic")).each("number") == [2]
    assert (await scene.get(f"{R}/pulls?head=acme:other")).body == []
    assert (await scene.call("maintainer", "PUT", f"{url}/merge")).status == 405
    weak = await scene.token(permissions={"pull_requests": "write"})
    assert (await scene.graphql(weak, READY, id=pull["node_id"]))["errors"][0]["type"] == "FORBIDDEN"
    assert "errors" not in await scene.graphql(scene.app, READY, id=pull["node_id"])

    await scene.push("main", {"app.txt": LINES.replace("line 5\n", "FIVE\n")}, start="origin/main")
    scene.github.lazy_mergeable = True
    assert [(await scene.get(url))["mergeable_state"] for _ in range(2)] == ["unknown", "dirty"]
    assert (await scene.call("maintainer", "PUT", f"{url}/merge")).status == 405
    sha = await scene.push("topic", {"app.txt": LINES, "new": "file\n"}, start=pull["head"]["sha"])
    assert (await scene.get(f"{R}/git/ref/pull/2/head"))["object"]["sha"] == sha
    assert len((await scene.get(f"{url}/commits")).body) == 2
    assert (await scene.get(f"{R}/compare/main...topic"))["status"] == "diverged"
    assert (await scene.call("maintainer", "PUT", f"{url}/merge"))["merged"]
    assert (await scene.get(f"{R}/contents/new"))["size"] == 5
    assert [name for name in await scene.heard() if name != "push"] == [
        "issues.opened",
        *(f"pull_request.{action}" for action in ("opened", "ready_for_review", "synchronize", "closed")),
        "issues.closed",
    ]


async def test_pull_requests_that_github_refuses(scene):
    await scene.open_pull(TWO_HUNKS)
    scene.repo.allows_drafts = False
    for fields, reason in [
        ({"head": "topic"}, "already exists for acme:topic"),
        ({"head": "main"}, "No commits between"),
        ({"head": "missing"}, "'field': 'head'"),
        ({"head": "topic", "base": "missing"}, "'field': 'base'"),
        ({"head": "topic", "draft": True}, "Draft pull requests are not supported"),
    ]:
        answer = await scene.call(scene.app, "POST", f"{R}/pulls", {"title": "Again", "base": "main"} | fields)
        assert answer.status == 422 and reason in str(answer.body)
    await scene.call("maintainer", "PATCH", PULL, {"body": "Better"})
    await scene.call("maintainer", "POST", f"{R}/issues/1/labels", {"labels": ["cowhand"]})
    await scene.call("maintainer", "POST", f"{R}/issues/1/comments", {"body": "Thanks"})
    await scene.call("maintainer", "DELETE", f"{R}/git/refs/heads/topic")
    assert (await scene.call("maintainer", "PATCH", PULL, {"state": "open"})).status == 422
    assert (await scene.heard())[2:] == [
        "pull_request.edited",
        "pull_request.labeled",
        "issue_comment.created",
        "push",
        "pull_request.closed",
    ]
    assert "pull_request" in scene.last["issue_comment.created"]["issue"]


async def test_renames_deletions_and_large_diffs(scene):
    await scene.open_pull({"app.txt": None, "moved.txt": LINES, "link": None, "binary": b"\0"})
    files = await scene.get(f"{PULL}/files")
    assert [(file["filename"], file["status"], "patch" in file) for file in files.body] == [
        ("binary", "added", False),
        ("link", "removed", True),
        ("moved.txt", "renamed", False),
    ]
    assert b"rename from app.txt" in (await scene.get(PULL, Accept="application/vnd.github.diff")).body
    await scene.push("topic", {f"many/{number}": "same\n" for number in range(300)})
    assert (await scene.get(PULL, Accept="application/vnd.github.diff")).status == 406
    assert (await scene.get(PULL))["changed_files"] == 303
    assert len((await scene.get(f"{R}/compare/main...topic"))["files"]) == 300


async def test_a_person_finds_the_first_added_line_past_files_and_hunks_that_add_none(scene):
    changed = LINES.replace("line 5\n", "").replace("line 30\n", "thirty\n")
    await scene.open_pull({"a.pyc": b"\0", "an empty file": "", "app.txt": changed})
    assert await scene.maintainer.first_added_line(1) == ("app.txt", 29)


async def test_a_forks_commits_are_reachable_only_through_the_pull_ref(scene):
    assert (await scene.call("outsider", "POST", f"{R}/forks"))["fork"]
    await scene.push("idea", TWO_HUNKS, "outsider", to="outsider/widgets")
    body = {"title": "An idea", "head": "outsider:idea", "base": "main"}
    pull = await scene.call("outsider", "POST", f"{R}/pulls", body)
    assert pull["head"]["repo"]["full_name"] == "outsider/widgets"
    sha = await scene.push("idea", {"more": "ideas"}, "outsider", to="outsider/widgets")
    assert f"{sha}\trefs/pull/1/head" in await scene.git("ls-remote", scene.remote(scene.app))
    with pytest.raises(GitError, match="denied"):
        await scene.git("push", scene.remote(scene.app, "outsider/widgets"), "HEAD:refs/heads/other")
    assert await scene.heard() == ["pull_request.opened", "pull_request.synchronize"]
    assert (await scene.call("maintainer", "POST", f"{R}/check-runs", {"name": "ci", "head_sha": sha}))[
        "pull_requests"
    ] == []


async def test_one_bad_note_refuses_the_whole_review(scene):
    await scene.open_pull(TWO_HUNKS)
    notes = [
        note(20),
        note(30, start_line=5),
        note(5, start_line=5),
        note(5, start_line=6),
        note(5, path="link"),
        note(5, side="UP"),
        note(5, body=""),
    ]
    others = [{"event": "APPROVE"}, {"event": "REQUEST_CHANGES"}, {"body": ""}, {"commit_id": "1" * 40}]
    for wrong in [*({"comments": [note(5), each]} for each in notes), *others]:
        review = {"event": "COMMENT", "body": "Notes"} | wrong
        assert (await scene.call(scene.app, "POST", f"{PULL}/reviews", review)).status == 422, wrong
    assert (await scene.get(f"{PULL}/reviews")).body == (await scene.get(f"{PULL}/comments")).body == []


async def test_a_review_is_submitted_answered_resolved_and_outdated(scene):
    await scene.open_pull(TWO_HUNKS)
    notes = [note(5), note(31, start_line=29), note(30, side="LEFT")]
    review = await scene.call("maintainer", "POST", f"{PULL}/reviews", {"comments": notes})
    assert (await scene.get(f"{PULL}/reviews")).body == []
    assert (await scene.call("maintainer", "POST", f"{PULL}/reviews", {})).status == 422
    await scene.call("maintainer", "POST", f"{PULL}/reviews/{review['id']}/events", {"event": "REQUEST_CHANGES"})
    events = ["pull_request_review.submitted", "pull_request_review_comment.created"]
    assert (await scene.heard())[2:] == [events[0], *events[1:] * 3]
    assert scene.last[events[0]]["review"]["state"] == "changes_requested"

    first = (await scene.get(f"{PULL}/reviews/{review['id']}/comments"))[0]
    assert first["diff_hunk"].endswith("\n-line 5\n+five")
    reply = await scene.call(scene.app, "POST", f"{PULL}/comments/{first['id']}/replies", {"body": "Fixed"})
    assert reply["in_reply_to_id"] == first["id"] and reply["pull_request_review_id"] != review["id"]
    assert await scene.heard() == events
    assert (await scene.call(scene.app, "POST", f"{PULL}/comments/{reply['id']}/replies", {"body": "So"})).status == 422
    assert (await scene.call(scene.app, "POST", f"{first['url']}/reactions", {"content": "eyes"})).status == 201

    thread = (await scene.graphql(scene.app, THREADS))["data"]["repository"]["pullRequest"]["reviewThreads"]["nodes"][0]
    assert thread["comments"]["nodes"] == [
        {"databaseId": c["id"], "fullDatabaseId": str(c["id"])} for c in (first, reply)
    ]
    resolved = await scene.graphql(scene.app, RESOLVE, id=thread["id"])
    assert resolved["data"]["resolveReviewThread"]["thread"]["isResolved"]
    unbounded = await scene.graphql(scene.app, THREADS.replace("(first: 9)", ""))
    assert unbounded["errors"][0]["type"] == "MISSING_PAGINATION_BOUNDARIES"

    sha = await scene.push("topic", {"app.txt": TWO_HUNKS["app.txt"].replace("five\n", "5\n5.5\n")})
    comments = await scene.get(f"{PULL}/comments")
    assert (comments.each("line"), comments.each("original_line")) == ([None, 32, 30, None], [5, 31, 30, 5])
    assert (await scene.call("maintainer", "POST", f"{PULL}/comments", note(20, commit_id=sha))).status == 422
    lone = await scene.call("maintainer", "POST", f"{PULL}/comments", note(6, commit_id=sha))
    await scene.call("maintainer", "PATCH", lone["url"], {"body": "Edited"})
    assert (await scene.get(f"{R}/pulls/comments?sort=updated&direction=desc"))[0]["body"] == "Edited"
    assert (await scene.get(f"{PULL}/reviews")).each("state") == [
        "CHANGES_REQUESTED",
        "COMMENTED",
        "COMMENTED",
    ]


def test_the_graphql_schema_is_part_of_githubs():
    def described(field):
        return str(field.type).replace("WideInt", "Int")

    schemas.require_schemas()
    real = schemas.graphql_schema().type_map
    for name, kind in graph.schema().type_map.items():
        for field_name, field in getattr(kind, "fields", {}).items() if name[0] != "_" else ():
            real_field = real[name].fields[field_name]
            assert described(field) == described(real_field), (name, field_name)
            for argument_name, argument in getattr(field, "args", {}).items():
                assert described(argument) == described(real_field.args[argument_name])


async def test_people_play_ci(scene):
    sha = (await scene.open_pull(TWO_HUNKS))["head"]["sha"]
    run = {"name": "tests", "head_sha": sha}
    assert (await scene.call(scene.app, "POST", f"{R}/check-runs", run)).status == 403
    job = await scene.call("maintainer", "POST", f"{R}/check-runs", run)
    await scene.call("maintainer", "PATCH", job["url"], {"conclusion": "failure", "log": "1 failed\n"})
    assert (await scene.heard())[2:] == ["check_run.created", "check_run.completed"]
    completed = scene.last["check_run.completed"]["check_run"]
    assert (completed["app"]["slug"], completed["pull_requests"][0]["number"]) == ("github-actions", 1)
    assert (await scene.get(PULL))["mergeable_state"] == "unstable"
    assert (await scene.get(f"{R}/actions/jobs/{job['id']}"))["conclusion"] == "failure"
    log = (await scene.get(f"{R}/actions/jobs/{job['id']}/logs")).headers["Location"]
    assert (await scene.call(None, "GET", log)).body == b"1 failed\n"
    assert (await scene.get(log)).status == 400

    await scene.call("maintainer", "POST", f"{R}/check-runs", run | {"conclusion": "success"})
    latest = await scene.get(f"{R}/commits/topic/check-runs")
    assert [each["conclusion"] for each in latest["check_runs"]] == ["success"]
    assert (await scene.get(f"{R}/commits/{sha}/status"))["state"] == "pending"
    for state in ("failure", "success"):
        await scene.call("maintainer", "POST", f"{R}/statuses/{sha}", {"state": state, "context": "lint"})
        assert (await scene.get(f"{R}/commits/{sha}/status"))["state"] == state
    assert (await scene.heard())[-1] == "status" and scene.last["status"]["branches"][0]["name"] == "topic"
