"""A connected sandbox, with its two ways out: `origin` and the egress proxy."""

import asyncio
import re
import socket
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from aiohttp import web

from cowhand import events as e
from cowhand.config.grant import Repository
from cowhand.service import tls_context
from worker.remote.provider import RemoteProvider
from worker.sandbox.egress.policy import ASK_A_WRITER
from worker.sandbox.egress.proxy import EgressProxy, Policy
from worker.sandbox.link import CommandResult, Link
from worker.sandbox.provider import WORKSPACE, Provider
from worker.session import LeasedSession
from worker.workspace.indexes import forward_to_index

ORIGIN_PORT, PROXY_PORT = 18069, 18070
ORIGIN, PROXY = f"http://127.0.0.1:{ORIGIN_PORT}", f"http://127.0.0.1:{PROXY_PORT}"
GIT_ROUTE = re.compile(
    r"/git/(?P<name>[\w.-]+/[\w.-]+?)(?:\.git)?"
    r"(?P<rest>/info/refs\?service=git-(?:upload|receive)-pack|/git-(?:upload|receive)-pack"
    r"|/info/lfs/objects/(?:batch|[0-9a-f]{64}/\d+))",
    re.ASCII,
)
MOST_BLOCKED_HOSTS = 10


def directory_of(repository: Repository) -> str:
    return f"{WORKSPACE}/{repository.name.partition('/')[2]}"


def remote_of(repository: Repository) -> str:
    return f"{ORIGIN}/git/{repository.name}.git"


def how_to_allow(repository: Repository, host: str = "{host}") -> str:
    if repository.id is None:
        return f"To open it, list {host} under `network` in .github/cowhand.yml"
    return ASK_A_WRITER.format(host=host)


@cache
def _script(name: str) -> str:
    return (files("worker.workspace") / "scripts" / f"{name}.sh").read_text()


class Sandbox:
    link: Link

    def __init__(self, session: LeasedSession, provider: Provider, handle: str, env: Mapping[str, str]) -> None:
        self.session, self.provider, self.handle, self.env = session, provider, handle, dict(env)
        self.directory = directory_of(session.state.repository)
        self._in_setup = False

    async def connect(self, in_setup: bool = False) -> None:
        """Connecting anew cuts every tunnel, so that none that setup opened outlives it."""
        self._in_setup = in_setup
        origin = web.Server(self._forward, access_log=None, auto_decompress=False, handler_cancellation=True)

        async def serve_origin(connection: socket.socket) -> None:
            await asyncio.get_running_loop().connect_accepted_socket(origin, connection)

        proxy = EgressProxy(self._policy, self._blocked, tls=tls_context(self.session.settings.ca_file))

        async def serve_proxy(connection: socket.socket) -> None:
            if isinstance(self.provider, RemoteProvider):  # its traffic leaves from its own network
                await self.provider.egress(connection, self._policy(), self._blocked)
            else:
                await proxy.serve(connection)

        services = {ORIGIN_PORT: serve_origin, PROXY_PORT: serve_proxy}
        epoch = self.session.state.epoch_base + self.session.lease.epoch
        self.link = await Link.open(await self.provider.connect(self.handle), epoch, services)

    async def run(self, command: str, *, call_id: str | None = None, timeout: float = 600) -> CommandResult:
        return await self.link.run(command, call_id=call_id, cwd=self.directory, env=self.env, timeout=timeout)

    async def script(self, name: str, repository: Repository, **arguments: str) -> CommandResult:
        """Arguments go in as variables, so that a branch's name can never become a command."""
        grant = self.session.state.grant
        env = self.env | {
            "DIRECTORY": directory_of(repository),
            "REMOTE": remote_of(repository),
            "BRANCH": grant.branch,
            "BASE": grant.base_of(repository),
            "DEFAULT_BRANCH": repository.default_branch,
        }
        return await self.link.run(_script(name), env=env | arguments, timeout=1800)

    async def _forward(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.raw_path.startswith("/index/"):
            return await forward_to_index(self.session, request)
        route = GIT_ROUTE.fullmatch(request.raw_path)
        repository = self.session.state.grant.find(route["name"]) if route else None
        if route is None or repository is None:
            return web.Response(status=403, text="This session was not granted that repository.")
        path = f"/git/{repository.name}.git{route['rest']}"
        return await self.session.runtime.gateway.relay(self.session.lease, request, path)

    def _policy(self) -> Policy:
        state = self.session.state
        hosts = [*state.config.network, *state.allowed_hosts]
        private, advice = self.session.settings.private_hosts, how_to_allow(state.repository)
        return Policy(hosts, any_public=self._in_setup, private=private, advice=advice)

    async def _blocked(self, host: str) -> None:
        known = self.session.state.blocked_hosts
        if host not in known and len(known) < MOST_BLOCKED_HOSTS:
            await self.session.emit(e.HostBlocked(host=host))
