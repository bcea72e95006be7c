"""The GitHub stand-in: git over HTTP, contents, rules, the git data API and LFS."""

import asyncio
import base64
import gzip
import hashlib
import json
import os
import re
import shutil

import pytest

from cowhand.testing.github.git import GitError

from . import test_github_support as support
from .test_github_support import LINES, R

scene = support.scene


async def test_a_shallow_clone_pushes_a_large_commit(scene):
    await scene.git("clone", "--depth=1", scene.remote(scene.app), ".")
    sha = await scene.push("fix(ui)/#7+é", {"large": os.urandom(1_200_000), "link": None}, scene.app)
    assert scene.github.requests[1].status == 401
    assert (await scene.get(f"{R}/branches/fix(ui)/%237+é"))["commit"]["sha"] == sha
    assert (await scene.get(f"{R}/contents/large?ref={sha}"))["encoding"] == "none"
    assert await scene.heard() == ["push"]
    push = scene.last["push"]
    assert (push["sender"]["login"], push["created"], push["after"]) == ("cowhand[bot]", True, sha)
    assert [(commit["added"], commit["removed"]) for commit in push["commits"]] == [(["large"], ["link"])]


async def test_a_gzipped_version_2_request_is_served(scene):
    headers = {"Content-Encoding": "gzip", "Git-Protocol": "version=2"}
    body = gzip.compress(b"0014command=ls-refs\n0000")
    url = f"{scene.remote(scene.app)}/git-upload-pack"
    async with scene.github.session.post(url, data=body, headers=headers) as response:
        assert "refs/heads/main" in await response.text()


async def test_git_is_held_to_the_tokens_scope(scene):
    await scene.github.add_repository("acme/secret", private=True)
    reader = await scene.token(repositories=["widgets"], permissions={"contents": "read"})
    writer = await scene.token(permissions={"contents": "write"})
    with pytest.raises(GitError, match="Repository not found"):
        await scene.git("ls-remote", scene.remote(reader, "acme/secret"))
    await scene.commit({".github/workflows/ci.yml": "on: push\n"})
    for who, ref, reason in [
        (reader, "heads/ci", "denied to cowhand"),
        ("outsider", "heads/ci", "denied to outsider"),
        (writer, "heads/ci", "without `workflows` permission"),
        (scene.app, "pull/1/head", "hidden ref"),
    ]:
        with pytest.raises(GitError, match=reason):
            await scene.git("push", scene.remote(who), f"HEAD:refs/{ref}")
    await scene.git("push", scene.remote(scene.app), "HEAD:refs/heads/ci")
    await scene.git("push", scene.remote(scene.app), ":refs/heads/ci")
    assert (await scene.heard())[1:] == ["push", "push"] and scene.last["push"]["deleted"]


async def test_contents_of_files_directories_and_links(scene, monkeypatch):
    assert base64.b64decode((await scene.get(f"{R}/contents/docs/guide é.md"))["content"]) == b"Guide\n"
    assert (await scene.get(f"{R}/contents")).each("type") == ["file", "symlink", "dir", "symlink"]
    assert (await scene.get(f"{R}/contents/link", Accept="application/vnd.github.raw+json")).body == LINES.encode()
    assert (await scene.get(f"{R}/contents/dangling"))["target"] == "nowhere"

    monkeypatch.delattr(asyncio, "create_subprocess_exec")  # warm reads start no process
    assert (await scene.get(f"{R}/contents/app.txt?ref=main"))["size"] == len(LINES)
    assert (await scene.get(f"{R}/git/ref/heads/main"))["object"]["type"] == "commit"
    for missing in (
        "contents/AGENTS.md",
        "contents/app.txt?ref=other",
        "branches/other",
        "git/ref/heads/other",
    ):
        assert (await scene.get(f"{R}/{missing}")).status == 404


async def test_a_repository_starts_empty_or_as_a_copy(scene):
    empty = await scene.github.add_repository("acme/empty")
    assert (await scene.get("/repos/acme/empty/contents/README.md")).status == 404
    assert (await scene.get("/repos/acme/empty/git/ref/heads/main")).status == 409
    sha = await scene.push("trunk", {"new": "file"}, to="acme/empty")
    copy = await scene.github.add_repository("acme/copy", empty.path)
    assert empty.default_branch == copy.default_branch == "trunk"
    assert (await scene.get("/repos/acme/copy/git/ref/heads/trunk"))["object"]["sha"] == sha
    assert (await scene.get("/repos/acme/copy/commits")).each("sha")[0] == sha


async def test_rules_refuse_pushes(scene):
    await scene.push("shared", {"one": "1"})
    await scene.commit({"two": "2"}, start="origin/main")
    scene.repo.add_rule("pull_request", "~DEFAULT_BRANCH")
    scene.repo.add_rule("non_fast_forward", "shared")
    scene.repo.add_rule("creation", "release/*")
    scene.repo.add_rule("required_signatures", "signed/*")
    assert (await scene.get(f"{R}/rules/branches/main")).each("type") == ["pull_request"]
    assert (await scene.get(f"{R}/branches/main"))["protected"]
    reasons = {
        "main": "through a pull request",
        "shared": "force-push",
        "release/1": "create ref",
        "signed/1": "verified",
    }
    with pytest.raises(GitError) as refusal:
        await scene.git("push", scene.remote(scene.app), *(f"+HEAD:refs/heads/{name}" for name in [*reasons, "free"]))
    for branch, reason in reasons.items():
        assert re.search(rf"GH013.*refs/heads/{branch}.*\n.*\n.*{reason}", str(refusal.value))
    assert (await scene.get(f"{R}/branches")).each("name") == ["free", "main", "shared"]


async def test_the_api_makes_verified_commits_with_the_same_tree_as_git(scene):
    async def post(kind, **body):
        return await scene.call(scene.app, "POST", f"{R}/git/{kind}", body)

    scene.repo.add_rule("required_signatures")
    await scene.commit({"docs/é.bin": b"\xfe\0", "note": "text", "link": None})
    base = (await scene.get(f"{R}/git/commits/{scene.repo.git.branch('main')}")).body
    blob = await post("blobs", content=base64.b64encode(b"\xfe\0").decode(), encoding="base64")
    entries = [
        {"path": "docs/é.bin", "mode": "100644", "type": "blob", "sha": blob["sha"]},
        {"path": "note", "mode": "100644", "type": "blob", "content": "text"},
        {"path": "link", "mode": "120000", "type": "blob", "sha": None},
    ]
    tree = await post("trees", base_tree=base["tree"]["sha"], tree=entries)
    assert tree["sha"] == await scene.git("rev-parse", "HEAD^{tree}")
    assert (await scene.get(f"{R}/git/blobs/{blob['sha']}"))["size"] == 2

    commit = {"message": "Add notes", "tree": tree["sha"], "parents": [base["sha"]]}
    custom = await post("commits", **commit, author={"name": "maintainer", "email": "maintainer@example.com"})
    signed = await post("commits", **commit)
    assert (custom["verification"]["verified"], signed["verification"]["verified"]) == (False, True)
    assert "verified signatures" in (await post("refs", ref="refs/heads/a", sha=custom["sha"])).body["message"]
    assert [(await post("refs", ref="refs/heads/a", sha=signed["sha"])).status for _ in range(2)] == [
        201,
        422,
    ]
    rewind = await scene.call(scene.app, "PATCH", f"{R}/git/refs/heads/a", {"sha": base["sha"]})
    assert rewind.body["message"] == "Update is not a fast forward"
    assert await scene.heard() == ["push"]


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
async def test_lfs_objects_go_up_and_come_down(scene):
    await scene.git("clone", scene.remote(scene.app), ".")
    await scene.git("lfs", "install", "--local")
    await scene.push("images", {".gitattributes": "*.png filter=lfs -text\n", "logo.png": b"pixels"}, scene.app)
    objects = [{"oid": oid, "size": 6} for oid in (hashlib.sha256(b"pixels").hexdigest(), "0" * 64)]
    url = f"{scene.github.url}/acme/widgets.git/info/lfs/objects/batch"
    download, agent = {"operation": "download", "objects": objects}, {"User_Agent": "git-lfs/3.0.0"}
    assert (await scene.call("outsider", "POST", url, download)).status == 403
    offer = await scene.call("outsider", "POST", url, download, **agent)
    stored, missing = json.loads(offer.body)["objects"]
    assert (await scene.call(None, "GET", stored["actions"]["download"]["href"])).body == b"pixels"
    assert missing["error"]["code"] == 404
    assert (await scene.call("outsider", "POST", url, download | {"operation": "upload"}, **agent)).status == 403
    assert [each.status for each in scene.github.requests if each.path.endswith("/verify")] == [200]
