"""Opens or updates a session's pull request, and keeps track of it."""

import re
import time

from pydantic import Field
from sqlalchemy import Connection, delete, select

from bot.github.app import Repo
from bot.github.errors import Refused
from bot.jobs import Attempt, Job, put
from bot.outbox import LONGEST_BODY, Write
from bot.runtime import Bot
from bot.text.aside import aside
from bot.text.outgoing import defuse, fit
from cowhand import events as e
from cowhand.config.grant import Repository
from cowhand.session.state import State
from cowhand.store.database import upsert
from cowhand.store.log import Session, add_alias, append, read_session
from cowhand.store.schema import sessions, watches


def is_open(pull: e.Pull) -> bool:
    return pull.state in ("draft", "ready")


def describe_pull(name: str, found: e.Json, own: bool, known: e.Pull | None = None) -> e.Pull:
    """What is `known` of its checks holds for as long as its head is the same."""
    pull = e.Pull(
        repository=name,
        number=found["number"],
        title=found["title"],
        url=found["html_url"],
        state="draft" if found.get("draft") else "ready",
        own=own,
        head=found["head"]["sha"],
        base=found["base"]["ref"],
        files=found["changed_files"],
        additions=found["additions"],
        deletions=found["deletions"],
        waiting_for="checks",
    )
    if known and (known.number, known.head) == (pull.number, pull.head):
        pull.checks, pull.waiting_for = known.checks, known.waiting_for
    if found["state"] != "open":
        pull.state, pull.waiting_for = "merged" if found["merged"] else "closed", None
    return pull


def track(connection: Connection, session_id: str, repository: Repository, pull: e.Pull) -> None:
    """Logs the pull request if it has changed, and watches it for as long as it is open."""
    if read_session(connection, session_id, lock=True).state.pulls.get(pull.repository) != pull:
        append(connection, session_id, [e.PullChanged(pull=pull)])
    add_alias(connection, f"{repository.key}#{pull.number}", session_id)
    if is_open(pull):
        row = {"repository": repository.key, "session_id": session_id}
        connection.execute(upsert(connection, watches).on_conflict_do_nothing(), row)
    else:
        this = (watches.c.repository == repository.key) & (watches.c.session_id == session_id)
        connection.execute(delete(watches).where(this))


def watchers(connection: Connection, repository: str) -> list[Session]:
    query = select(sessions).join(watches, watches.c.session_id == sessions.c.id)
    return list(map(Session.from_row, connection.execute(query.where(watches.c.repository == repository))))


class Look(Job):
    """Asks for a look at a pull request. watch.py takes it."""

    kind = "watch"
    session: str
    name: str
    asked_at: float = Field(default_factory=time.time)


def watch(connection: Connection, session_id: str, name: str) -> None:
    put(connection, f"{session_id}/watch/{name}", Look(session=session_id, name=name))


async def look_again(bot: Bot, session_id: str, name: str) -> None:
    await bot.database.write(lambda c: watch(c, session_id, name))
    bot.jobs.nudge()


def body_for(state: State, repository: Repository, body: str) -> str:
    origin, body = state.origin, fit(defuse(body, [state.requester]), LONGEST_BODY)
    if origin.thread is None:
        return body
    if repository != state.repository:
        link = f"Part of {state.repository.name}#{origin.thread}"
    else:
        link = f"{'Follows' if origin.is_pull_request else 'Closes'} #{origin.thread}"
    return body if re.search(rf"^{re.escape(link)}\.?$", body, re.MULTILINE) else f"{body}\n\n{link}".strip()


class OpenPull(Write, kind="pull"):
    session: str
    name: str
    title: str
    body: str
    base: str | None = None

    async def write(self, bot: Bot, repo: Repo, attempt: Attempt) -> e.Json:
        state = (await bot.log.get_session(self.session)).state
        repository, branch = state.grant.find(self.name), state.grant.branch
        if repository is None:
            raise Refused(403, "this session no longer has that repository")
        owner = (await repo.name()).partition("/")[0]
        fields = {"title": " ".join(self.title.split()), "body": await aside(body_for, state, repository, self.body)}
        existing = await repo.get("pulls", head=f"{owner}:{branch}", state="open")
        own = not existing or (existing[0]["user"] or {}).get("login") == await bot.github.login()
        if not existing:
            found = await _create(repo, fields | {"head": branch, "base": self.base or state.base_of(repository)})
        elif own:
            retarget = {"base": self.base} if self.base else {}
            found = await repo.patch(f"pulls/{existing[0]['number']}", **fields, **retarget)
        else:
            found = await repo.get(f"pulls/{existing[0]['number']}")
        pull = describe_pull(repository.name, found, own, state.pulls.get(repository.name))
        await bot.database.write(lambda c: track(c, self.session, repository, pull))
        await look_again(bot, self.session, self.name)  # the turn may have ended while this waited
        await bot.log.announce(self.session, [e.PullChanged(pull=pull)])
        return {"number": pull.number, "url": pull.url, "own": own}


async def _create(repo: Repo, fields: e.Json) -> e.Json:
    try:
        return dict(await repo.post("pulls", draft=True, **fields))
    except Refused as refusal:
        if refusal.status_code != 422 or "draft" not in str(refusal).lower():
            raise
    return dict(await repo.post("pulls", **fields))  # some plans have no drafts in private repositories
