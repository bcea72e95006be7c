"""Brings a database up to date when a process starts."""

import threading
from pathlib import Path

from sqlalchemy import Connection, Engine, inspect

from cowhand.errors import Misconfigured

HERE = Path(__file__).parent
LATEST = max(path.name[:4] for path in (HERE / "versions").glob("[0-9]*.py"))
LOCKS = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "SET LOCAL idle_in_transaction_session_timeout = 0; SELECT pg_advisory_xact_lock(7069)",
}
_alembic_is_global = threading.Lock()


def _revision(connection: Connection) -> str:
    if not inspect(connection).has_table("alembic_version"):
        return ""
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() or ""


def migrate(engine: Engine) -> None:
    with engine.connect() as connection:
        revision = _revision(connection)
    if revision > LATEST:
        raise Misconfigured(
            f"The database has schema {revision}, and this Cowhand knows only up to {LATEST}. Upgrade Cowhand."
        )
    if revision == LATEST:
        return

    from alembic import command, config  # slow to import, and seldom needed

    with _alembic_is_global, engine.begin() as connection:
        connection.exec_driver_sql(LOCKS[engine.dialect.name])
        alembic = config.Config(attributes={"connection": connection})
        alembic.set_main_option("script_location", str(HERE).replace("%", "%%"))
        command.upgrade(alembic, "head")
