"""Create, get and list sessions."""

import asyncio
import re
from importlib.metadata import entry_points

from aiohttp import web
from sqlalchemy import Connection, select, tuple_

from bot import granting
from bot.access import serves
from bot.api.door import Rejected, Routes
from bot.api.incoming import Create, ListSessions, Resource
from bot.api.outgoing import STATUSES, mount_path, show_session
from bot.github import payloads
from bot.github.app import Repo
from bot.github.errors import Refused
from bot.repository_files import read_repository_files
from bot.runtime import Bot
from bot.triggers.requests import REVIEW_HARNESS
from cowhand import events as e
from cowhand.config.grant import Grant, branch_name
from cowhand.session.timeline import one_line
from cowhand.store.log import Session, append, create_session, new_session_id, read_session
from cowhand.store.schema import sessions

s = sessions.c


async def _find_repo(bot: Bot, url: str) -> Repo:
    """Only the name is taken from the URL. Nothing is ever fetched from it."""
    github = bot.settings.github_url
    named = re.fullmatch(rf"{re.escape(github)}/([\w-]+)/(?!\.+/?$)([\w.-]+?)(?:\.git)?/?", url.strip(), re.I | re.A)
    if not named:
        raise Rejected(400, f"resources.0.url must look like {github}/OWNER/NAME.")
    try:
        installation = await bot.github.api.getitem(f"/repos/{named[1]}/{named[2]}/installation")
        repo = await bot.github.sibling(installation["id"], named[2])
    except Refused:
        repo = None
    if repo is None:
        raise Rejected(400, f"The App is not installed on {named[1]}/{named[2]}.")
    return repo


async def require_served(bot: Bot, repo: Repo) -> None:
    if not serves(name := await repo.name(), bot.settings):
        raise Rejected(403, f"COWHAND_ALLOWED_OWNERS or COWHAND_ALLOWED_REPOSITORIES leaves {name} out.")


async def _base(repo: Repo, found: payloads.Repository, resource: Resource) -> str:
    if found.archived:
        raise Rejected(400, f"{found.full_name} is archived.")
    if resource.mount_path not in (None, mount_path(found.full_name)):
        raise Rejected(400, f"resources.0.mount_path is not supported: it is {mount_path(found.full_name)}.")
    if not resource.checkout:
        return found.default_branch
    name = resource.checkout.name
    if ".." in name or (await repo.find(f"branches/{name}") or {}).get("name") != name:
        raise Rejected(400, f"{found.full_name} has no branch called {name}.")
    return name


def _check(wanted: Create, most: float) -> float | None:
    """Returns the budget."""
    harnesses = entry_points(group="cowhand.harnesses").names - {REVIEW_HARNESS}  # that one needs a pull request
    if wanted.agent.id not in harnesses:
        raise Rejected(400, f"agent: {wanted.agent.id} is not supported. Name one of: {', '.join(sorted(harnesses))}.")
    if len(wanted.resources) != 1:
        raise Rejected(400, "resources must hold exactly one github_repository.")
    budget = int(wanted.budget.max_list_cost.amount) / 100 if wanted.budget else None
    if budget and budget > most:
        raise Rejected(400, f"budget is above COWHAND_MAX_BUDGET, ${most:g}.")
    return budget


async def create(bot: Bot, request: web.Request) -> web.Response:
    wanted = Create.model_validate_json(await request.read())
    budget = _check(wanted, bot.settings.max_budget)
    repo = await _find_repo(bot, wanted.resources[0].url)
    await require_served(bot, repo)
    details, files, author = await asyncio.gather(repo.get(), read_repository_files(repo), bot.github.author(repo))
    found, session_id = payloads.Repository(**details), new_session_id()
    title = wanted.title.strip() or "".join(one_line(each.words, 80) for each in wanted.initial_events[:1])
    grant = Grant(
        repositories=[granting.describe(repo, found)],
        branch=branch_name(files.config.branch_prefix, session_id[:6], title),
        base=await _base(repo, found, wanted.resources[0]),
    )
    configured = e.SessionConfigured(
        grant=grant,
        config=files.config.model_copy(update={"budget": budget or files.config.budget}),
        instructions=files.instructions,
        pull_request_template=files.pull_request_template,
    )
    created = e.SessionCreated(
        title=title, author=author, harness=wanted.agent.id, metadata=wanted.metadata, environment=wanted.environment_id
    )
    messages = [each.as_event() for each in wanted.initial_events]

    def write(connection: Connection) -> Session:
        create_session(connection, session_id, created, configured)
        if messages:
            append(connection, session_id, messages)
        return read_session(connection, session_id)

    session = await bot.database.write(write)
    await bot.log.announce(session_id, messages)
    return web.json_response(show_session(session, bot.settings))


async def get(bot: Bot, request: web.Request) -> web.Response:
    return web.json_response(show_session(await bot.log.get_session(request.match_info["session"]), bot.settings))


async def list_all(bot: Bot, request: web.Request) -> web.Response:
    asked, place = ListSessions.of(request), tuple_(s.created_at, s.id)
    order = (s.created_at, s.id) if asked.order == "asc" else (s.created_at.desc(), s.id.desc())
    query = select(sessions).where(*asked.period(s.created_at)).order_by(*order).limit(asked.limit + 1)
    if asked.statuses:
        query = query.where(s.status.in_([ours for ours, theirs in STATUSES.items() if theirs in asked.statuses]))
    if asked.page:
        at, _, last_id = asked.page.partition("_")
        query = query.where(place > (float(at), last_id) if asked.order == "asc" else place < (float(at), last_id))
    found = await bot.database.read(lambda c: list(map(Session.from_row, c.execute(query))))
    page, more = found[: asked.limit], found[asked.limit :]
    next_page = f"{page[-1].created_at!r}_{page[-1].id}" if more else None
    return web.json_response({"data": [show_session(each, bot.settings) for each in page], "next_page": next_page})


ROUTES: Routes = [
    ("POST", "/v1/sessions", create),
    ("GET", "/v1/sessions", list_all),
    ("GET", "/v1/sessions/{session:\\w+}", get),
]
