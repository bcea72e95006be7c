"""Commits, refs and diffs."""

import re
from urllib.parse import quote

from ..git import Commit, FileDiff, Identity
from ..hub import Hub
from ..model import Json, Repository
from .accounts import timestamp, user


def _identity(who: Identity) -> Json:
    return {"name": who.name, "email": who.email, "date": timestamp(who.time)}


def _account(hub: Hub, who: Identity) -> Json | None:
    match = re.fullmatch(r"(?:\d+\+)?(.+)@users\.noreply\.127\.0\.0\.1", who.email)
    account = hub.accounts.get(match[1].lower()) if match else None
    return user(account) if account else None


def _pointer(repo: Repository, sha: str) -> Json:
    return {"sha": sha, "url": f"{repo.url}/commits/{sha}", "html_url": f"{repo.html_url}/commit/{sha}"}


def git_commit(repo: Repository, commit: Commit) -> Json:
    verified = commit.sha in repo.verified_commits
    return {
        **_pointer(repo, commit.sha),
        "node_id": f"Commit_{commit.sha}",
        "author": _identity(commit.author),
        "committer": _identity(commit.committer),
        "message": commit.message,
        "tree": {"sha": commit.tree, "url": f"{repo.url}/git/trees/{commit.tree}"},
        "parents": [_pointer(repo, parent) for parent in commit.parents],
        "verification": {
            "verified": verified,
            "reason": "valid" if verified else "unsigned",
            "verified_at": timestamp(commit.committer.time) if verified else None,
            "signature": None,
            "payload": None,
        },
    }


def commit(hub: Hub, repo: Repository, commit: Commit) -> Json:
    details = git_commit(repo, commit)
    return {
        "url": details["url"],
        "comments_url": f"{details['url']}/comments",
        **{name: details.pop(name) for name in ("sha", "node_id", "html_url", "parents")},
        "commit": details | {"comment_count": 0},
        "author": _account(hub, commit.author),
        "committer": _account(hub, commit.committer),
    }


def pushed_commit(repo: Repository, commit: Commit) -> Json:
    kinds = {"added": ["added"], "removed": ["removed"], "modified": ["modified", "changed"]}
    return {
        "id": commit.sha,
        "tree_id": commit.tree,
        "distinct": True,
        "message": commit.message,
        "timestamp": timestamp(commit.committer.time),
        "url": f"{repo.html_url}/commit/{commit.sha}",
        "author": {"name": commit.author.name, "email": commit.author.email},
        "committer": {"name": commit.committer.name, "email": commit.committer.email},
        **{kind: [path for path, how in commit.changes.items() if how in kinds[kind]] for kind in kinds},
    }


def branch(repo: Repository, name: str, sha: str) -> Json:
    protected = name in repo.protected_branches or bool(repo.rules_for(name))
    return {"name": name, "commit": {"sha": sha, "url": f"{repo.url}/commits/{sha}"}, "protected": protected}


def ref(repo: Repository, name: str, sha: str) -> Json:
    target = {"type": "commit", "sha": sha, "url": f"{repo.url}/git/commits/{sha}"}
    return {"ref": name, "node_id": f"Ref_{sha}", "url": f"{repo.url}/git/{quote(name)}", "object": target}


def file_diff(repo: Repository, head: str, file: FileDiff) -> Json:
    path = quote(file.path)
    return {
        "sha": file.sha,
        "filename": file.path,
        "status": file.status,
        "additions": file.additions,
        "deletions": file.deletions,
        "changes": file.additions + file.deletions,
        "blob_url": f"{repo.html_url}/blob/{head}/{path}",
        "raw_url": f"{repo.html_url}/raw/{head}/{path}",
        "contents_url": f"{repo.url}/contents/{path}?ref={head}",
        **({"patch": file.patch} if file.patch and file.additions + file.deletions <= 20_000 else {}),
        **({"previous_filename": file.previous_path} if file.status == "renamed" else {}),
    }
