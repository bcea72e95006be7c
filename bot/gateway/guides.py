"""Serves the guides that hold for only some of the work, and the skills, from the cache's default branch."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from aiohttp import web

from bot.forge.cache import GitCache
from bot.forge.git import Git, GitError
from bot.gateway.door import guarded
from bot.reading.guides import (
    GUIDE_NAMES,
    LONGEST_DESCRIPTION,
    LONGEST_GUIDE,
    STANDING_GUIDES,
    as_text,
    is_skill,
    join_guides,
    with_imports,
)
from bot.text.front_matter import as_globs, as_sentence, split_front_matter
from cowhand import events as e
from cowhand.errors import ToolError
from cowhand.session.state import State
from cowhand.store.database import Database
from cowhand.store.log import Session

COPILOT_RULE = re.compile(r"\.github/instructions/.+\.instructions\.md", re.IGNORECASE)
CLAUDE_RULE = re.compile(r"\.claude/rules/.+\.md", re.IGNORECASE)
VENDORED = re.compile(r"(^|/)(node_modules|vendor|third_party)/")  # a stranger wrote those guides
MOST_RULES = 100
LONGEST_IN_BYTES = 4 * LONGEST_GUIDE + 4


@dataclass(frozen=True)
class DefaultBranch:
    git: Git
    blobs: dict[str, str]  # ids, by path

    @classmethod
    async def of(cls, git: Git, name: str) -> Self:
        return cls(git, await git.blobs(f"refs/heads/{name}"))

    async def read(self, path: str) -> str:
        if path not in self.blobs:
            return ""
        data = await self.git.output("cat-file", "blob", self.blobs[path], limit=LONGEST_IN_BYTES)
        return "" if b"\0" in data else as_text(data, LONGEST_GUIDE)

    def may_instruct(self, path: str) -> bool:
        """A skill is all that its directory holds."""
        skills = tuple(f"{posixpath.dirname(each)}/" for each in self.blobs if is_skill(each))
        is_guide = is_nested_guide(path) or is_rule(path) or path.lower() in STANDING_GUIDES
        return path in self.blobs and (is_guide or (path.startswith(skills) and not VENDORED.search(path)))


def is_nested_guide(path: str) -> bool:
    is_named_so = path.rpartition("/")[2].lower() in GUIDE_NAMES
    return is_named_so and path.lower() not in STANDING_GUIDES and not VENDORED.search(path)


def is_rule(path: str) -> bool:
    return bool(COPILOT_RULE.fullmatch(path) or CLAUDE_RULE.fullmatch(path))


def as_rule(path: str, version: str, text: str, is_review: bool) -> e.Guide | None:
    """None if it is not meant for this kind of session."""
    fields, _ = split_front_matter(text)
    our_names = ("code-review",) if is_review else ("coding-agent", "cloud-agent")
    if any(name in fields.get("excludeagent", "") for name in our_names):
        return None
    globs = fields.get("applyto", "") if COPILOT_RULE.fullmatch(path) else fields.get("paths", "**")
    description = as_sentence(fields.get("description", ""))[:LONGEST_DESCRIPTION]
    return e.Guide(path=path, version=version, globs=as_globs(globs), description=description)


class Guides:
    def __init__(self, database: Database, cache: GitCache) -> None:
        self._database = database
        self._cache = cache

    def routes(self) -> list[web.RouteDef]:
        return [
            guarded(self._database, "POST", "/guides/list", self._list),
            guarded(self._database, "POST", "/guides/read", self._read),
        ]

    async def _default_branch(self, state: State, needed: list[str]) -> DefaultBranch:
        """A sandbox's start and its fetches keep the cache fresh, so it is fetched only if it lacks something."""
        name = state.repository.default_branch
        with suppress(GitError):
            branch = await DefaultBranch.of(self._cache.git(state.repository), name)
            if all(path in branch.blobs for path in needed):
                return branch
        return await DefaultBranch.of(await self._cache.refresh(state.repository), name)

    async def _list(self, session: Session, _: web.Request) -> web.Response:
        branch = await self._default_branch(session.state, [])
        nested = sorted(filter(is_nested_guide, branch.blobs), key=lambda path: path.count("/"))
        guides = [e.Guide(path=path, version=branch.blobs[path], directory=posixpath.dirname(path)) for path in nested]
        for path in list(filter(is_rule, branch.blobs))[:MOST_RULES]:
            if rule := as_rule(path, branch.blobs[path], await branch.read(path), session.state.is_review):
                guides.append(rule)
        return web.json_response([guide.model_dump() for guide in guides])

    async def _read(self, session: Session, request: web.Request) -> web.Response:
        paths: list[str] = await request.json()
        branch = await self._default_branch(session.state, paths)
        if unknown := [path for path in paths if not branch.may_instruct(path)]:
            raise ToolError(f"The default branch has no guide or skill at {unknown[0]}. Give its path as listed.")
        in_the_prompt = [path for path in branch.blobs if path.lower() in STANDING_GUIDES]
        text = join_guides(await with_imports(branch.read, paths, in_the_prompt))
        return web.json_response({"text": text, "versions": {path: branch.blobs[path] for path in paths}})
