"""Works out a session's grant: its branch, its repositories, and the rules that they have."""

import asyncio
import re
from urllib.parse import urlsplit

from bot.access import can_write, permission, serves
from bot.github import payloads
from bot.github.app import GitHubApp, Repo
from bot.github.errors import Refused
from bot.repository_files import RepositoryFiles
from cowhand.config.grant import Grant, Repository, branch_name
from cowhand.events import ChildStarted, Json, SandboxStarted
from cowhand.session.state import State

MOST_SIBLINGS = 20


async def rules_of(repo: Repo, branch: str) -> set[str]:
    try:
        return {rule["type"] for rule in await repo.all(f"rules/branches/{branch}")}
    except Refused:  # the plan, or this version of GitHub Enterprise, has no rulesets
        return set()


async def is_protected(repo: Repo, branch: str) -> bool:
    """`protected` is also set by rules that an ordinary push meets, such as one for signatures."""
    found, rules = await asyncio.gather(repo.find(f"branches/{branch}"), rules_of(repo, branch))
    if rules & {"pull_request", "update"}:
        return True
    return bool(found and found["protected"] and (not rules or found.get("protection", {}).get("enabled")))


def is_from_a_fork(pull: Json) -> bool:
    return bool((pull["head"]["repo"] or {}).get("id") != pull["base"]["repo"]["id"])


def describe(repo: Repo, found: payloads.Repository, **more: bool) -> Repository:
    return Repository(
        name=found.full_name,
        url=f"{repo.app.settings.github_url}/{found.full_name}.git",
        default_branch=found.default_branch,
        id=found.id,
        installation=repo.installation,
        private=found.private,
        **more,
    )


async def first_grant(
    repo: Repo, own: Repository, issue: payloads.Issue, prefix: str, pull: Json | None, commit: str | None
) -> Grant:
    branch = branch_name(prefix, issue.number, issue.title)
    if pull is None:
        return Grant(repositories=[own], branch=branch, base=own.default_branch)
    head, base = pull["head"]["ref"], pull["base"]["ref"]
    if pull["state"] != "open" and own.writable:
        return Grant(repositories=[own], branch=branch, base=base)
    if not own.writable or is_from_a_fork(pull) or head == own.default_branch or await is_protected(repo, head):
        return Grant(repositories=[own], branch=branch, base=base, commit=commit)
    return Grant(repositories=[own], branch=head, base=base, own_branch=False)


async def siblings(repo: Repo, own: Repository, files: RepositoryFiles, requester: str) -> list[Repository]:
    """The further repositories and submodules that this requester could use themselves."""
    listed = [name.lower() for name in files.config.repositories if own.writable]
    owner = own.name.partition("/")[0].lower()
    wanted = {
        name: name in listed
        for name in (*listed, *_submodules(files.gitmodules, own))
        if name.startswith(f"{owner}/") and name != own.name.lower()
    }

    async def grant(name: str, to_write: bool) -> Repository | None:
        if to_write and not serves(name, repo.app.settings):
            return None
        if not (other := await repo.app.sibling(repo.installation, name.partition("/")[2])):
            return None
        found, level = await asyncio.gather(other.get(), permission(other, requester))
        described = describe(other, payloads.Repository(**found), writable=to_write, submodule=not to_write)
        may_use = can_write(level) if to_write else level != "none" or not described.private
        return described if may_use and (own.private or not described.private) else None

    granted = await asyncio.gather(*(grant(*each) for each in list(wanted.items())[:MOST_SIBLINGS]))
    return [each for each in granted if each]


async def would_leak(github: GitHubApp, own: Repository, sibling: Repository) -> bool:
    """By what GitHub says now: either may have changed since the grant."""
    ours, theirs = await asyncio.gather(github.of(own).get(), github.of(sibling).get())
    return bool(theirs["private"] and not ours["private"])


async def knows_too_much(github: GitHubApp, state: State, requester: str | None = None) -> bool:
    """A session remembers what it has read, so narrowing its grant would not keep that from anyone."""

    async def is_hidden(sibling: Repository) -> bool:
        repo = github.of(sibling)
        try:
            if await would_leak(github, state.repository, sibling):
                return True
            return bool(requester and (await repo.get())["private"] and await permission(repo, requester) == "none")
        except Refused:  # the App has lost it, so only a private thread is known to be safe
            return sibling.private and not (await github.of(state.repository).get())["private"]

    has_read = SandboxStarted.type in state.latest or ChildStarted.type in state.latest
    return has_read and any(await asyncio.gather(*map(is_hidden, state.siblings.values())))


def _submodules(gitmodules: str, own: Repository) -> list[str]:
    host, owner = re.escape(urlsplit(own.url).hostname or ""), own.name.partition("/")[0]
    address = rf"(?:(?:\S*[/@]{host}(?::\d+)?[:/]|\.\./\.\./)([\w.-]+)/|\.\./)([\w.-]+?)(?:\.git)?/?"
    found = re.findall(rf'^\s*url\s*=\s*"?{address}"?\s*$', gitmodules, re.MULTILINE | re.IGNORECASE)
    return [f"{other_owner or owner}/{name}".lower() for other_owner, name in found]
