"""Registers an App through GitHub's manifest flow."""

import secrets
import time
from urllib.parse import quote

import aiohttp

from bot.forge.errors import Unavailable
from bot.forge.github.app import app_client
from bot.forge.github.client import API_VERSION
from bot.forge.github.clock import ServerClock
from bot.forge.github.manifest import read_manifest
from cowhand.config.keys import store_app
from cowhand.config.settings import Settings
from cowhand.events import Json

# GitHub wants an address even for a hook that is switched off, and refuses a local one.
UNUSED_HOOK = "https://example.com/cowhand-polls-instead"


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
        "callback_urls": [f"{base_url}/auth/callback"],
    }


async def collect_keys(settings: Settings, http: aiohttp.ClientSession, code: str) -> Json:
    """Stores the new App's keys in the home directory, and returns its name and address."""
    url = f"{settings.api_url}/app-manifests/{quote(code, safe='')}/conversions"
    headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": API_VERSION}
    try:
        async with http.post(url, headers=headers, raise_for_status=True) as answer:
            app = await answer.json()
    except aiohttp.ClientResponseError as error:
        raise Unavailable(f"GitHub answered {error.status} when asked for the App's keys.") from error
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Unavailable("GitHub did not answer when asked for the App's keys.") from error
    kept = {
        "app_id": app["id"],
        "client_id": app["client_id"],
        "client_secret": app["client_secret"],
        "webhook_secret": app["webhook_secret"] or secrets.token_hex(32),
        "github_url": settings.github_url,
        "github_api_url": settings.github_api_url,
    }
    store_app(settings.home, app["pem"].encode(), kept)
    return {"slug": app["slug"], "html_url": app["html_url"]}


async def is_installed(settings: Settings, http: aiohttp.ClientSession) -> bool:
    return bool(await app_client(settings, http, ServerClock(time.time)).getitem("/app/installations"))
