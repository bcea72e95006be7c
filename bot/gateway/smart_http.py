"""`origin`: git's smart HTTP protocol, served from the cache."""

import asyncio
import re

from aiohttp import web

from bot.gateway import lfs
from bot.gateway.door import authenticate, guarded
from bot.gateway.git import CHUNK, Git, GitError, feed
from bot.gateway.packets import FLUSH, BadPush, packet, read_updates, report
from bot.gateway.push import Push
from bot.gateway.rules import against_ref, needs_approval
from bot.granting import would_leak
from bot.runtime import Bot
from cowhand import events as e
from cowhand.config.grant import Repository
from cowhand.errors import ToolError
from cowhand.store.log import Session

REPOSITORY = "/git/{owner}/{name}.git"


def git_routes(bot: Bot) -> list[web.RouteDef]:
    return [
        guarded(bot, "GET", f"{REPOSITORY}/info/refs", _advertise),
        guarded(bot, "POST", f"{REPOSITORY}/git-upload-pack", _upload_pack),
        guarded(bot, "POST", f"{REPOSITORY}/git-receive-pack", _receive_pack),
        guarded(bot, "POST", f"{REPOSITORY}/info/lfs/objects/batch", _lfs_batch),
        *(guarded(bot, verb, REPOSITORY + "/info/lfs/objects/{oid}/{size}", _lfs_object) for verb in ("GET", "PUT")),
    ]


async def _granted(bot: Bot, session: Session, request: web.Request, to_write: bool = False) -> Repository:
    state = session.state
    repository = state.grant.find(f"{request.match_info['owner']}/{request.match_info['name']}")
    if repository is None or (to_write and state.why_no_push(repository)):
        raise web.HTTPForbidden(text="This session was not granted that.")
    if repository != state.repository and await would_leak(bot.github, state.repository, repository):
        raise web.HTTPForbidden(text="That repository is private, and this session's is public.")
    return repository


def _seen(session: Session, repository: Repository) -> str | None:
    return session.state.grant.commit if repository == session.state.repository else None


def _visible(session: Session, repository: Repository) -> list[str]:
    """A fork's commits are an outsider's text, so a session is shown only the one that it was called to."""
    seen = _seen(session, repository)
    return ["-c", "transfer.hideRefs=refs/seen", *(["-c", f"transfer.hideRefs=!refs/seen/{seen}"] * bool(seen))]


async def _may_have(git: Git, wants: bytes, seen: str | None) -> bool:
    """git serves any object by its id, whichever refs are hidden."""
    beyond = ("rev-list", "--objects", "--stdin", "--not", "--branches", "--tags", *filter(None, [seen]))
    try:
        return not await git.output(*beyond, stdin=wants + b"\n", limit=100)
    except GitError:  # the cache lacks one
        return False


def _is_version_2(request: web.Request) -> bool:
    return "version=2" in request.headers.get("Git-Protocol", "")


def _speaking(git: Git, request: web.Request) -> Git:
    return git.with_env({"GIT_PROTOCOL": "version=2"}) if _is_version_2(request) else git


async def _advertise(bot: Bot, session: Session, request: web.Request) -> web.Response:
    repository, service = await _granted(bot, session, request), request.query.get("service", "").removeprefix("git-")
    if service not in ("upload-pack", "receive-pack"):
        raise ToolError("Only git's smart protocol is served.")
    git, lists_refs = bot.git.git(repository), service == "receive-pack" or not _is_version_2(request)
    if lists_refs or not git.directory.exists():
        await bot.git.refresh(repository, _seen(session, repository))
    command = [*_visible(session, repository), service, "--stateless-rpc", "--advertise-refs", str(git.directory)]
    refs = await _speaking(git, request).output(*command)
    preamble = packet(f"# service=git-{service}\n".encode()) + FLUSH if lists_refs else b""
    return web.Response(body=preamble + refs, content_type=f"application/x-git-{service}-advertisement")


async def _upload_pack(bot: Bot, session: Session, request: web.Request) -> web.StreamResponse:
    repository, body = await _granted(bot, session, request), await request.read()
    git, seen = bot.git.git(repository), _seen(session, repository)
    wants = b"\n".join(re.findall(rb"want ([0-9a-fA-F]{40})", body))
    # Another bot may have listed the refs, from a cache that is ahead of this one's.
    if not wants or not await _may_have(git, wants, seen):
        await bot.git.refresh(repository, seen)
        if wants and not await _may_have(git, wants, seen):
            raise web.HTTPForbidden(text="That commit is on no branch or tag.")
    response = web.StreamResponse(headers={"Content-Type": "application/x-git-upload-pack-result"})
    command = [*_visible(session, repository), "upload-pack", "--stateless-rpc", str(git.directory)]
    async with _speaking(git, request).start(*command) as process:
        assert process.stdout
        await feed(process, body)
        await response.prepare(request)
        while chunk := await process.stdout.read(CHUNK):
            await response.write(chunk)
    return response


async def _receive_pack(bot: Bot, session: Session, request: web.Request) -> web.Response:
    repository, remark = await _granted(bot, session, request), ""
    try:
        updates, side_band = await read_updates(request.content.readexactly)
    except (BadPush, asyncio.IncompleteReadError) as error:
        raise ToolError(str(error) if isinstance(error, BadPush) else "The push broke off.") from error
    refusals = {update.ref: against_ref(session.state, repository, update) for update in updates}
    if reason := next(filter(None, refusals.values()), None):
        await bot.log.emit_event(session.id, e.PushRefused(reason=reason), epoch=session.epoch)
        refusals = {ref: why or "another ref of this push was refused" for ref, why in refusals.items()}
    elif len(updates) > 1:
        raise ToolError("A push names each ref once.")
    elif updates:
        push = Push(bot, session, repository, updates[0])
        refusals[updates[0].ref] = await push.receive(request.content.iter_any(), lambda: authenticate(bot, request))
        remark = push.remark
    await request.release()
    body = report(refusals, side_band, remark) if updates else b""  # git probes with an empty push first
    return web.Response(body=body, content_type="application/x-git-receive-pack-result")


def _awaits_approval(bot: Bot, session: Session, repository: Repository) -> bool:
    return needs_approval(session.state, repository, bot.settings) and not session.state.approved


async def _lfs_batch(bot: Bot, session: Session, request: web.Request) -> web.Response:
    batch = lfs.Batch.model_validate_json(await request.read())
    repository = await _granted(bot, session, request, to_write=batch.operation == "upload")
    if batch.operation == "upload" and _awaits_approval(bot, session, repository):
        # git-lfs uploads before it pushes. Told that nothing is needed, it goes on to the push, which is held.
        return web.json_response({"objects": [each.model_dump() for each in batch.objects]}, content_type=lfs.LFS_JSON)
    return await lfs.answer_batch(bot, repository, batch, f"http://{request.headers.get('X-Forwarded-Host')}")


async def _lfs_object(bot: Bot, session: Session, request: web.Request) -> web.StreamResponse:
    repository = await _granted(bot, session, request, to_write=request.method == "PUT")
    if request.method == "PUT" and _awaits_approval(bot, session, repository):
        raise web.HTTPForbidden(text="Nothing is uploaded until a writer approves the push.")
    return await lfs.transfer(bot, repository, request, lfs.LfsObject.model_validate(dict(request.match_info)))
