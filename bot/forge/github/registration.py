"""Registers an App through GitHub's manifest flow."""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import aiohttp
from yarl import URL

from bot.forge.errors import Refused, Unavailable
from bot.forge.github.client import API_VERSION
from bot.forge.github.forge import GitHub
from bot.forge.github.manifest import read_manifest
from cowhand.config.keys import store_app
from cowhand.config.settings import Settings
from cowhand.events import Json

# GitHub wants an address even for a hook that is switched off, and refuses a local one.
UNUSED_HOOK = "https://example.com/cowhand-polls-instead"
LOOPBACK = ("127.0.0.1", "localhost")


@dataclass(frozen=True)
class Registered:
    slug: str
    owner: str
    url: str
    is_installed: bool
    is_requested: bool  # somebody has asked an owner to install it


def _spellings(base_url: str) -> list[str]:
    """People type either name of their own machine, and GitHub compares callbacks exactly."""
    url = URL(base_url)
    return [str(url.with_host(host)) for host in LOOPBACK] if url.host in LOOPBACK else [base_url]


def registration_url(settings: Settings, organisation: str, state: str) -> str:
    owner = f"/organizations/{quote(organisation)}" if organisation else ""
    return f"{settings.github_url}{owner}/settings/apps/new?state={state}"


def manifest_for(settings: Settings, name: str, base_url: str) -> Json:
    public_url = (settings.public_url or "").rstrip("/")
    return read_manifest() | {
        "name": name,
        "url": base_url,
        "hook_attributes": {"url": f"{public_url}/webhook" if public_url else UNUSED_HOOK, "active": bool(public_url)},
        "redirect_url": f"{base_url}/setup/registered",
        "setup_url": f"{base_url}/",
        "callback_urls": [f"{each}/auth/callback" for each in _spellings(base_url)],
    }


async def collect_keys(settings: Settings, http: aiohttp.ClientSession, code: str) -> None:
    """Stores the new App's keys in the home directory."""
    url = f"{settings.api_url}/app-manifests/{quote(code, safe='')}/conversions"
    headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": API_VERSION}
    try:
        async with http.post(url, headers=headers, raise_for_status=True) as answer:
            app = await answer.json()
    except aiohttp.ClientResponseError as error:
        gone = "It gives them out once, within the hour. Delete that App on GitHub, and register another."
        remedy = gone if error.status == 404 else "Reload to try again, within the hour."
        raise Unavailable(f"GitHub answered {error.status} when asked for the App's keys. {remedy}") from error
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Unavailable("GitHub did not answer when asked for the App's keys. Reload, within the hour.") from error
    kept = {
        "app_id": app["id"],
        "client_id": app["client_id"],
        "client_secret": app["client_secret"],
        "webhook_secret": app["webhook_secret"] or secrets.token_hex(32),
        "github_url": settings.github_url,
        "github_api_url": settings.github_api_url,
    }
    store_app(settings.home, app["pem"].encode(), kept)


async def describe_app(github: GitHub) -> Registered:
    api = github.app.api
    app = await github.app.once("app", lambda: api.getitem("/app"))
    is_installed = bool(await api.getitem("/app/installations"))
    is_requested = False
    with suppress(Refused):  # an older GitHub Enterprise Server lacks this
        is_requested = not is_installed and bool(await api.getitem("/app/installation-requests"))
    owner = app["owner"].get("login") or app["owner"]["slug"]  # an enterprise has no login
    return Registered(app["slug"], owner, app["html_url"], is_installed, is_requested)
