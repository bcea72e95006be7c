"""The tables. A change here needs a migration in migrations/versions. Times are seconds since 1970."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text, text

metadata = MetaData()


def _only_where(name: str, column: str, condition: str, unique: bool = False) -> Index:
    where = text(condition)
    return Index(name, *column.split(), unique=unique, sqlite_where=where, postgresql_where=where)


facts = Table(
    "facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("created_at", Double, nullable=False, index=True),
    Column("updated_at", Double, nullable=False),
    Column("repository", Text, nullable=False, index=True),
    Column("pool", Text, nullable=False),  # which workers may take it
    Column("parent", Text, index=True),
    Column("state", Text, nullable=False),
    Column("name", Text, nullable=False),  # this and the next two repeat the state, for lists and reports
    Column("status", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("position", Integer, nullable=False),
    Column("latest_input", Integer, nullable=False),
    Column("cost", Double, nullable=False),
    Column("wake_at", Double),  # null: nothing to do
    Column("epoch", Integer, nullable=False),
    Column("lease_until", Double, nullable=False),
    Column("token_hash", Text),
    Column("draft", Text),  # the reply that is streaming in, for whoever watches
    Column("mirrored", Integer, nullable=False),
    Column("report", Text),
    Column("output", Text),  # the end of what the running command has printed, for whoever watches
    _only_where("sessions_awake", "wake_at", "wake_at IS NOT NULL"),
    _only_where("sessions_to_mirror", "id", "mirrored < position"),
)

events = Table(
    "events",
    metadata,
    Column("session_id", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("type", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("at", Double, nullable=False),
    Column("key", Text),  # what the event stands for, where that must be logged only once
    Column("data", Text, nullable=False),
    _only_where("events_once", "session_id key", "key IS NOT NULL", unique=True),
)

# The names under which a session is found: its issue and its pull requests.
aliases = Table(
    "aliases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("session_id", Text, nullable=False, index=True),
)

# Stops on threads that had no session, for requests that are delivered after them.
early_stops = Table(
    "early_stops",
    metadata,
    Column("alias", Text, primary_key=True),
    Column("moment", Text, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)

# Sessions with an open pull request in a repository.
watches = Table(
    "watches",
    metadata,
    Column("repository", Text, primary_key=True),
    Column("session_id", Text, primary_key=True),
)

jobs = Table(
    "jobs",
    metadata,
    Column("key", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("payload", Text, nullable=False),
    Column("result", Text),
    Column("revision", Integer, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Double),  # null: done
    Column("lease", Text),
    Column("lease_until", Double, nullable=False),
    Column("changed_at", Double, nullable=False),
    _only_where("jobs_due", "due_at", "due_at IS NOT NULL"),
)

paces = Table(
    "paces",
    metadata,
    Column("name", Text, primary_key=True),
    Column("busy_until", Double, nullable=False),
)

sandboxes = Table(
    "sandboxes",
    metadata,
    Column("handle", Text, primary_key=True),
    Column("session_id", Text),  # null: a waiting copy
    Column("epoch", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("is_kept", Boolean),  # it holds work that no checkpoint has
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("seen_at", Double, nullable=False),
    Column("running", Integer, nullable=False),
    Column("capacity", Integer, nullable=False),
    Column("provider", Text, nullable=False),
)

# Machines in other networks that dial in with `cowhand hand`.
hands = Table(
    "hands",
    metadata,
    Column("name", Text, primary_key=True),
    Column("key_hash", Text, nullable=False),
    Column("repositories", Text, nullable=False),  # patterns, separated by spaces
    Column("description", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("seen_at", Double),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("session_id", Text, primary_key=True),
    Column("place", Text, primary_key=True),  # hand and repository
    Column("position", Integer, primary_key=True),
    Column("covers", Integer, nullable=False),  # the last position at which the files were still the same
    Column("size", Integer, nullable=False),
    # An id in `bundles`, or empty once dropped. At position 0, the commits that a child hands back, themselves.
    Column("bundle", LargeBinary, nullable=False),
    Column("is_pushed", Boolean),  # all that it holds is on the remote too; null: not known
    _only_where("checkpoints_by_bundle", "bundle", "position > 0"),
    _only_where("checkpoints_stored", "session_id size", "size > 0"),
)

bundles = Table(
    "bundles",
    metadata,
    Column("id", LargeBinary, primary_key=True),
    Column("below", LargeBinary, index=True),  # the one that it builds on
    Column("commit", Text),  # if others can build on it
    Column("total", BigInteger, nullable=False),  # bytes, with all that is below it
    Column("data", LargeBinary, nullable=False),
)

# Running totals that caps are checked against.
spend = Table(
    "spend",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("day", Text, primary_key=True),
    Column("dollars", Double, nullable=False),
)

# Money that is set aside for requests in flight, and for lost ones whose cost is not known yet.
reservations = Table(
    "reservations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("session_id", Text, nullable=False),
    Column("installation", Text, nullable=False),
    Column("scopes", Text, nullable=False),  # of `spend`, one a line
    Column("person", Text, nullable=False),
    Column("reserved_at", Double, nullable=False),
    Column("dollars", Double, nullable=False),
    Column("estimate", Text, nullable=False),  # what to charge if the request is lost
    Column("lost_at", Double),  # null: in flight
    Column("charged", Double, nullable=False),  # by estimate, once it is lost
)

# Who spent what, for reports.
charges = Table(
    "charges",
    metadata,
    Column("day", Text, primary_key=True),
    Column("session_id", Text, primary_key=True, index=True),
    Column("person", Text, primary_key=True),
    Column("dollars", Double, nullable=False),
)

# Every value is sealed with a key that is not in the database.
vault = Table(
    "vault",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
    Column("expires_at", Double),
)

memories = Table(
    "memories",
    metadata,
    Column("repository", Text, primary_key=True),
    Column("path", Text, primary_key=True),
    Column("repository_name", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("sources", Text, nullable=False, server_default="[]"),  # the private repositories that it may draw on
    Column("updated_at", Double, nullable=False),
)

deleted_memories = Table(
    "deleted_memories",
    metadata,
    Column("repository", Text, primary_key=True),
    Column("path", Text, primary_key=True),
    Column("deleted_at", Double, primary_key=True),
    Column("text", Text, nullable=False),
    Column("sources", Text, nullable=False),
)

# This and the next three are derived from states and charges. summaries.py writes them.
summaries = Table(
    "summaries",
    metadata,
    Column("session_id", Text, primary_key=True),
    Column("audience", Text, nullable=False),
    Column("active_at", Double, nullable=False),
    Column("status", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("waits", Text, nullable=False),  # their names
    Column("words", Text, nullable=False),  # to search in
    Index("summaries_by_activity", "active_at", "session_id"),
)

audiences = Table(
    "audiences",
    metadata,
    Column("audience", Text, primary_key=True),
    Column("name", Text, nullable=False),  # of the repository
    Column("named_at", Double, nullable=False),
)

waits = Table(
    "waits",
    metadata,
    Column("session_id", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("since", Double, nullable=False, index=True),
)

tallies = Table(
    "tallies",
    metadata,
    Column("measure", Text, primary_key=True),
    Column("day", Text, primary_key=True),
    Column("audience", Text, primary_key=True),  # empty: the operator alone
    Column("label", Text, primary_key=True),
    Column("amount", Double, nullable=False),
    sqlite_with_rowid=False,
)

# Requests to the dashboard and the API that may be sent again.
request_keys = Table(
    "request_keys",
    metadata,
    Column("key", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False, index=True),
    Column("attempt", Integer),  # the SDK's count of retries; null: the client chose the key
    Column("asked_at", Double, nullable=False, index=True),
)

# What a sandbox holds and the remote lacks, for people to read. A restore uses `checkpoints`.
unpushed = Table(
    "unpushed",
    metadata,
    Column("session_id", Text, primary_key=True),
    Column("place", Text, primary_key=True),
    Column("diff", Text, nullable=False),
    Column("taken_at", Double, nullable=False),
)
