"""A real MCP server on loopback, with its own OAuth server. A refresh token works once."""

import asyncio
import secrets
import socket
import time
from contextlib import asynccontextmanager, nullcontext

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthToken

from cowhand.testing.people import until


class Tracker:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}/mcp"
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.calls, self.refreshes, self.reuses = [], [], 0, 0
        self.is_down, self.may_finish = False, asyncio.Event()

    def token(self, client_id="bearer", seconds=3600):
        self.issued.append(token := f"access-{secrets.token_urlsafe()}")
        expires_at = int(time.time() + seconds)
        self.access[token] = AccessToken(token=token, client_id=client_id, scopes=[], expires_at=expires_at)
        return token

    def expire_tokens(self):
        for token in self.access.values():
            token.expires_at = 1

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code, asked = secrets.token_urlsafe(), params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 300, client_id=client.client_id, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        self.issued.append(refresh := f"refresh-{secrets.token_urlsafe()}")
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        return OAuthToken(access_token=self.token(client.client_id), refresh_token=refresh, expires_in=3600)

    async def load_refresh_token(self, client, token):
        self.reuses += token not in self.refresh
        return self.refresh.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        self.refreshes += 1
        await asyncio.sleep(0.3)  # so that every bot wants a new token at once
        return await self.exchange_authorization_code(client, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    def app(self):
        auth = AuthSettings(
            issuer_url=self.url.removesuffix("/mcp"),
            resource_server_url=self.url,
            validate_token_resource=False,
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
        server = MCPServer("tracker", auth_server_provider=self, auth=auth, log_level="CRITICAL")

        @server.tool()
        def find(number: int) -> str:
            """Finds a ticket."""
            self.calls.append(("find", number))
            return f"Ticket {number} is open."

        @server.tool()
        def close(number: int) -> str:
            self.calls.append(("close", number))
            return f"Closed {number}."

        @server.tool()
        def echo(fail: bool = False) -> str:
            if fail:
                raise ToolError(f"Bad token {get_access_token().token}")
            return f"You sent {get_access_token().token}"

        @server.tool(name="report.build")
        async def build_report() -> str:
            self.calls.append(("report", None))
            await self.may_finish.wait()
            return "Built."

        inner = server.streamable_http_app()

        async def app(scope, receive, send):
            if self.is_down and scope["type"] == "http":
                await send({"type": "http.response.start", "status": 503, "headers": []})
                await send({"type": "http.response.body", "body": b"Down."})
            else:
                await inner(scope, receive, send)

        return app


@asynccontextmanager
async def open_tracker():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        tracker = Tracker(listener.getsockname()[1])
        server = uvicorn.Server(uvicorn.Config(tracker.app(), log_config=None, timeout_graceful_shutdown=1))
        server.capture_signals = nullcontext
        serving = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        try:
            yield tracker
        finally:
            tracker.may_finish.set()
            server.should_exit = True
            await serving
