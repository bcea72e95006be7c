"""The pull request template, found as GitHub finds it for a person."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from bot.forge.protocol import FileTooLarge, Remote
from bot.prompts import prompt
from bot.reading.guides import as_text

DIRECTORIES = (".github/", "", "docs/")  # the first that has one wins
NAMES = [f"{directory}pull_request_template{ending}" for directory in DIRECTORIES for ending in (".md", ".txt", "")]
LONGEST_TEMPLATE = 8_000
MOST_TEMPLATES = 10


async def own_template(remote: Remote, listing: Mapping[str, str]) -> str | None:
    """`listing` has the paths in the root and in `.github`, by their lower-case form. An empty template is one too."""
    if "docs" in listing and listing.keys().isdisjoint(NAMES):
        listing = {path.lower(): path for path in await remote.list_files(listing["docs"])}
    if not (path := next((listing[name] for name in NAMES if name in listing), None)):
        return None
    try:
        data = await remote.read_file(path)
    except FileTooLarge:
        return ""
    if data is not None:
        return as_text(data, LONGEST_TEMPLATE)
    return await _choice_in(remote, path)


async def _choice_in(remote: Remote, directory: str) -> str:
    paths = [path for path in await remote.list_files(directory) if path.lower().endswith((".md", ".txt"))]
    templates: dict[str, str] = {}
    room = LONGEST_TEMPLATE
    for path in paths[:MOST_TEMPLATES]:
        if room > 0:
            with suppress(FileTooLarge):
                templates[path] = as_text(await remote.read_file(path) or b"", room)
                room -= len(templates[path])
    return prompt("templates", templates=templates)


async def owners_template(remote: Remote) -> str | None:
    """GitHub uses it only if the owner's `.github` repository is not private."""
    if not (shared := await remote.owners_defaults()):
        return None
    found, root, github = await asyncio.gather(shared.describe(), shared.list_files(""), shared.list_files(".github"))
    listing = {path.lower(): path for path in (*root, *github)}
    return None if found.private else await own_template(shared, listing)
