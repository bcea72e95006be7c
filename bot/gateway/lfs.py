"""Git LFS. Upstream's links carry credentials, so the sandbox gets links to the gateway instead."""

import aiohttp
from aiohttp import web
from pydantic import BaseModel, Field
from yarl import URL

from bot.github.errors import Refused, Unavailable
from bot.runtime import Bot
from cowhand.config.grant import Repository
from cowhand.errors import ToolError
from cowhand.events import Json

LFS_JSON = "application/vnd.git-lfs+json"
AGENT = {"User-Agent": "git-lfs/3.0.0 (cowhand)"}  # GitHub's LFS turns other clients away
HEADERS = AGENT | {"Accept": LFS_JSON, "Content-Type": LFS_JSON}


class LfsObject(BaseModel):
    oid: str = Field(pattern="^[0-9a-f]{64}$")
    size: int = Field(ge=0)


class Batch(BaseModel):
    operation: str = Field(pattern="^(download|upload)$")
    objects: list[LfsObject] = Field(max_length=1000)


async def _ask_upstream(bot: Bot, repository: Repository, batch: Batch) -> list[Json]:
    if repository.id is None:
        raise ToolError("LFS is not available on a plain git remote.")
    request = batch.model_dump() | {"transfers": ["basic"]}
    ways_in = bot.git.ways_in(repository, "push" if batch.operation == "upload" else "read")
    async for url, authorization, is_new in ways_in:
        headers = HEADERS | {"Authorization": authorization}
        async with bot.github.http.post(f"{url}/info/lfs/objects/batch", json=request, headers=headers) as answer:
            if answer.status == 200:
                return list((await answer.json(content_type=None))["objects"])
        if answer.status not in ((401, 403, 404) if is_new else (401,)):
            break
    raise Unavailable("LFS did not answer.") if answer.status >= 500 else Refused(answer.status, "LFS")


async def answer_batch(bot: Bot, repository: Repository, batch: Batch, origin: str) -> web.Response:
    objects = []
    for each in await _ask_upstream(bot, repository, batch):
        answer: Json = {key: each[key] for key in ("oid", "size", "error") if key in each}
        if batch.operation in (each.get("actions") or {}):
            href = f"{origin}/git/{repository.name}.git/info/lfs/objects/{each['oid']}/{each['size']}"
            answer |= {"authenticated": True, "actions": {batch.operation: {"href": href}}}
        objects.append(answer)
    return web.json_response({"transfer": "basic", "objects": objects}, content_type=LFS_JSON)


async def transfer(bot: Bot, repository: Repository, request: web.Request, item: LfsObject) -> web.StreamResponse:
    operation, http = "upload" if request.method == "PUT" else "download", bot.github.http
    (found,) = await _ask_upstream(bot, repository, Batch(operation=operation, objects=[item]))
    actions = found.get("actions") or {}
    if operation not in actions:
        return web.Response(status=200 if operation == "upload" and "error" not in found else 404)
    headers, body = AGENT | (actions[operation].get("header") or {}), None
    if operation == "upload":
        headers["Content-Length"], body = str(item.size), request.content
    patient = aiohttp.ClientTimeout(sock_connect=10, sock_read=120)
    link = URL(actions[operation]["href"], encoded=True)  # its signature covers its exact spelling
    async with http.request(request.method, link, headers=headers, data=body, timeout=patient) as answer:
        if not answer.ok:
            return web.Response(status=502, text=f"LFS storage answered {answer.status}.")
        if operation == "download":
            await (response := web.StreamResponse(headers={"Content-Length": str(item.size)})).prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response
    if verify := actions.get("verify"):
        async with http.post(
            verify["href"], json=item.model_dump(), headers=HEADERS | (verify.get("header") or {})
        ) as answer:
            return web.Response(status=200 if answer.ok else 502)
    return web.Response()
