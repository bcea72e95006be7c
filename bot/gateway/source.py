"""What a worker needs to know of a repository before it has a sandbox to clone it in."""

import base64
import re

from aiohttp import web

from bot.gateway.door import guarded
from bot.gateway.git import Git
from bot.runtime import Bot
from cowhand.errors import ToolError
from cowhand.store.log import Session

LARGEST_FILE = 2**20


def source_routes(bot: Bot) -> list[web.RouteDef]:
    return [
        guarded(bot, "POST", "/source/heads", _heads),
        guarded(bot, "POST", "/source/tree", _tree),
        guarded(bot, "POST", "/source/blobs", _blobs),
    ]


async def _holding(bot: Bot, session: Session, *objects: str) -> Git:
    if not all(re.fullmatch(r"[0-9a-f]{40}", each) for each in objects):
        raise ToolError("Expected git object ids.")
    git = bot.git.git(session.state.repository)
    if not await git.succeeds("rev-list", "--quiet", "--no-walk", "--objects", "--filter=tree:0", *objects):
        await bot.git.refresh(session.state.repository)
    return git


async def _heads(bot: Bot, session: Session, request: web.Request) -> web.Response:
    repository, grant = session.state.repository, session.state.grant
    heads = await (await bot.git.refresh(repository)).heads(repository.default_branch, grant.base, grant.branch)
    if repository.default_branch not in heads:
        raise ToolError(f"The default branch {repository.default_branch} is gone. A new request finds the new one.")
    return web.json_response(heads)


async def _tree(bot: Bot, session: Session, request: web.Request) -> web.Response:
    commit = str(await request.json())
    listing = await (await _holding(bot, session, commit)).text("ls-tree", "-r", "-z", commit)
    entries = (entry.partition("\t") for entry in listing.split("\0"))
    return web.json_response({path: kind[12:] for kind, _, path in entries if kind[7:11] == "blob"})


async def _blobs(bot: Bot, session: Session, request: web.Request) -> web.Response:
    wanted: dict[str, str] = await request.json()
    git = await _holding(bot, session, *wanted.values())
    contents = {path: await git.output("cat-file", "blob", blob, limit=LARGEST_FILE) for path, blob in wanted.items()}
    return web.json_response({path: base64.b64encode(data).decode() for path, data in contents.items()})
