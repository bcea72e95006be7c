"""Configuration and instructions, read from the default branch and never from a work tree."""

import asyncio
import base64
import re
from dataclasses import dataclass, replace

from bot.github.app import Repo
from cowhand.config.file import layer, parse_config
from cowhand.config.grant import under_ceiling
from cowhand.config.repository import Config, ConfigError

CONFIG_NAMES = (".github/cowhand.yml", ".github/cowhand.yaml")
INSTRUCTION_NAMES = ("agents.md", "claude.md")
TEMPLATE_NAMES = (".github/pull_request_template.md", "pull_request_template.md", "docs/pull_request_template.md")
LONGEST_INSTRUCTIONS = 40_000
LONGEST_TEMPLATE = 8_000


class EmptyRepository(Exception):
    pass


@dataclass(frozen=True)
class RepositoryFiles:
    config: Config
    instructions: str
    pull_request_template: str
    gitmodules: str


def as_text(data: bytes, limit: int) -> str:
    text = "\n".join(data.decode("utf-8-sig", "replace").splitlines()).strip()
    return text if len(text) <= limit else f"{text[:limit]}\n[Cut here. The rest is in the repository.]"


def join_instructions(files: list[bytes]) -> str:
    """One of the two is often a link to the other, or only imports it."""
    texts = [as_text(data, LONGEST_INSTRUCTIONS) for data in files]
    return "\n\n".join(text for text in dict.fromkeys(texts) if not re.fullmatch(r"(@?\S+\.md)?", text))


async def _listing(repo: Repo, directory: str) -> dict[str, str]:
    """Paths by their lower-case form."""
    entries = await repo.find(f"contents/{directory}")
    return {each["path"].lower(): each["path"] for each in entries} if isinstance(entries, list) else {}


async def _read(repo: Repo, listing: dict[str, str], *names: str) -> bytes:
    path = next((listing[name] for name in names if name in listing), None)
    entry = await repo.find(f"contents/{path}") if path else None
    if not isinstance(entry, dict):
        return b""
    if entry.get("encoding") == "none" and path in CONFIG_NAMES:
        raise ConfigError(f"{path} is larger than 1 MB.")
    return base64.b64decode(entry.get("content") or "")


async def _config(repo: Repo, listing: dict[str, str], prefix: str = "") -> Config:
    name = next((listing[name] for name in CONFIG_NAMES if name in listing), None)
    return parse_config(await _read(repo, listing, *CONFIG_NAMES), prefix + name) if name else Config()


async def _owners_config(repo: Repo) -> Config:
    if not (shared := await repo.app.sibling(repo.installation, ".github")):
        return Config()
    return await _config(shared, await _listing(shared, ".github"), f"{await shared.name()}: ")


async def read_config(repo: Repo) -> Config:
    async def own() -> Config:
        return await _config(repo, await _listing(repo, ".github"))

    return under_ceiling(layer(*await asyncio.gather(_owners_config(repo), own())), repo.app.settings)


async def read_repository_files(repo: Repo) -> RepositoryFiles:
    async def own() -> RepositoryFiles:
        root, dot_github = await asyncio.gather(_listing(repo, ""), _listing(repo, ".github"))
        if not root:
            raise EmptyRepository
        listing = root | dot_github
        if "docs" in root and listing.keys().isdisjoint(TEMPLATE_NAMES):
            listing |= await _listing(repo, root["docs"])
        config, template, gitmodules, instructions = await asyncio.gather(
            _config(repo, listing),
            _read(repo, listing, *TEMPLATE_NAMES),
            _read(repo, listing, ".gitmodules"),
            asyncio.gather(*(_read(repo, listing, name) for name in INSTRUCTION_NAMES)),
        )
        return RepositoryFiles(
            config, join_instructions(instructions), as_text(template, LONGEST_TEMPLATE), as_text(gitmodules, 10**6)
        )

    owners, files = await asyncio.gather(_owners_config(repo), own())
    return replace(files, config=under_ceiling(layer(owners, files.config), repo.app.settings))
