"""The GitHub stand-in: how workflow runs, pull requests, issues and installations end, and begin again."""

import pytest

from . import test_github_support as support
from .test_github_support import LINES, R

scene = support.scene
PULL = f"{R}/pulls/1"


@pytest.mark.parametrize("conclusion", ["startup_failure", "failure", "action_required"])
async def test_a_workflow_run_can_end_with_no_jobs(scene, conclusion):
    sha = (await scene.open_pull({"a": "1"}))["head"]["sha"]
    run = await scene.github.start_workflow(scene.repo, "topic", "Deploy")
    scene.github.finish_workflow(run, conclusion=conclusion)

    assert (await scene.heard())[-1] == "workflow_run.completed"
    (listed,) = (await scene.get(f"{R}/actions/runs?head_sha={sha}"))["workflow_runs"]
    assert listed == scene.last["workflow_run.completed"]["workflow_run"]
    assert (listed["status"], listed["conclusion"], listed["head_branch"]) == ("completed", conclusion, "topic")
    assert [pull["number"] for pull in listed["pull_requests"]] == [1]
    await scene.maintainer.check("topic", "tests", "success")
    assert (await scene.get(listed["jobs_url"]))["jobs"] == []
    assert (await scene.get(listed["url"]))["conclusion"] == conclusion


async def test_two_workflows_each_hold_a_job_of_the_same_name(scene):
    await scene.open_pull({"a": "1"})
    docs, tests = [await scene.github.start_workflow(scene.repo, "topic", name) for name in ("Docs", "Tests")]
    await scene.maintainer.check("topic", "build", "failure", suite=docs)
    await scene.maintainer.check("topic", "build", "success", suite=tests)
    await scene.github.start_workflow(scene.repo, "main", "Docs")

    jobs = (await scene.get(f"{R}/commits/topic/check-runs"))["check_runs"]
    assert {job["check_suite"]["id"]: job["conclusion"] for job in jobs} == {docs.id: "failure", tests.id: "success"}
    on_main, of_tests, of_docs = (await scene.get(f"{R}/actions/runs"))["workflow_runs"]
    assert on_main["workflow_id"] == of_docs["workflow_id"] != of_tests["workflow_id"]
    assert (await scene.get(f"{R}/actions/runs?branch=main"))["workflow_runs"] == [on_main]
    assert (await scene.get(PULL))["mergeable_state"] == "unstable"


async def test_a_person_plays_annotations_and_statuses_on_any_commit(scene):
    first = await scene.push("main", {"a": "1"})
    second = await scene.push("main", {"a": "2"})
    assert (await scene.get(f"{R}/commits?sha=main&per_page=2")).each("sha") == [second, first]
    notes = [{"message": "Payments have failed"}, {"message": "Unused", "path": "a", "start_line": 3}]
    await scene.maintainer.check(first, "lint", "failure", annotations=notes)
    await scene.maintainer.set_status("main", "reviews", "pending", "Waiting for a review")

    (job,) = (await scene.get(f"{R}/commits/{first}/check-runs"))["check_runs"]
    annotations = await scene.get(job["output"]["annotations_url"])
    assert job["output"]["annotations_count"] == 2
    assert (annotations.each("path"), annotations.each("end_line")) == ([".github", "a"], [1, 3])
    (status,) = (await scene.get(f"{R}/commits/{second}/status"))["statuses"]
    assert (status["context"], status["state"], status["description"]) == ("reviews", "pending", "Waiting for a review")
    incomplete = {"output": {"title": "", "summary": "", "annotations": notes}}
    assert (await scene.call("maintainer", "PATCH", job["url"], incomplete)).status == 422


async def test_a_request_for_a_review_lasts_until_it_is_answered_or_withdrawn(scene):
    async def ask(login, method="POST"):
        return await scene.call(scene.app, method, f"{PULL}/requested_reviewers", {"reviewers": [login]})

    await scene.open_pull({"a": "1"})
    assert [(await ask(login)).status for login in ("outsider", "nobody", "cowhand[bot]")] == [422] * 3
    assert (await ask("maintainer")).status == 201
    assert [each["login"] for each in (await scene.get(PULL))["requested_reviewers"]] == ["maintainer"]
    await scene.maintainer.review(1, "Fine")
    assert (await scene.get(f"{PULL}/requested_reviewers"))["users"] == []
    await ask("maintainer")
    assert (await ask("maintainer", "DELETE"))["requested_reviewers"] == []
    events = ["review_requested", "review_requested", "review_request_removed"]
    assert (await scene.get(f"{R}/issues/1/events")).each("event") == events
    assert (await scene.heard())[-2:] == [f"pull_request.{action}" for action in events[-2:]]


@pytest.mark.parametrize(("method", "added", "parents"), [("merge", 3, 2), ("squash", 1, 1), ("rebase", 2, 1)])
async def test_each_way_to_merge_closes_the_issue(scene, method, added, parents):
    await scene.maintainer.open_issue("Broken")
    await scene.commit({"app.txt": LINES.replace("line 5\n", "five\n")})
    url = (await scene.open_pull({"new": "file\n"}, body="Closes #1"))["url"]
    base = await scene.push("main", {"app.txt": LINES.replace("line 30\n", "thirty\n")}, start="origin/main")
    before = await scene.get(url)
    assert before["merge_commit_sha"] and not (before["merged_at"] or before["closed_at"])

    await scene.maintainer.merge(2, method)

    pull, tip = await scene.get(url), await scene.get(f"{R}/commits/main")
    assert pull["merged_at"] and pull["merged_at"] == pull["closed_at"]
    assert pull["merge_commit_sha"] == tip["sha"] != before["merge_commit_sha"]
    assert len(tip["parents"]) == parents
    gained = [each["sha"] for each in (await scene.get(f"{R}/compare/{base}...main"))["commits"]]
    assert len(gained) == added and (pull["head"]["sha"] in gained) == (method == "merge")
    merged = (await scene.get(f"{R}/contents/app.txt", Accept="application/vnd.github.raw")).body
    assert b"five" in merged and b"thirty" in merged and (await scene.get(f"{R}/contents/new"))["size"] == 5
    assert (await scene.get(f"{R}/issues/1/events")).each("event") == ["closed"]
    assert (await scene.heard())[-2:] == ["pull_request.closed", "issues.closed"]

    reopened = await scene.maintainer.patch("issues/1", state="open")
    assert (reopened["closed_at"], reopened["state_reason"]) == (None, "reopened")
    assert (await scene.call("maintainer", "PATCH", url, {"state": "open"})).status == 422


async def test_a_branch_whose_first_commit_conflicts_cannot_be_rebased(scene):
    await scene.commit({"app.txt": "Ours\n"})
    await scene.open_pull({"app.txt": LINES, "new": "file\n"})
    await scene.push("main", {"app.txt": "Theirs\n"}, start="origin/main")
    assert (await scene.call("maintainer", "PUT", f"{PULL}/merge", {"merge_method": "rebase"})).status == 405
    await scene.maintainer.merge(1, "squash")


async def test_a_forced_push_rewrites_an_open_pull_request_and_bars_reopening_a_closed_one(scene):
    first = (await scene.open_pull({"a": "1", "secret": "1"}))["head"]["sha"]
    second = await scene.commit({"a": "1"}, start="origin/main")
    await scene.git("push", "--force", scene.remote("maintainer"), "HEAD:refs/heads/topic")
    assert (await scene.heard())[-2:] == ["push", "pull_request.synchronize"] and scene.last["push"]["forced"]
    assert (await scene.get(f"{PULL}/files")).each("filename") == ["a"]
    assert (await scene.get(f"{R}/issues/1/events")).each("event") == ["head_ref_force_pushed"]

    await scene.maintainer.patch("pulls/1", state="closed")
    assert (await scene.call("maintainer", "PATCH", f"{R}/git/refs/heads/topic", {"sha": first})).status == 422
    await scene.maintainer.patch("git/refs/heads/topic", sha=first, force=True)
    assert (await scene.call("maintainer", "PATCH", PULL, {"state": "open"})).status == 422
    await scene.maintainer.patch("git/refs/heads/topic", sha=second, force=True)
    assert (await scene.maintainer.patch("pulls/1", state="open"))["closed_at"] is None
    assert (await scene.heard())[-1] == "pull_request.reopened"


async def test_a_deleted_issue_is_gone_and_a_transferred_one_has_moved(scene):
    for title in ("Deleted", "Transferred"):
        await scene.maintainer.open_issue(title)
    scene.github.delete_issue(scene.repo, 1)
    scene.github.transfer_issue(scene.repo, 2, await scene.github.add_repository("acme/other"))
    assert [(await scene.get(f"{R}/issues/{number}")).status for number in (1, 2, 3)] == [410, 301, 404]


async def test_installing_again_gives_the_same_repositories_a_new_installation(scene):
    old = scene.repo.installation_id
    scene.github.remove_installation(old)
    new = scene.github.add_to_installation(scene.repo).id

    assert await scene.heard() == ["installation.deleted", "installation.created"]
    assert [each["id"] for each in scene.last["installation.created"]["repositories"]] == [scene.repo.id]
    assert (await scene.call(scene.jwt(), "GET", f"/app/installations/{old}")).status == 404
    assert (await scene.call(scene.jwt(), "GET", f"/app/installations/{new}"))["id"] == new
    assert [(await scene.call(token, "GET", R)).status for token in (scene.app, await scene.token())] == [401, 200]
