"""Moves all that the life cycle depends on into each session's state.

Schema 0001 kept the last stop in `facts`, and what had been tried or announced in the keys of events and jobs.
Nothing here imports the product's models, since they will go on changing.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Json = dict[str, Any]
Row = sa.Row[Any]

STALE_SECONDS = 2 * 86400
REMEMBERED = 50
NO_THREAD = 0  # of a notice that has no comment of its own
PULL_WAITS = {"person": "checks", "resolution": "conflict", "leave_to_merge": "merge"}
# The kind of job that stood for a delivery, and its webhook event.
DELIVERIES = {
    "check": "check_run",
    "installation": "installation",
    "issue_comment": "issue_comment",
    "issues": "issues",
    "pull_request": "pull_request",
    "pull_request_review": "pull_request_review",
    "pull_request_review_comment": "pull_request_review_comment",
    "push": "push",
    "repository": "repository",
}
FACTS = """
    SELECT position, type, key, data FROM events WHERE session_id = :id AND type IN (
        'user.message', 'user.interrupt', 'system.message', 'session.forked',
        'git.pushed', 'git.push_held', 'github.pull_request'
    ) ORDER BY position
"""


@dataclass
class Session:
    id: str
    position: int
    mirrored: int
    state: Json
    reports: Json
    jobs: list[Row]  # that open its pull requests, and take them out of draft

    @property
    def report(self) -> Json:
        return self.reports.get("current") or {}


def upgrade() -> None:
    _shut_out_the_first_release()
    op.create_table(
        "early_stops",
        sa.Column("alias", sa.Text(), nullable=False),
        sa.Column("moment", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("alias"),
    )
    op.create_index(op.f("ix_early_stops_expires_at"), "early_stops", ["expires_at"], unique=False)
    stops = _take_stops()
    jobs = _take_pull_jobs()
    sandboxes = set(_sql("SELECT handle FROM sandboxes").scalars())
    for session_id in _sql("SELECT id FROM sessions").scalars().all():
        _upgrade_session(session_id, stops.get(session_id), jobs[session_id], sandboxes)
    _upgrade_deliveries()


def _shut_out_the_first_release() -> None:
    """Any command migrates, perhaps while 0.1.0 still runs. That would go on writing states and jobs in its own shape.

    With a column renamed it can touch neither table. It answers deliveries with 503, so they are caught up later.
    """
    _sql("ALTER TABLE sessions RENAME COLUMN last_input TO latest_input")
    _sql("ALTER TABLE jobs RENAME COLUMN updated_at TO changed_at")


def _sql(statement: str, **values: Any) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement), values)


def _moment(at: float | None) -> Json | None:
    return {"at": int(at), "heard": at} if at else None


def _take_stops() -> dict[str, float]:
    """Returns the last stop of each session. One on a thread with no session becomes an early stop."""
    stops: dict[str, float] = {}
    for fact in _sql("SELECT name, value FROM facts WHERE name LIKE 'stopped/%'").all():
        subject, at = fact.name.removeprefix("stopped/"), float(fact.value)
        is_a_thread = "#" in subject
        for name in (subject, f"{subject}/review") if is_a_thread else (subject,):
            owner = _sql("SELECT session_id FROM aliases WHERE name = :name", name=name).scalar()
            if is_a_thread and owner is None:
                row = {"alias": name, "moment": json.dumps(_moment(at)), "expires_at": at + STALE_SECONDS}
                _sql("INSERT INTO early_stops VALUES (:alias, :moment, :expires_at)", **row)
            else:
                stops[owner or name] = max(at, stops.get(owner or name, 0))
    _sql("DELETE FROM facts WHERE name LIKE 'stopped/%'")
    return stops


def _take_pull_jobs() -> defaultdict[str, list[Row]]:
    by_session = defaultdict(list)
    for job in _sql("SELECT * FROM jobs WHERE kind IN ('pull', 'ready') ORDER BY changed_at").all():
        by_session[job.key.partition("/")[0]].append(job)
    _sql("DELETE FROM jobs WHERE kind IN ('pull', 'ready')")
    return by_session


def _upgrade_deliveries() -> None:
    """A finished one is kept only so that its key is known. Any other is read when its turn comes."""
    for kind, event in DELIVERIES.items():
        _sql("UPDATE jobs SET kind = 'delivery' WHERE kind = :kind AND due_at IS NULL", kind=kind)
        for job in _sql("SELECT key, payload, changed_at FROM jobs WHERE kind = :kind", kind=kind).all():
            payload = json.dumps({"event": event, "payload": json.loads(job.payload), "heard": job.changed_at})
            _sql("UPDATE jobs SET kind = 'payload', payload = :payload WHERE key = :key", payload=payload, key=job.key)


def _upgrade_session(session_id: str, last_stop: float | None, jobs: list[Row], sandboxes: set[str]) -> None:
    row = _sql("SELECT * FROM sessions WHERE id = :id", id=session_id).one()
    state = json.loads(row.state)
    session = Session(row.id, row.position, row.mirrored, state, json.loads(row.report or "{}"), jobs)
    if row.wake_at is not None and state["status"] == "idle":  # a request followed its stop
        state["status"] = "queued"
    state["last_stop"] = _moment(last_stop)
    state["last_request"] = _moment(state.pop("requested_at"))
    # Nobody counted what a turn left running, so a stop has to look in every sandbox that still exists.
    state["busy_hands"] = [hand for hand, started in state["sandboxes"].items() if started["handle"] in sandboxes]
    _read_log(session)
    _upgrade_waits(session)
    _upgrade_pulls(session)
    _upgrade_pull_jobs(session)
    _upgrade_announcements(session)
    _sql(
        "UPDATE sessions SET state = :state, status = :status, report = :report, mirrored = :mirrored WHERE id = :id",
        id=session.id,
        state=json.dumps(state),
        status=state["status"],
        report=json.dumps(session.reports) if session.reports else None,
        mirrored=session.mirrored,
    )


def _read_log(session: Session) -> None:
    """Fills in what the old state left to the log."""
    state = session.state
    state |= {"stopped": None, "talk": None, "requested_in": None, "mention": None}
    state |= {"tips": {}, "merged": {}, "problems": [], "pull_written_at": {}}
    holds: Json = {}
    heads: dict[str, str] = {}
    for event in _sql(FACTS, id=session.id):
        data = json.loads(event.data)
        match event.type:
            case "user.message":
                _note_request(state, data)
            case "user.interrupt":
                state["stopped"] = data["reason"]
            case "system.message" if event.key:
                state["problems"].append(event.key)
            case "session.forked":
                state |= {"talk": None, "tips": {}, "merged": {}, "pull_written_at": {}}
                heads = {}
            case "git.push_held":
                holds[data["repository"]] = {"commit": data["commit"], "position": event.position}
            case "git.pushed":
                name = data["push"]["repository"]
                holds.pop(name, None)
                _note_tip(state, name, data["push"]["commit"])
                state["pull_written_at"][name] = event.position
            case "github.pull_request":
                pull, name = data["pull"], data["pull"]["repository"]
                if heads.get(name) != pull["head"]:
                    _note_tip(state, name, pull["head"])
                heads[name] = pull["head"]
                if pull["state"] == "merged":
                    state["merged"][name] = pull
                if name not in holds:  # or else a request to reword it was held with the push
                    state["pull_written_at"][name] = event.position
    state["held"] = {name: holds[name] for name in state["held"]}
    state["needs_agent"] = state["status"] != "idle" and not state["stopped"]


def _note_request(state: Json, message: Json) -> None:
    author = message["author"]
    state["stopped"] = None
    state["talk"] = message["thread"] or state["talk"]
    state["requested_in"] = message["thread"] if message["sent_at"] else None  # only a thread's had that time
    if " " not in author and not author.endswith("[bot]"):
        state["mention"] = author


def _note_tip(state: Json, repository: str, commit: str) -> None:
    others = [each for each in state["tips"].get(repository, []) if each != commit]
    state["tips"][repository] = [*others, commit][-REMEMBERED:]


def _upgrade_waits(session: Session) -> None:
    state, latest = session.state, session.state["latest"]
    if state["stopped"]:
        state |= {"question": None, "held": {}, "held_calls": {}, "approved": [], "blocked_hosts": []}
    for call in state["held_calls"].values():
        call["position"] = latest["tool.call_held"]
    has_ended = state["status"] == "idle" and state["stop_reason"] == "requires_action"
    has_a_plan = state["planning"] and has_ended and not state["question"]
    state["plan"] = latest["session.status_idle"] if has_a_plan else None
    if (refusal := session.report.get("refusal")) and not state["stopped"]:
        state["refusals"] = [refusal]


def _upgrade_pulls(session: Session) -> None:
    state = session.state
    state |= {"stuck_since": {}, "announced_ready": {}}
    finished = {job.key for job in session.jobs if job.due_at is None}
    for name, pull in state["pulls"].items():
        was_marked = f"{session.id}/ready/{name}/{pull['number']}" in finished
        pull["was_ready"] = was_marked or pull["state"] == "ready"
        if was_marked or (pull["state"] == "ready" and pull["waiting_for"] is None):
            state["announced_ready"][name] = pull["number"]
        if pull["waiting_for"] == "resolution":
            state["problems"].append(f"conflict:{name}:{pull['head']}")
        if pull["waiting_for"] not in PULL_WAITS:
            continue
        if state["status"] == "idle" and not state["stopped"]:
            state["stuck_since"][name] = state["latest"]["github.pull_request"]
        else:  # a person has acted since
            pull["waiting_for"] = None


def _upgrade_pull_jobs(session: Session) -> None:
    """A write that was still to be made becomes a wish, and a reason to look."""
    state = session.state
    state["wanted_pulls"] = {}
    for job in session.jobs:
        if "/follow-up/" in job.key:
            state["problems"].append(f"follow-up:{job.key.rpartition('/')[2]}")
        if job.due_at is None or state["stopped"]:
            continue
        asked = json.loads(job.payload)
        if job.kind == "pull":
            wish = {field: asked[field] for field in ("title", "body", "base")}
            state["wanted_pulls"][asked["name"]] = wish | {"position": session.position}
        look = json.dumps({"session": session.id, "name": asked["name"], "asked_at": job.due_at})
        _put_job(f"{session.id}/watch/{asked['name']}", "watch", payload=look, due_at=job.due_at)


def _upgrade_announcements(session: Session) -> None:
    """Today each wait gets a comment that notifies. One that 0.1.0 has shown in its own way must not, years later."""
    state, report = session.state, session.report
    if not report:
        return
    notices = session.reports["notices"] = []
    if state["status"] != "idle" or session.mirrored < session.position:
        return
    for kind, position, name in _waits_shown_in_the_status(state):
        notices.append(_notice(kind, position, name, NO_THREAD))
    for name, position in state["stuck_since"].items():
        if (pull := state["pulls"][name])["waiting_for"] == "leave_to_merge":
            notices.append(_notice("merge", position, name, pull["number"]))
            asked = _result(f"{session.id}/may-i-merge/{pull['head']}")
            _record_notice(session, f"merge/{position}", asked)
    if report["threads"] and (waits := list(_waits_for_an_answer(state))):
        _upgrade_waiting_status(session, waits)


def _waits_shown_in_the_status(state: Json) -> Iterator[tuple[str, int, str | None]]:
    """These stay in the status comment when it is written anew."""
    kind = {"error": "failure", "budget_reached": "cap"}.get(state["stop_reason"])
    if state["stop_reason"] == "end_turn" and (state["blocked_hosts"] or state.get("refusals")):
        kind = "blocked"
    if kind:
        yield kind, state["latest"]["session.status_idle"], None
    for name, position in state["stuck_since"].items():
        if (kind := PULL_WAITS[state["pulls"][name]["waiting_for"]]) != "merge":
            yield kind, position, name


def _waits_for_an_answer(state: Json) -> Iterator[str]:
    if holds := [each["position"] for each in (*state["held"].values(), *state["held_calls"].values())]:
        yield f"hold/{max(holds)}"
    if state["plan"]:
        yield f"plan/{state['plan']}"
    if state["question"]:
        yield f"question/{state['latest']['agent.question']}"


def _upgrade_waiting_status(session: Session, waits: list[str]) -> None:
    """An approval counts only after its wait was shown, which the status comment used to do."""
    report = session.report
    status = f"{session.id}/status/{report['position']}/{report['threads'][0]}"
    if not (posted := _result(status)):
        # The mirror is to announce it in today's way. Reading the last event again changes nothing else.
        _sql("UPDATE jobs SET due_at = NULL, payload = '' WHERE key = :key", key=status)
        session.mirrored -= 1
        return
    for wait in waits:
        _record_notice(session, wait, {"updated_at": posted["updated_at"]})
    if question := session.state["question"]:  # so that it stays in the thread once it is answered
        report["answers"].append(question)


def _notice(kind: str, position: int, repository: str | None, thread: int) -> Json:
    return {"wait": {"kind": kind, "position": position, "repository": repository}, "thread": thread, "mention": None}


def _result(key: str) -> Json:
    """Of a comment's job. It is empty unless the comment shows all that was wanted of it."""
    stored = _sql("SELECT result FROM jobs WHERE key = :key AND due_at IS NULL", key=key).scalar()
    result: Json = json.loads(stored or "{}")
    return result if "updated_at" in result and "error" not in result else {}


def _record_notice(session: Session, wait: str, posted: Json) -> None:
    shown_at = datetime.fromisoformat(posted["updated_at"]).timestamp() if posted else 0
    result = posted | {"shown": {"at": int(shown_at)}}
    _put_job(f"{session.id}/notice/{wait}", "comment", result=json.dumps(result))


def _put_job(key: str, kind: str, payload: str = "", result: str | None = None, due_at: float | None = None) -> None:
    _sql("DELETE FROM jobs WHERE key = :key", key=key)
    columns = "key, kind, payload, result, due_at, revision, attempts, lease_until, changed_at"
    statement = f"INSERT INTO jobs ({columns}) VALUES (:key, :kind, :payload, :result, :due_at, 0, 0, 0, 0)"
    _sql(statement, key=key, kind=kind, payload=payload, result=result, due_at=due_at)
