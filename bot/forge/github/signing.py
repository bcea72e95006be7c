"""Where rules want signatures, GitHub's API makes each commit anew and signs it, with the same tree."""

import base64

from bot.forge.errors import Refused
from bot.forge.git import Git
from bot.forge.github.api import RepoApi
from bot.forge.protocol import Pause
from cowhand.events import Json

MOST_COMMITS = 50
LARGEST_INLINE = 200_000
DELETED = "000000"
SUBMODULE = "160000"


async def sign_commits(repo: RepoApi, git: Git, new: str, pause: Pause) -> str:
    publisher = _Publisher(repo, git, pause)
    listed = await git.text(
        "rev-list", "--reverse", "--topo-order", "--parents", new, "--not", "--branches", "--glob=refs/seen"
    )
    commits = [line.split() for line in listed.splitlines()]
    if len(commits) > MOST_COMMITS:
        raise Refused(422, f"commits have to be signed here, at most {MOST_COMMITS} a push")
    twins: dict[str, str] = {}
    for commit, *parents in commits:
        twins[commit] = await publisher.commit(commit, parents, [twins.get(each, each) for each in parents])
    return twins.get(new, new)


class _Publisher:
    def __init__(self, repo: RepoApi, git: Git, pause: Pause) -> None:
        self.repo = repo
        self.git = git
        self.pause = pause

    async def post(self, path: str, **data: object) -> str:
        await self.pause()
        return str((await self.repo.post(path, **data))["sha"])

    async def commit(self, commit: str, parents: list[str], signed_parents: list[str]) -> str:
        if not parents:
            raise Refused(422, "a commit with no parent cannot be signed")
        tree, base_tree = (await self.git.text("rev-parse", f"{commit}^{{tree}}", f"{parents[0]}^{{tree}}")).split()
        fields = (await self.git.text("diff-tree", "-r", "-z", "--no-renames", base_tree, tree)).split("\0")[:-1]
        changes = dict(zip(fields[1::2], fields[::2], strict=True))
        novel = set(changes).intersection(*[await self.git.changed_paths(other, commit) for other in parents[1:]])
        entries = [await self._entry(change, path, path in novel) for path, change in changes.items()]
        entries.sort(key=lambda entry: entry.get("sha", "") is not None)  # a deletion may make way for a directory
        if entries and await self.post("git/trees", base_tree=base_tree, tree=entries) != tree:
            raise Refused(422, f"GitHub's copy of {commit[:7]} differs from it, so it was not published")
        message = (await self.git.text("cat-file", "commit", commit)).partition("\n\n")[2]
        return await self.post("git/commits", message=message or "(no message)", tree=tree, parents=signed_parents)

    async def _entry(self, change: str, path: str, is_novel: bool) -> Json:
        """GitHub already has the files that a merge takes from its other side."""
        old_mode, mode, _, blob, _ = change.removeprefix(":").split()
        if mode == DELETED:
            return {"path": path, "mode": old_mode, "type": "commit" if old_mode == SUBMODULE else "blob", "sha": None}
        if mode == SUBMODULE:
            return {"path": path, "mode": mode, "type": "commit", "sha": blob}
        entry = {"path": path, "mode": mode, "type": "blob"}
        if not is_novel:
            return entry | {"sha": blob}
        data = await self.git.output("cat-file", "blob", blob)
        if 0 < len(data) < LARGEST_INLINE and data.isascii() and b"\0" not in data:
            return entry | {"content": data.decode()}
        return entry | {"sha": await self.post("git/blobs", content=base64.b64encode(data).decode(), encoding="base64")}
