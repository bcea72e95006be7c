"""What a person has to read in order to answer a wait."""

from dataclasses import dataclass, field

from sqlalchemy import Connection, func, select

from cowhand import events as e
from cowhand.session.results import inbox_of
from cowhand.session.timeline import gist
from cowhand.session.waits import Kind, Wait, refusals_in_the_way, to_approve
from cowhand.store.log import Session, held_pushes, read_events
from cowhand.store.money import spent_by
from cowhand.store.schema import events

NAMES: dict[Kind, str] = {
    "question": "Question",
    "plan": "Plan",
    "hold": "Hold",
    "failure": "Failure",
    "cap": "Cap",
    "blocked": "Blocked",
    "checks": "Failing checks",
    "conflict": "Conflict",
    "merge": "Merge of the base",
    "ready": "Review",
}


@dataclass(frozen=True)
class Need:
    session: Session
    wait: Wait
    text: str
    spent: float
    held: list[e.PushHeld] = field(default_factory=list)

    @property
    def pull(self) -> e.Pull | None:
        return self.session.state.pulls.get(self.wait.repository or "")

    @property
    def can_be_approved(self) -> bool:
        return self.wait == to_approve(self.session.state)


def read_needs(connection: Connection, session: Session) -> list[Need]:
    return [read_need(connection, session, wait) for wait in inbox_of(session.state)]


def read_need(connection: Connection, session: Session, wait: Wait) -> Need:
    held = held_pushes(connection, session) if wait.kind == "hold" else []
    spent = spent_by(connection, session.id) if wait.kind == "cap" else 0
    return Need(session, wait, _subject(connection, session, wait), spent, held)


def _subject(connection: Connection, session: Session, wait: Wait) -> str:
    state = session.state
    match wait.kind:
        case "question":
            return state.question or ""
        case "plan":
            return _latest(connection, session, e.AgentMessage, wait)
        case "failure":
            return _latest(connection, session, e.SessionError, wait)
        case "cap":
            return _latest(connection, session, e.StatusIdle, wait)
        case "blocked":
            hosts = [f"{host} is blocked." for host in state.blocked_hosts]
            return "\n".join([*hosts, *refusals_in_the_way(state), state.pull_refusal or ""]).strip()
    return ""


def _latest(connection: Connection, session: Session, kind: type[e.Event], wait: Wait) -> str:
    latest = select(func.max(events.c.position)).filter_by(session_id=session.id, type=kind.type)
    position = connection.scalar(latest.where(events.c.position <= wait.position)) or 0
    for event in read_events(connection, session.id, position, position + 1):
        return event.detail if isinstance(event, e.StatusIdle) else gist(event)
    return ""
