"""Pull requests: opening, reading, changing and merging them."""

import re

from .. import activity, auth, refs
from ..api import Call, Reply, Routes
from ..attachments import with_html
from ..errors import Refusal, invalid
from ..git import GitError, web_identity
from ..model import Json, Pull, Repository
from ..shapes import code, threads
from . import issues
from .repos import as_diff

routes = Routes()
READ, WRITE = "pull_requests=read", "pull_requests=write"
CLOSES = r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +([\w.-]+/[\w.-]+)?#(\d+)\b"


def _refused(message: str) -> Refusal:
    return invalid("PullRequest", None, "custom", message)


def _head(call: Call) -> tuple[Repository, str]:
    owner, _, branch = call.fields.require("head", str).rpartition(":")
    network = [call.repo, *(repo for repo in call.hub.repositories.values() if repo.parent is call.repo)]
    for repo in network if owner else network[:1]:
        if owner.lower() in ("", repo.owner.login.lower()) and repo.git.branch(branch):
            return repo, branch
    raise invalid("PullRequest", "head")


@routes("POST ~/pulls", WRITE)
async def create_pull(call: Call) -> Reply:
    repo, fields = call.repo, call.fields
    (head_repo, head), base = _head(call), fields.require("base", str)
    if not repo.git.branch(base):
        raise invalid("PullRequest", "base")
    if call.credential.installation and repo.private and not call.credential.grants("contents", "read"):
        raise _refused("not all refs are readable")
    if not auth.has_role(call.credential, head_repo, "write") and not call.has_role("write"):
        raise _refused("must be a collaborator")
    pull = Pull(
        repo=repo,
        number=0,
        author=call.actor,
        title=fields.text("title", "PullRequest", 256, required=True) or "",
        body=fields.text("body", "PullRequest"),
        head_repo=head_repo,
        head=head,
        base=base,
        draft=bool(fields.get("draft", bool)),
        maintainer_can_modify=head_repo is not repo and fields.get("maintainer_can_modify", bool) is not False,
    )
    if pull.draft and not repo.allows_drafts:
        raise _refused("Draft pull requests are not supported in this repository.")
    await activity.refresh(pull)
    if not pull.commits:
        raise _refused(f"No commits between {base} and {head}")
    if not await repo.git.merge_base(pull.base_sha, pull.head_sha):
        raise _refused(f"The {head} branch has no history in common with {base}")
    if any((p.head_repo, p.head, p.base, p.state) == (head_repo, head, base, "open") for p in repo.pulls):
        raise _refused(f"A pull request already exists for {head_repo.owner.login}:{head}.")
    pull.number = next(repo.numbers)
    repo.issues[pull.number] = pull
    await activity.refresh(pull)
    activity.announce(call.hub, pull, call.actor, "opened")
    return Reply(threads.pull(pull), 201)


@routes("GET ~/pulls", READ)
async def list_pulls(call: Call) -> Reply:
    # GitHub ignores a `head` that does not name its owner.
    owner, _, branch = call.query.get("head", "").partition(":")
    pulls = [
        pull
        for pull in call.repo.pulls
        if issues.in_state(call, pull)
        and (not branch or (pull.head_repo.owner.login.lower(), pull.head) == (owner.lower(), branch))
        and call.query.get("base") in (None, pull.base)
    ]
    direction = "desc" if call.query.get("sort", "created") == "created" else "asc"
    return call.page(call.sorted(pulls, direction), threads.listed_pull)


@routes("GET ~/commits/{sha}/pulls", READ)
async def list_pulls_with_commit(call: Call) -> Reply:
    pulls = (pull for pull in call.repo.pulls if any(commit.sha == call["sha"] for commit in pull.commits))
    return call.page(pulls, threads.listed_pull)


def _lacks_approval(pull: Pull) -> bool:
    verdicts = {r.author: r.state for r in pull.reviews if r.state in ("APPROVED", "CHANGES_REQUESTED")}
    approvals = list(verdicts.values()).count("APPROVED")
    rules = pull.repo.rules_for(pull.base)
    return any(approvals < rule.parameters.get("required_approving_review_count", 0) for rule in rules)


def _blocker(pull: Pull) -> str | None:
    if _lacks_approval(pull):
        return "An approving review is required."
    needs_signatures = any(rule.type == "required_signatures" for rule in pull.repo.rules_for(pull.base))
    if needs_signatures and any(commit.sha not in pull.repo.verified_commits for commit in pull.commits):
        return "Commits must have verified signatures."
    return None


def _is_green(pull: Pull) -> bool:
    runs = {run.name: run.conclusion for run in pull.repo.check_runs.values() if run.head_sha == pull.head_sha}
    statuses = {status.context: status.state for status in pull.repo.statuses if status.sha == pull.head_sha}
    return {*runs.values(), *statuses.values()} <= {"success", "neutral", "skipped"}


async def _mergeability(call: Call, pull: Pull) -> Json:
    if pull.state != "open" or not (base := pull.repo.git.branch(pull.base)):
        return {}
    asked, pull.mergeability_asked_for = pull.mergeability_asked_for, (base, pull.head_sha)
    if call.hub.lazy_mergeable and asked != pull.mergeability_asked_for:
        return {}
    mergeable = await pull.repo.git.merged_tree(base, pull.head_sha) is not None
    state = "blocked" if _blocker(pull) else "clean" if _is_green(pull) else "unstable"
    return {
        "mergeable": mergeable,
        "rebaseable": mergeable,
        "mergeable_state": state if mergeable else "dirty",
    }


@routes("GET ~/pulls/{number}", f"{READ}; contents=read")
async def get_pull(call: Call) -> Reply | Json:
    if call.accepts("diff"):
        return as_diff(call.pull.files)
    return with_html(call, threads.pull(call.pull)) | await _mergeability(call, call.pull)


@routes("PATCH ~/pulls/{number}", WRITE)
async def update_pull(call: Call) -> Json:
    issues.require_editor(call, pull := call.pull)
    changes = {}
    if (base := call.fields.get("base", str)) and base != pull.base:
        if pull.state != "open" or not call.repo.git.branch(base):
            raise invalid("PullRequest", "base")
        changes["base"], pull.base = {"ref": {"from": pull.base}, "sha": {"from": pull.base_sha}}, base
        await activity.refresh(pull)
    await issues.update(call, pull, changes)
    return threads.pull(pull)


@routes("GET ~/pulls/{number}/files", READ)
async def list_files(call: Call) -> Reply:
    return call.page(call.pull.files[:3000], lambda file: code.file_diff(call.repo, call.pull.head_sha, file))


@routes("GET ~/pulls/{number}/commits", READ)
async def list_commits(call: Call) -> Reply:
    return call.page(call.pull.commits[:250], lambda commit: code.commit(call.hub, call.repo, commit))


async def _merge_commit(call: Call, pull: Pull, base: str, tree: str) -> str:
    method, git = call.fields.choice("merge_method", ["merge", "squash", "rebase"], "merge"), call.repo.git
    merging = f"Merge pull request #{pull.number} from {pull.head_repo.owner.login}/{pull.head}"
    title = call.fields.get("commit_title", str) or (merging if method == "merge" else f"{pull.title} (#{pull.number})")
    message = f"{title}\n\n{call.fields.get('commit_message', str) or pull.title}\n"
    # A rebase is played as a squash: the same tree, and likewise none of the branch's own commits.
    parents = [base, pull.head_sha] if method == "merge" else [base]
    sha = await git.write_commit(tree, parents, message, call.actor.identity(), web_identity())
    call.repo.verified_commits.add(sha)
    return sha


@routes("PUT ~/pulls/{number}/merge", "contents=write", role="write")
async def merge(call: Call) -> Json:
    hub, repo, pull = call.hub, call.repo, call.pull
    if pull.draft:
        raise Refusal(405, "Pull Request is still a draft")
    if call.fields.get("sha", str) not in (None, pull.head_sha):
        raise Refusal(409, "Head branch was modified. Review and try the merge again.")
    if blocker := _blocker(pull):
        raise Refusal(405, f"Repository rule violations found\n\n{blocker}")
    base = repo.git.branch(pull.base)
    if pull.state != "open" or not base or not (tree := await repo.git.merged_tree(base, pull.head_sha)):
        raise Refusal(405, "Pull Request is not mergeable")
    sha = await _merge_commit(call, pull, base, tree)
    try:
        await refs.move(hub, repo, call.actor, refs.Update(base, sha, f"refs/heads/{pull.base}"))
    except GitError:
        raise Refusal(405, "Base branch was modified. Review and try the merge again.") from None
    pull.merged_by, pull.merge_commit_sha = call.actor, sha
    activity.record(pull, call.actor, "merged", commit_id=sha)
    activity.set_state(hub, pull, call.actor, "closed")
    if pull.base == repo.default_branch:
        text = "\n".join([pull.body or "", *(commit.message for commit in pull.commits)])
        for name, number in re.findall(CLOSES, text, re.IGNORECASE):
            target = hub.names.get(name.lower()) if name else repo
            if target and (issue := target.issues.get(int(number))):
                activity.set_state(hub, issue, call.actor, "closed")
    return {"sha": sha, "merged": True, "message": "Pull Request successfully merged"}
