"""Git LFS: the batch API, and the signed links that it hands out."""

import hashlib
import json
import re
from pathlib import Path

from aiohttp import web

from .api import Call, Fields, Reply, Routes
from .attachments import require_signature, sign
from .errors import Refusal
from .hub import Hub
from .model import Json, Repository
from .transport import REPOSITORY, open_repository

routes = Routes("git")


def _location(repo: Repository, oid: str) -> Path:
    return repo.path / "lfs" / "objects" / oid[:2] / oid[2:4] / oid


def _offer(call: Call, operation: str, wanted: Fields) -> Json:
    oid = wanted.require("oid", str)
    offer = {"oid": oid, "size": wanted.require("size", int)}
    if not re.fullmatch(r"[0-9a-f]{64}", oid):
        return offer | {"error": {"code": 422, "message": "Invalid object id"}}
    stored = _location(call.repo, oid).exists()
    if operation == "download" and not stored:
        return offer | {"error": {"code": 404, "message": "Object does not exist on the server"}}
    if operation == "upload" and stored:
        return offer
    action = {"href": sign(call.hub, f"/lfs-{operation}/{call.repo.id}/{oid}", 3600), "expires_in": 3600}
    return offer | {"authenticated": True, "actions": {operation: action}}


@routes(f"POST {REPOSITORY}/info/lfs/objects/batch")
async def batch(call: Call) -> Reply:
    try:
        fields = Fields(json.loads(await call.request.read()))
    except ValueError:
        raise Refusal(400, "Problems parsing JSON") from None
    operation = fields.choice("operation", ["download", "upload"])
    open_repository(call, writes=operation == "upload")
    if len(objects := fields.require("objects", list)) > 100:
        raise Refusal(413, "More than 100 objects specified.")
    body = {"transfer": "basic", "objects": [_offer(call, operation, Fields(each)) for each in objects]}
    return Reply(json.dumps(body).encode(), headers={"Content-Type": "application/vnd.git-lfs+json"})


def _signed_location(hub: Hub, request: web.Request) -> Path:
    require_signature(hub, request)
    return _location(hub.repositories[int(request.match_info["repo"])], request.match_info["oid"])


async def download(hub: Hub, request: web.Request) -> web.Response:
    return web.Response(body=_signed_location(hub, request).read_bytes())


async def upload(hub: Hub, request: web.Request) -> web.Response:
    location, content = _signed_location(hub, request), await request.read()
    if hashlib.sha256(content).hexdigest() != location.name:
        raise web.HTTPBadRequest(text="The content does not match its object id.")
    location.parent.mkdir(parents=True, exist_ok=True)
    location.write_bytes(content)
    return web.Response()


PAGES = [("GET", "/lfs-download/{repo}/{oid}", download), ("PUT", "/lfs-upload/{repo}/{oid}", upload)]
