"""What the gateway lets a session push, and how it copes with git as it is found."""

import hashlib
import shutil

import aiohttp

from cowhand import events as e
from cowhand.store import leases
from cowhand.testing.model import bash, call, say
from tests.services import missing
from tests.world import FILES, FIX, MAIN_JOB, OPEN, commit, git, write_files

BRANCH = "cowhand/1-the-answer-is-wrong"
PUSH = bash("git push -q")


async def go_on(world, issue, *replies):
    """One more turn. Returns what each of its calls gave."""
    before = len(await world.results(issue))
    world.script(*[None] * len(await world.events(issue, e.AgentMessage)), *replies)
    await world.tell(issue, "/cowhand go on")
    return (await world.results(issue))[before:]


async def local_repository(directory, files, branch="main"):
    write_files(directory, files)
    await git(directory, "init", "-q", "-b", branch)
    await git(directory, "add", "-A")
    await git(directory, "commit", "-qm", "Start")
    return directory


async def test_only_a_fast_forward_of_its_own_branch_gets_through(start):
    world = await start(files=FILES | {".github/cowhand.yml": "protected_paths: deploy/"})
    main = await git(world.repo.path, "rev-parse", "main")

    def changing(command):
        return f"{command} && git add -A && git commit -qm x && git push; git reset -q --hard @{{u}}"

    refused = {
        "git push origin HEAD:main": "the default branch changes only through a pull request",
        "git push origin HEAD:other": f"this session may push only to {BRANCH}",
        "git tag v1 && git push origin v1": "tags cannot be pushed",
        f"git push origin :{BRANCH}": "branches cannot be deleted",
        f"git push --force origin main:{BRANCH}": "would leave the branch with no commits",
        f"git push --force origin main:{BRANCH} HEAD:other": "another ref of this push was refused",
        changing("mkdir .github/workflows; echo x > .github/workflows/a.yml"): "a.yml is under a protected path",
        changing("git rm -qr .github"): ".github/cowhand.yml is under a protected path",
        changing("ln -s . Deploy"): "Deploy is under a protected path",
    }
    large = commit("head -c 3000000 /dev/urandom > large.bin")

    def expiring(_):
        world.github.expire_tokens()
        return PUSH

    issue = await world.work(FIX, PUSH, *map(bash, refused), large, expiring, OPEN)

    for reason, result in zip(refused.values(), (await world.results(issue))[2:], strict=False):
        assert reason in result
    assert await world.branches() == [BRANCH, "main"] and await git(world.repo.path, "tag") == ""
    assert await git(world.repo.path, "rev-parse", "main", f"{BRANCH}~2") == f"{main}\n{main}"
    assert await git(world.repo.path, "cat-file", "-s", f"{BRANCH}:large.bin") == "3000000"
    await world.status(issue, "Ready for review: #2")

    theirs = await world.push(BRANCH, {"theirs.txt": "Mine."})
    await world.push("main", {".github/workflows/ci.yml": "on: push"})
    *_, forced, undone, merged = await go_on(
        world,
        issue,
        commit("echo ours > ours.txt"),
        bash("git push --force"),
        bash("git pull -q --no-edit && git merge -q --no-edit -s ours origin/main && git push; git reset -q --hard @^"),
        bash("git merge -q --no-edit origin/main && git push -q && echo pushed"),
    )
    assert "pull, merge and push again" in forced
    assert "ci.yml is under a protected path" in undone
    assert merged.strip() == "pushed"
    await git(world.repo.path, "merge-base", "--is-ancestor", theirs, BRANCH)
    assert await world.file(BRANCH, ".github/workflows/ci.yml") == "on: push"


async def test_a_refused_push_keeps_the_work_and_an_old_lease_opens_nothing(world, monkeypatch):
    held, claim = [], leases.claim
    monkeypatch.setattr(leases, "claim", lambda *given: held.append(claim(*given)) or held[-1])
    world.repo.add_rule("creation", "cowhand/*")

    issue = await world.work(*MAIN_JOB)

    status = await world.status(issue, "A push was refused")
    assert "creations being restricted" in status and "kept for the next request" in status
    url = f"{world.cowhand.gateways[0]}/git/acme/widgets.git/info/refs?service=git-receive-pack"
    old = {"Authorization": f"Bearer {next(filter(None, held)).token}"}
    async with aiohttp.ClientSession() as http:
        assert [(await http.get(url, headers=each)).status for each in (old, {})] == [401, 401]

    world.repo.rules.clear()
    await go_on(world, issue, OPEN)
    assert "42" in await world.file(BRANCH, "app.py")


async def test_any_default_branch_and_any_legal_branch_name(world, tmp_path):
    trunk, head = "release/é+1", "fix(ui)/#7+é$(id);'"
    repo = await world.add_repository("acme/odd", await local_repository(tmp_path / "odd", FILES, trunk))
    await world.push(head, {"a.txt": "a"}, repo=repo)
    await world.push(trunk, {"b.txt": "b"}, repo=repo)
    pull = await world.person("maintainer", repo).post("pulls", title="Odd", head=head, base=trunk)
    world.script(bash(f"git log -1 --format=%s $(git merge-base HEAD origin/{trunk})"), *MAIN_JOB)

    await world.tell(pull["number"], "/cowhand fix the answer", repo=repo)

    assert (await world.results(pull["number"], repo=repo))[0].startswith("Start")
    assert "42" in await world.file(head, "app.py", repo)
    assert await world.branches(repo) == [head, trunk]


async def test_signed_twins_have_identical_trees_and_the_sandbox_moves_onto_them(start):
    config = "branch_prefix: bots/\nsign_off: true\n"
    template = "## Why\r\n\r\n## Risk\r\n"
    world = await start(files=FILES | {".github/cowhand.yml": config, "docs/PULL_REQUEST_TEMPLATE.md": template})
    world.repo.add_rule("required_signatures")
    world.repo.add_rule("pull_request", "main")
    branch, tree = "bots/1-the-answer-is-wrong", bash("git rev-parse HEAD^{tree}")
    awkward = r"""
        cp app.py 'copy of "é" #1.py'; git mv README.md $'READ\tME'; echo more >> $'READ\tME'
        printf 'a\r\nb' > crlf; printf '\xfe\0' > binary; touch empty; chmod +x app.py; ln -s app.py link
        git rm -qr docs; echo file > docs"""

    issue = await world.work(commit(awkward), commit("rm crlf; mkdir crlf; echo x > crlf/x"), tree, OPEN)

    assert await git(world.repo.path, "rev-parse", f"{branch}^{{tree}}") == (await world.results(issue))[2].strip()
    assert "## Why\n\n## Risk" in world.model.requests[0].system

    rules, world.repo.rules = world.repo.rules, []
    world.repo.verified_commits.add(await world.push("main", {"news.bin": b"\xff"}))
    world.repo.rules = rules
    merge = bash("git pull -q --no-edit origin main && git push -q")
    *_, merged_tree, head = await go_on(world, issue, merge, tree, bash("git rev-parse HEAD; git status --short"))

    assert (await git(world.repo.path, "rev-parse", branch, f"{branch}^{{tree}}")).split() == [
        head.strip(),
        merged_tree.strip(),
    ]
    commits = (await git(world.repo.path, "rev-list", f"main..{branch}")).split()
    assert len(commits) == 3 and world.repo.verified_commits.issuperset(commits)
    assert await git(world.repo.path, "rev-parse", f"{branch}^2") == await git(world.repo.path, "rev-parse", "main")
    assert (await git(world.repo.path, "log", f"main..{branch}")).count("Signed-off-by: cowhand[bot]") == 3
    assert sum(each.path.endswith("/git/blobs") for each in world.github.requests) == 2  # binary and empty


async def test_a_private_repository_is_read_only_by_a_private_ones_session(world, tmp_path):
    library = await world.add_repository("acme/library", {"lib.txt": "the library"}, private=True)
    other = await world.add_repository("acme/other", private=True)
    modules = {"gone": "../gone.git", "my lib": "git@127.0.0.1:Acme/Library.git", "relative": "../library"}
    listing = "".join(f'[submodule "{path}"]\n\tpath = {path}\n\turl = {url}\n' for path, url in modules.items())
    files = FILES | {".gitmodules": listing, ".github/cowhand.yml": "repositories: acme/other"}
    source, pinned = await local_repository(tmp_path / "app", files), await git(library.path, "rev-parse", "main")
    for path in modules:
        await git(source, "update-index", "--add", "--cacheinfo", f"160000,{pinned},{path}")
    await git(source, "commit", "-qm", "Add submodules")
    public = await world.add_repository("acme/public", source)
    private = await world.add_repository("acme/private", source, private=True)
    steps = (
        bash("cat 'my lib/lib.txt' relative/lib.txt"),
        bash("git ls-remote $(git remote get-url origin | sed -E 's,[a-z]+.git$,other.git,')"),
        bash("git -C relative push origin HEAD:refs/heads/$(git branch --show-current)"),
        FIX,
        OPEN,
        commit("cd ../other || exit; echo 42 > app.py"),
        call("open_pull_request", title="Follow", body="Too.", repository="acme/other"),
    )

    read, listed, *_ = await world.results(await world.work(*steps, repo=public), repo=public)

    assert "the library" not in read and "The submodule my lib is empty" in read
    assert "was not granted" in listed and await world.branches(other) == ["main"]

    read, listed, pushed, *_ = await world.results(await world.work(repo=private), repo=private)

    assert read.count("the library") == 2 and "The submodule gone is empty" in read
    assert "refs/heads/main" in listed and "may only read" in pushed
    (pull,) = await world.person("maintainer", other).get("pulls")
    assert pull["body"].endswith("Part of acme/private#1") and await world.file(BRANCH, "app.py", other) == "42"
    await world.status(1, "acme/other#1", repo=private)
    assert len(await world.person("maintainer", private).get("pulls")) == 1


async def test_lfs_files_come_down_and_go_up(start, tmp_path):
    if not shutil.which("git-lfs"):
        missing("git-lfs")
    attributes = {".gitattributes": "*.png filter=lfs diff=lfs merge=lfs -text\n"}
    source = await local_repository(tmp_path / "art", attributes)
    await git(source, "lfs", "install", "--local")
    world = await start(files=await local_repository(source, {"old.png": "old pixels"}), private=True)

    def expiring(_):
        world.github.expire_tokens()
        return bash("git lfs push origin HEAD && echo uploaded")

    draw = commit("head -c 2000000 /dev/zero > new.png")
    husky = (
        "mkdir ~/hooks; printf '#!/bin/sh\\necho Hook saw $(cut -d \" \" -f 3)' > ~/hooks/pre-push; chmod +x ~/hooks/*"
    )
    third = commit(f"{husky}; git config core.hooksPath ~/hooks; echo 3 > third.png")
    issue = await world.work(bash("cat old.png"), draw, expiring, third, OPEN, say("Drawn."))

    results = await world.results(issue)
    assert results[0].startswith("old pixels") and "uploaded" in results[2]
    assert f"Hook saw refs/heads/{BRANCH}" in results[4]
    for name, content in {"new.png": bytes(2_000_000), "third.png": b"3\n"}.items():
        oid = hashlib.sha256(content).hexdigest()
        assert f"oid sha256:{oid}" in await world.file(BRANCH, name)
        assert next(world.repo.path.rglob(oid)).read_bytes() == content


async def test_without_the_workflows_permission_only_a_workflow_change_is_refused(world):
    await world.quiet()
    del world.repo.installation.permissions["workflows"]
    world.github.expire_tokens()  # those that were issued with it
    issue = await world.work(*MAIN_JOB)
    assert "42" in await world.file(BRANCH, "app.py")

    await world.push("main", {".github/workflows/ci.yml": "on: push"})
    await go_on(world, issue, bash("git pull -q --no-edit origin main && git push"))

    assert "without `workflows` permission" in (await world.results(issue))[-1]
    await world.status(issue, "A push was refused")
