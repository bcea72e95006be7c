"""Tries a work tree's configuration on its last commit, in this process."""

import logging
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import click

from bot.app import open_plain_gateway
from bot.forge.plain import PlainHost
from bot.intake.terminal import Terminal
from bot.reading.files import CONFIG_NAMES
from cowhand.cli.plain import top_level
from cowhand.cli.support import open_log
from cowhand.config.file import parse_config
from cowhand.config.repository import Config
from cowhand.config.settings import load_settings
from cowhand.session.timeline import printable
from cowhand.store.log import new_session_id
from cowhand.telemetry import configure_logging
from worker.session import LeasedSession
from worker.trial import try_config, without_a_model
from worker.workspace.tools import cache_directory


async def check_config(directory: Path) -> None:
    configure_logging(logging.ERROR)
    directory = top_level(directory)
    files = {f".github/{path.name.lower()}": path for path in directory.glob(".github/*")}
    path = next((files[name] for name in CONFIG_NAMES if name in files), None)
    config = parse_config(path.read_bytes(), str(path)) if path else Config()
    click.echo(f"{path} is valid." if path else "There is no .github/cowhand.yml, so everything is inferred.")
    async with passing_session(directory, config) as session:
        trial = await try_config(session, lambda line: click.echo(printable(line)))
    if not trial.works:
        raise click.ClickException("This configuration does not work yet.")
    click.echo("Setup works, but there is nothing to test." if trial.untested else "This configuration works.")


@asynccontextmanager
async def passing_session(directory: Path, config: Config) -> AsyncIterator[LeasedSession]:
    """It has a home of its own, and leaves nothing behind but downloaded tools."""
    tools = cache_directory(load_settings(with_app=False))
    with tempfile.TemporaryDirectory() as home:
        settings = load_settings(home=home, tool_cache=tools, database_url=None, redis_url=None, waiting_sandboxes=0)
        async with open_log(settings) as log:
            host, session_id = PlainHost(settings, log.clock), new_session_id()
            await Terminal(settings, log, host).start(session_id, await host.open(str(directory)), "check", config)
            async with (
                open_plain_gateway(settings, log, host) as gateway,
                without_a_model(settings, log, gateway, session_id) as session,
            ):
                yield session
