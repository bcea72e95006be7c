"""Runs one session on a plain git remote, in this process."""

import getpass
import logging
import tempfile
from pathlib import Path

import click

from bot.plain_remote import open_remote, start_session
from bot.repository_files import CONFIG_NAMES
from bot.runtime import Bot
from bot.service import open_gateway
from cowhand import events as e
from cowhand.cli.display import show_turn
from cowhand.cli.support import find_session, open_log
from cowhand.config import Config
from cowhand.config_file import parse_config
from cowhand.log import Log, new_session_id
from cowhand.prompts import prompt
from cowhand.settings import load_settings
from cowhand.telemetry import configure_logging
from cowhand.timeline import one_line, printable
from worker.service import open_worker
from worker.workspace.trial import try_config


async def run_task(task: str | None, address: str | None, resume: str | None, budget: float | None) -> None:
    configure_logging(logging.ERROR)
    settings, author = load_settings(redis_url=None), getpass.getuser()
    if budget and budget > settings.max_budget:
        raise click.UsageError(f"--budget is above COWHAND_MAX_BUDGET, which is {settings.max_budget:g}.")
    async with open_log(settings) as log:
        bot = Bot(settings, log, None)
        earlier = await find_session(log, resume) if resume else None
        if earlier and earlier.state.repository.id:
            raise click.ClickException("That session is on GitHub. Comment in its thread to go on.")
        repository = await open_remote(bot, address or (earlier.state.repository.url if earlier else "."))
        session_id = earlier.id if earlier else new_session_id()
        async with open_gateway(bot, "127.0.0.1", 0) as gateway, open_worker(settings, log, [gateway], session_id):
            if not earlier:
                await start_session(bot, session_id, repository, one_line(task or "", 80))
            if task or budget or not earlier or earlier.state.status == "idle":
                words = task or "Go on."
                text = prompt("task", author=author, text=words)
                await log.emit_event(session_id, e.UserMessage(author=author, text=text, summary=words, budget=budget))
            try:
                ending = await show_turn(log, session_id, earlier.position + 1 if earlier else 1)
            finally:
                await _sum_up(log, session_id)
    if ending.stop_reason in ("error", "budget_reached", "stopped"):
        raise click.exceptions.Exit(1)


async def _sum_up(log: Log, session_id: str) -> None:
    session = await log.get_session(session_id)
    state = session.state
    if push := state.pushes.get(state.repository.name):
        click.secho(f"\nBranch {state.grant.branch} is at {push.commit[:7]} in {state.repository.url}.", bold=True)
    else:
        click.secho("\nNothing was pushed.", bold=True)
    more = " --budget N" if state.stop_reason == "budget_reached" else ' "<request>"' * (state.status == "idle")
    click.echo(f"${session.cost:.2f} of ${state.budget:g}. To go on: cowhand run --resume {session_id}{more}")


async def check_config(directory: Path) -> None:
    configure_logging(logging.ERROR)
    files = {f".github/{path.name.lower()}": path for path in directory.glob(".github/*")}
    path = next((files[name] for name in CONFIG_NAMES if name in files), None)
    config = parse_config(path.read_bytes(), str(path)) if path else Config()
    click.echo(f"{path} is valid." if path else "There is no .github/cowhand.yml, so everything is inferred.")
    with tempfile.TemporaryDirectory() as home:
        settings = load_settings(home=home, database_url=None, redis_url=None, waiting_sandboxes=0)
        async with open_log(settings) as log:
            bot, session_id = Bot(settings, log, None), new_session_id()
            await start_session(bot, session_id, await open_remote(bot, str(directory)), "check", config)
            async with open_gateway(bot, "127.0.0.1", 0) as gateway:
                works = await try_config(settings, log, gateway, session_id, lambda line: click.echo(printable(line)))
    if not works:
        raise click.ClickException("This configuration does not work yet.")
    click.echo("This configuration works.")
