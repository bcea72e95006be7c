"""Private package indexes as a sandbox sees them: a read-only URL beside `origin`."""

import re

from aiohttp import web

from worker.session import LeasedSession

NAMED = re.compile(r"//(?:127\.0\.0\.1|localhost):18069/index/([\w-]+)", re.ASCII)
ROUTE = re.compile(r"/index/(?P<name>[\w-]+)/?(?P<rest>(?<=/)[!-~]*|)", re.ASCII)


def _named(session: LeasedSession) -> list[str]:
    """Only these are served, so that a snapshot's key covers every index that it may hold packages of."""
    config = session.state.config
    texts = [*session.settings.sandbox_env.values(), *config.env.values(), *(config.setup or []), *config.extra_setup]
    return sorted({name.lower() for text in texts for name in NAMED.findall(text)})


async def usable_indexes(session: LeasedSession) -> dict[str, str]:
    """Each named index whose scope has the repository now, with its URL."""
    names = _named(session)
    return await session.runtime.gateway.ask(session.lease, "/indexes", names) if names else {}


def index_notes(session: LeasedSession, usable: dict[str, str]) -> list[str]:
    """pip and npm do not print why they were refused."""
    return [
        f"The package index {name} is not registered for this repository, so nothing can be installed from it. "
        "Say so: the operator adds it with `cowhand vault add index`, and names a public repository in full."
        for name in _named(session)
        if name not in usable
    ]


async def forward_to_index(session: LeasedSession, request: web.BaseRequest) -> web.StreamResponse:
    if request.method not in ("GET", "HEAD"):
        return web.Response(status=405, headers={"Allow": "GET, HEAD"}, text="A package index is read-only here.")
    route = ROUTE.fullmatch(request.raw_path)
    if route is None or (name := route["name"].lower()) not in _named(session):
        return web.Response(status=403, text="That index is not named under `env` in .github/cowhand.yml.")
    return await session.runtime.gateway.relay(session.lease, request, f"/index/{name}/{route['rest']}")
