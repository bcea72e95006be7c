"""Which pushes a session may make. Each function returns the reason against, or None."""

from collections.abc import Collection

from pathspec import GitIgnoreSpec

from bot.gateway.git import Git
from bot.gateway.packets import NOTHING, Update
from cowhand.config.grant import Repository
from cowhand.config.settings import Settings
from cowhand.session.state import State


def against_ref(state: State, repository: Repository, update: Update) -> str | None:
    branch = state.grant.branch
    if why := state.why_no_push(repository):
        return why
    if update.ref.startswith("refs/tags/"):
        return "tags cannot be pushed"
    if update.ref == f"refs/heads/{repository.default_branch}":
        return "the default branch changes only through a pull request"
    if update.ref != f"refs/heads/{branch}":
        return f"this session may push only to {branch}"
    if update.new == NOTHING:
        return "branches cannot be deleted"
    return None


async def against_history(git: Git, current: str | None, new: str) -> str | None:
    if await git.text("cat-file", "-t", new) != "commit":
        return "only a commit can be pushed"
    if current and not await git.succeeds("merge-base", "--is-ancestor", current, new):
        return "only fast-forwards are allowed, never a forced push: pull, merge and push again"
    return None


async def against_forks(git: Git, new: str, seen: str | None) -> str | None:
    """The cache holds other sessions' fork commits, which a push could name without having them."""
    count = ("rev-list", "--count", new, "--not", "--branches", *filter(None, [seen]))
    if await git.text(*count) != await git.text(*count, "--glob=refs/seen"):
        return "these commits come from a pull request that this session was not called to"
    return None


def needs_approval(state: State, repository: Repository, settings: Settings) -> bool:
    applies = settings.hold == "always" or (settings.hold == "outsiders" and state.read_outsider)
    return applies and repository.id is not None


async def against_paths(git: Git, current: str | None, new: str, patterns: Collection[str]) -> str | None:
    """A protected file must be as upstream has it, in the branch or in something that was merged into it."""
    listed = (await git.text("rev-list", "--boundary", new, "--not", "--branches")).split()
    known = [commit[1:] for commit in listed if commit.startswith("-")] + ([current] if current else [])
    if not listed:
        return None
    if not known:
        return "these commits share no history with the repository"
    protected = GitIgnoreSpec.from_lines(map(str.lower, patterns))
    tips = (await git.text("merge-base", "--independent", *known)).split()
    changed = set.intersection(*[await _not_owed_to(git, tip, tips, new) for tip in tips])
    # Each commit counts, since one that a later commit undoes is published too, and could be built on.
    changed |= set(await paths_by_commit(git, new))
    # The second form catches a link or a submodule in place of a protected directory.
    touched = sorted(p for p in changed if any(map(protected.match_file, (p.lower(), f"{p.lower()}/"))))
    if touched:
        return (
            f"{', '.join(touched[:5])} is under a protected path: take it out of your commits, and describe it instead"
        )
    return None


async def paths_by_commit(git: Git, new: str) -> list[str]:
    """Each path once for each new commit that changes it. A merge changes what differs from all its parents."""
    listed = await git.text("log", "--format=", "--name-only", "-z", "-c", "--no-renames", new, "--not", "--branches")
    return [path for path in listed.split("\0") if path]


async def _not_owed_to(git: Git, tip: str, tips: list[str], new: str) -> set[str]:
    """Paths that differ from this side of a merge, or that only another side changed: keeping ours undoes theirs."""
    paths = await git.changed_paths(tip, new)
    for other in tips:
        if other != tip and await git.succeeds("merge-base", tip, other):
            fork = await git.text("merge-base", tip, other)
            paths |= await git.changed_paths(fork, other) - await git.changed_paths(fork, tip)
    return paths
