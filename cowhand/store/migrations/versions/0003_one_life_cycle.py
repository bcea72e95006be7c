"""Moves all that the life cycle depends on into each session's state.

Schema 0001 kept the last stop in `facts`, and what had been tried or announced in the keys of events and jobs.
Nothing here imports the product's models, since they will go on changing.
"""

import json
import time
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Json = dict[str, Any]
STALE_SECONDS = 2 * 86400
SANDBOX_SECONDS = 3600
# The job that stood for each webhook event.
EVENTS = {name: name for name in ("issues", "issue_comment", "pull_request", "push", "repository", "installation")}
EVENTS |= {name: name for name in ("pull_request_review", "pull_request_review_comment")} | {"check": "check_run"}
JOB_DEFAULTS = {"payload": "", "revision": 0, "attempts": 0, "lease_until": 0, "updated_at": 0}


def upgrade() -> None:
    op.create_table(
        "early_stops",
        sa.Column("alias", sa.Text(), nullable=False),
        sa.Column("moment", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("alias"),
    )
    op.create_index(op.f("ix_early_stops_expires_at"), "early_stops", ["expires_at"], unique=False)
    stops = _take_stops()
    jobs = _jobs_by_session()
    for (session_id,) in _sql("SELECT id FROM sessions").all():
        _upgrade_session(session_id, stops.get(session_id), jobs.get(session_id, []))
    _upgrade_deliveries()
    _sql("DELETE FROM jobs WHERE kind IN ('pull', 'ready')")


def _sql(statement: str, **values: Any) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement), values)


def _moment(at: float) -> Json:
    return {"at": int(at), "heard": at}


def _take_stops() -> dict[str, float]:
    """Returns the last stop of each session. One on a thread with no session becomes an early stop."""
    stops: dict[str, float] = {}
    for fact in _sql("SELECT name, value FROM facts WHERE name LIKE 'stopped/%'").all():
        subject, at = fact.name.removeprefix("stopped/"), float(fact.value)
        owner = _sql("SELECT session_id FROM aliases WHERE name = :name", name=subject).scalar()
        if "#" in subject and owner is None:
            row = {"alias": subject, "moment": json.dumps(_moment(at)), "expires_at": at + STALE_SECONDS}
            _sql("INSERT INTO early_stops VALUES (:alias, :moment, :expires_at)", **row)
        else:
            stops[owner or subject] = max(at, stops.get(owner or subject, 0))
    _sql("DELETE FROM facts WHERE name LIKE 'stopped/%'")
    return stops


def _jobs_by_session() -> dict[str, list[sa.Row[Any]]]:
    found: dict[str, list[sa.Row[Any]]] = {}
    for job in _sql("SELECT * FROM jobs WHERE kind IN ('pull', 'ready') ORDER BY updated_at").all():
        found.setdefault(job.key.partition("/")[0], []).append(job)
    return found


def _upgrade_deliveries() -> None:
    """A finished one is kept only so that its key is known. Any other is read when its turn comes."""
    for kind, event in EVENTS.items():
        _sql("UPDATE jobs SET kind = 'delivery' WHERE kind = :kind AND due_at IS NULL", kind=kind)
        for job in _sql("SELECT key, payload, updated_at FROM jobs WHERE kind = :kind", kind=kind).all():
            payload = json.dumps({"event": event, "payload": json.loads(job.payload), "heard": job.updated_at})
            _sql("UPDATE jobs SET kind = 'payload', payload = :payload WHERE key = :key", payload=payload, key=job.key)


def _upgrade_session(session_id: str, last_stop: float | None, jobs: list[sa.Row[Any]]) -> None:
    row = _sql("SELECT * FROM sessions WHERE id = :id", id=session_id).one()
    state, report = json.loads(row.state), json.loads(row.report or "{}").get("current", {})
    _upgrade_turn(row, state, report, last_stop)
    _upgrade_waits(row, state)
    _upgrade_pulls(row, state, jobs)
    _record_what_was_shown(row, state, report)
    values = {"id": row.id, "state": json.dumps(state), "status": state["status"]}
    _sql("UPDATE sessions SET state = :state, status = :status WHERE id = :id", **values)


def _event(session_id: str, position: int) -> Json:
    query = "SELECT data FROM events WHERE session_id = :id AND position = :position"
    return dict(json.loads(_sql(query, id=session_id, position=position).scalar_one()))


def _upgrade_turn(row: sa.Row[Any], state: Json, report: Json, last_stop: float | None) -> None:
    latest, requester = state["latest"], state["requester"]
    if row.wake_at is not None and state["status"] == "idle":  # a request followed its stop
        state["status"] = "queued"
    if (stop := latest.get("user.interrupt", 0)) > latest.get("user.message", 0):
        state["stopped"] = _event(row.id, stop)["reason"]
    state["needs_agent"] = state["status"] != "idle" and not state.get("stopped")
    state["last_stop"] = _moment(last_stop) if last_stop else None
    requested_at = state.pop("requested_at")
    state["last_request"] = _moment(requested_at) if requested_at else None
    state["talk"] = state["requested_in"] = (report.get("threads") or [state["origin"]["thread"]])[-1]
    is_a_login = requester and " " not in requester and not requester.endswith("[bot]")
    state["mention"] = requester if is_a_login else None
    state["busy_hands"] = list(state["sandboxes"]) if time.time() - row.updated_at < SANDBOX_SECONDS else []


def _upgrade_waits(row: sa.Row[Any], state: Json) -> None:
    latest = state["latest"]
    if state.get("stopped"):
        state |= {"question": None, "held": {}, "held_calls": {}}
    if state["held"]:
        query = "SELECT position, data FROM events WHERE session_id = :id AND type = 'git.push_held' ORDER BY position"
        holds = {json.loads(each.data)["repository"]: each.position for each in _sql(query, id=row.id)}
        state["held"] = {name: {"commit": commit, "position": holds[name]} for name, commit in state["held"].items()}
    for call in state["held_calls"].values():
        call["position"] = latest["tool.call_held"]
    has_ended = state["status"] == "idle" and state["stop_reason"] == "requires_action"
    if state["planning"] and has_ended and not state["question"]:
        state["plan"] = latest["session.status_idle"]


def _upgrade_pulls(row: sa.Row[Any], state: Json, jobs: list[sa.Row[Any]]) -> None:
    latest = state["latest"]
    tried = "SELECT key FROM events WHERE session_id = :id AND (key LIKE 'repair:%' OR key LIKE 'conflict:%')"
    state["problems"] = list(_sql(tried, id=row.id).scalars()) if "system.message" in latest else []
    state["tips"] = {name: [push["commit"]] for name, push in state["pushes"].items()}
    state["pull_written_at"] = dict.fromkeys(state["pushes"], latest.get("git.pushed", 0))
    state |= {"merged": {}, "stuck_since": {}, "announced_ready": {}, "wanted_pulls": {}}
    finished = {job.key for job in jobs if job.due_at is None}
    for name, pull in state["pulls"].items():
        pull["was_ready"] = pull["state"] == "ready" or f"{row.id}/ready/{name}/{pull['number']}" in finished
        if pull["was_ready"]:
            state["announced_ready"][name] = pull["number"]
        if pull["state"] == "merged":
            state["merged"][name] = pull
        if pull["head"] not in state["tips"].setdefault(name, []):
            state["tips"][name].append(pull["head"])
        if pull["waiting_for"] in ("person", "resolution", "leave_to_merge"):
            state["stuck_since"][name] = latest["github.pull_request"]
        if pull["waiting_for"] == "resolution":
            state["problems"].append(f"conflict:{name}:{pull['head']}")
    for job in jobs:
        if "/follow-up/" in job.key:
            state["problems"].append(f"follow-up:{job.key.rpartition('/')[2]}")
        if job.due_at is not None and not state.get("stopped"):
            _decide_again(row, state, job)


def _decide_again(row: sa.Row[Any], state: Json, job: sa.Row[Any]) -> None:
    """A write that was still to be made becomes a wish, and a reason to look."""
    asked = json.loads(job.payload)
    if job.kind == "pull":
        wish = {name: asked[name] for name in ("title", "body", "base")}
        state["wanted_pulls"][asked["name"]] = wish | {"position": row.position}
    look = json.dumps({"session": row.id, "name": asked["name"], "asked_at": time.time()})
    key = f"{row.id}/watch/{asked['name']}"
    _sql("DELETE FROM jobs WHERE key = :key", key=key)
    _insert_job(key=key, kind="watch", payload=look, result=None, due_at=job.due_at)


def _record_what_was_shown(row: sa.Row[Any], state: Json, report: Json) -> None:
    """An approval counts only after its wait was shown, which a status comment used to do."""
    if state["status"] != "idle" or row.mirrored < row.position:
        return
    shown_by = {}  # a wait's key -> the key of the job that posted it
    status = f"{row.id}/status/{report.get('position')}/{(report.get('threads') or [0])[0]}"
    if holds := [each["position"] for each in (*state["held"].values(), *state["held_calls"].values())]:
        shown_by[f"hold/{max(holds)}"] = status
    if state.get("plan"):
        shown_by[f"plan/{state['plan']}"] = status
    for name, position in state["stuck_since"].items():
        shown_by[f"merge/{position}"] = f"{row.id}/may-i-merge/{state['pulls'][name]['head']}"
    for wait, key in shown_by.items():
        result = _sql("SELECT result FROM jobs WHERE key = :key AND due_at IS NULL", key=key).scalar()
        if edited := json.loads(result or "{}").get("updated_at"):
            shown = json.dumps({"shown": {"at": int(datetime.fromisoformat(edited).timestamp())}})
            _insert_job(key=f"{row.id}/notice/{wait}", kind="comment", result=shown, due_at=None)


def _insert_job(**values: Any) -> None:
    row = JOB_DEFAULTS | values
    _sql(f"INSERT INTO jobs ({', '.join(row)}) VALUES ({', '.join(f':{name}' for name in row)})", **row)
