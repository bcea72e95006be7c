"""Registering the App from a manifest, and installing it, as the maintainer would in a browser."""

import json
import secrets
from html import escape

from aiohttp import web
from yarl import URL

from . import auth
from .administration import Administration
from .api import Call, Fields, Reply, Routes
from .credential import LEVELS
from .errors import Refusal, found
from .hub import Hub
from .model import Json, Repository
from .pages import form, is_loopback, page, problem, redirect
from .shapes import accounts

routes = Routes()
EVENT_PERMISSIONS = {
    **dict.fromkeys(["issues", "issue_comment"], "issues"),
    **{f"pull_request{end}": "pull_requests" for end in ("", "_review", "_review_comment", "_review_thread")},
    **dict.fromkeys(["check_run", "check_suite"], "checks"),
    **dict.fromkeys(["push", "create", "delete"], "contents"),
    **dict.fromkeys(["workflow_run", "workflow_job"], "actions"),
    **dict.fromkeys(["repository", "label"], "metadata"),
    "status": "statuses",
}


def _objection(manifest: Fields) -> str | None:
    manifest.require("url", str)
    permissions = {"metadata": "read", **(manifest.get("default_permissions", dict) or {})}
    events, hook = manifest.get("default_events", list) or [], manifest.get("hook_attributes", dict)
    if unsupported := [event for event in events if EVENT_PERMISSIONS.get(event) not in permissions]:
        return f"Default events are unsupported, or not supported by permissions: {', '.join(unsupported)}"
    if any(level not in LEVELS[1:] for level in permissions.values()):
        return "Default permissions must be read, write or admin"
    if len(manifest.get("callback_urls", list) or []) > 10:
        return "There can be at most 10 callback URLs"
    if not hook:
        return "Hook url cannot be blank" if events else None
    url = Fields(hook).require("url", str)
    # GitHub refuses every loopback hook. A test can offer no other, so an active one may name 127.0.0.1.
    if is_loopback(url) and (URL(url).host != "127.0.0.1" or hook.get("active") is False):
        return "Hook url is not supported because it isn't reachable over the public Internet"
    return None


async def review_manifest(hub: Hub, request: web.Request) -> web.Response:
    try:
        manifest = json.loads(str((await request.post()).get("manifest", "")))
        objection = _objection(Fields(manifest))
    except (ValueError, TypeError, Refusal) as error:
        objection = str(error)
    if objection:
        return problem("Invalid GitHub App configuration", objection)
    owner = hub.account(request.match_info.get("organization", "maintainer"))
    draft = {"manifest": manifest, "owner": owner.login, "state": request.query.get("state")}
    name = f'<label>GitHub App name <input name="name" value="{escape(str(manifest.get("name", "")))}"></label>'
    hidden = f'<input type="hidden" name="draft" value="{escape(json.dumps(draft))}">'
    button = f"<button>Create GitHub App for {escape(owner.login)}</button>"
    return form("Create GitHub App", "/settings/apps", name + hidden + button)


async def create_app(hub: Hub, request: web.Request) -> web.Response:
    posted = await request.post()
    draft, name = json.loads(str(posted["draft"])), str(posted["name"]).strip()
    if not 0 < len(name) <= 34:
        return problem("Create GitHub App", "Name must have from 1 to 34 characters")
    if hub.app:
        return problem("Create GitHub App", "Name is already taken")
    manifest: Json = draft["manifest"] | {"name": name}
    app = hub.app = hub.new_app(manifest, hub.account(draft["owner"]))
    app.callback_urls = manifest.get("callback_urls") or []
    hook = manifest.get("hook_attributes")
    if not hook or hook.get("active") is False:
        hub.webhook_url = app.webhook_secret = None
    elif is_loopback(hook["url"]):  # nothing is sent off this machine
        hub.webhook_url = hook["url"]
    code = hub.new_code(secrets.token_hex(20), {"manifest": True}, 3600)
    return redirect(manifest.get("redirect_url") or accounts.app(app)["html_url"], code=code, state=draft["state"])


@routes("POST /app-manifests/{code}/conversions")
async def convert(call: Call) -> Reply:
    found(call.hub.redeem(call["code"]).get("manifest"))
    app = found(call.hub.app)
    keys = {
        "pem": auth.private_key_pem(),
        "client_secret": app.client_secret,
        "webhook_secret": app.webhook_secret,
    }
    return Reply(accounts.app(app) | keys, 201)


def _installable(hub: Hub, request: web.Request) -> list[Repository]:
    if not hub.app or hub.app.slug != request.match_info["slug"]:
        raise web.HTTPNotFound
    public = hub.app.manifest.get("public")
    return [repo for repo in hub.repositories.values() if public or repo.owner is hub.app.owner]


async def choose_repositories(hub: Hub, request: web.Request) -> web.Response:
    boxes = "".join(
        f'<p><label><input type="checkbox" name="repository" value="{repo.id}" checked> '
        f"{escape(repo.full_name)}</label></p>"
        for repo in _installable(hub, request)
    )
    return form(f"Install {request.match_info['slug']}", request.raw_path, f"{boxes}<button>Install</button>")


async def install(hub: Administration, request: web.Request) -> web.Response:
    ids = (await request.post()).getall("repository", [])
    chosen = [repo for repo in _installable(hub, request) if str(repo.id) in ids]
    if len({repo.owner for repo in chosen}) != 1:
        return problem("Install", "Choose repositories of one account. A private App installs only on its owner.")
    installation = hub.add_to_installation(*chosen)
    if setup_url := installation.app.manifest.get("setup_url"):
        state = request.query.get("state")
        return redirect(setup_url, installation_id=installation.id, setup_action="install", state=state)
    return page("Installed", f"<p>Installed on {escape(installation.account.login)}.</p>")


PAGES = [
    ("POST", "/settings/apps/new", review_manifest),
    ("POST", "/organizations/{organization}/settings/apps/new", review_manifest),
    ("POST", "/settings/apps", create_app),
    ("GET", "/apps/{slug}", choose_repositories),
    ("POST", "/apps/{slug}", install),
    ("GET", "/apps/{slug}/installations/new", choose_repositories),
    ("POST", "/apps/{slug}/installations/new", install),
]
