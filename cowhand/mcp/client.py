"""Talks to an MCP server over any transport. Importing this imports the SDK: see `load_sdk`."""

import json
import logging

import httpx2
from mcp import Client, MCPError, types
from mcp.client import Transport
from mcp.client.oauth import AuthorizationRequiredError, OAuthError

from cowhand.errors import ToolError
from cowhand.events import Json
from cowhand.mcp.messages import CALL_SECONDS, Allowed, Call

MOST_PAGES = 50

# These loggers quote what servers send, which may be a secret.
for name in ("mcp", "client", "httpx2"):
    logging.getLogger(name).addHandler(logging.NullHandler())
    logging.getLogger(name).propagate = False


def new_client(transport: Transport) -> Client:
    return Client(transport, read_timeout_seconds=CALL_SECONDS, validate_tool_results=False, cache=None)


async def list_tools(client: Client, allowed: Allowed) -> list[Json]:
    tools: dict[str, Json] = {}
    cursor = None
    for _ in range(MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            tools[tool.name] = {"description": tool.description or "", "input_schema": tool.input_schema}
        if not (cursor := page.next_cursor):
            break
    return [{"name": name} | tool for name, tool in tools.items() if allowed.has(name)]


async def answer(client: Client, call: Call, allowed: Allowed) -> str:
    if call.tool is None:
        return "\n".join(json.dumps(tool, ensure_ascii=False) for tool in await list_tools(client, allowed))
    result = await client.call_tool(call.tool, call.input)
    text = "\n".join(map(_as_text, result.content))
    if not text and result.structured_content is not None:
        text = json.dumps(result.structured_content, ensure_ascii=False)
    if result.is_error:
        raise ToolError(text or "The tool failed, and did not say why.")
    return text


def _as_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"{block.name}: {block.uri}"
    return f"[{block.type} content, which cannot be shown]"


def first_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def explain(server: str, error: BaseException, was_sent: bool) -> str:
    """The text may quote the server."""
    match error := first_cause(error):
        case ToolError():
            return str(error)
        case AuthorizationRequiredError():
            return (
                f"The MCP server {server} refused Cowhand's credential. The operator has to renew it, with "
                f"`cowhand vault sign-in {server}` or `cowhand vault add`."
            )
        case OAuthError():
            return f"Cowhand could not get a token for the MCP server {server}: {error}"
        case MCPError(code=types.INVALID_PARAMS | types.METHOD_NOT_FOUND) if was_sent:
            return f"The MCP server {server} refused the call: {error}"
        case MCPError():
            cause = str(error).rstrip(".")
        case TimeoutError() | httpx2.TimeoutException():
            cause = "it took too long"
        case _:
            cause = type(error).__name__
    if was_sent:
        return f"Outcome unknown: the MCP server {server} failed during the call ({cause}). Check before you repeat it."
    return f"The MCP server {server} is not answering ({cause}), so nothing was run. Try later, or do without it."
