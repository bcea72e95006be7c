"""MCP at the gateway: which servers and tools a session may use, and which calls wait for a writer."""

import asyncio
from typing import TYPE_CHECKING

from aiohttp import web

from bot.gateway.door import guarded
from bot.mcp.approval import hold_unless_approved, use_approval
from bot.runtime import Bot
from bot.vault.entries import SCOPE_HINT, HttpServer, StdioServer
from bot.vault.store import Vault
from cowhand import events as e
from cowhand.errors import ToolError
from cowhand.mcp.messages import Allowed, Call, Clearance, Listing, chosen_servers, load_sdk, matches
from cowhand.store.log import Session

if TYPE_CHECKING:
    from bot.mcp.remote import Remote

LISTING_SECONDS = 10  # the session's first inference waits for this


async def _find(bot: Bot, session: Session, name: str) -> tuple[HttpServer | StdioServer, Allowed]:
    repository, chosen = session.state.repository, chosen_servers(session.state.config)
    if name not in chosen or not repository.writable:
        raise ToolError(f"This session was not granted the MCP server {name}.")
    server = await Vault(bot.settings, bot.database).entry_for(repository, name)
    if not isinstance(server, HttpServer | StdioServer):
        raise ToolError(f"There is no MCP server called {name} for {repository.name}. {SCOPE_HINT}")
    return server, Allowed(by_operator=server.tools, by_repository=chosen[name])


async def _remote(bot: Bot, name: str, server: HttpServer, allowed: Allowed) -> "Remote":
    await load_sdk()
    from bot.mcp.remote import Remote

    return Remote(bot.settings, Vault(bot.settings, bot.database), name, server, allowed)


async def _list_one(bot: Bot, session: Session, name: str) -> Listing:
    listing = Listing()
    try:
        server, allowed = await _find(bot, session, name)
        listing.about = server.about
        if isinstance(server, HttpServer):
            listing.tools = await (await _remote(bot, name, server, allowed)).tools(LISTING_SECONDS)
    except ToolError as error:
        listing.problem = str(error)
    return listing


async def _list(bot: Bot, session: Session, _: web.Request) -> web.Response:
    names = chosen_servers(session.state.config)
    listings = await asyncio.gather(*(_list_one(bot, session, name) for name in names))
    return web.json_response({name: each.model_dump() for name, each in zip(names, listings, strict=True)})


async def _call(bot: Bot, session: Session, request: web.Request) -> web.Response:
    """Answers with the result, or for a stdio server with leave to make the call."""
    call = Call.model_validate_json(await request.read())
    server, allowed = await _find(bot, session, call.server)
    if call.tool is not None and not allowed.has(call.tool):
        raise ToolError(f"This session may not use the tool {call.tool} of {call.server}.")
    needs_approval = call.tool is not None and matches(call.tool, server.approve)
    if needs_approval:
        await hold_unless_approved(bot.log, session, call)

    async def before_sending() -> None:
        if call.tool is not None and server.outsiders and not session.state.read_outsider:
            read = e.OutsiderRead(source=f"the MCP server {call.server}")
            await bot.log.emit_event(session.id, read, epoch=session.epoch)
        if needs_approval:
            await use_approval(bot.log, session, call)

    if isinstance(server, StdioServer):
        await before_sending()
        return web.json_response(Clearance(program=server.program, allowed=allowed).model_dump())
    return web.json_response(await (await _remote(bot, call.server, server, allowed)).call(call, before_sending))


def mcp_routes(bot: Bot) -> list[web.RouteDef]:
    return [guarded(bot, "POST", "/mcp/list", _list), guarded(bot, "POST", "/mcp/call", _call)]
