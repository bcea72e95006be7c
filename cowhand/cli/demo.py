"""The whole real stack, against the stand-ins, on a small repository with a real bug."""

import asyncio
import logging
import os
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import click

from cowhand.cli.display import show_turn
from cowhand.cli.stack import open_stack
from cowhand.cli.support import open_log
from cowhand.log import Log, Session
from cowhand.settings import load_settings
from cowhand.telemetry import configure_logging
from cowhand.testing import story
from cowhand.testing.github import GitHubStandIn
from cowhand.testing.model import ModelStandIn
from cowhand.testing.people import Person, until
from cowhand.timeline import printable


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True, fg="magenta")


async def run_demo(live: bool) -> None:
    configure_logging(logging.ERROR)
    click.echo("GitHub is a stand-in on this machine. The bot, worker, log, git and sandbox are the real ones.")
    click.echo(
        "The model is Claude." if live else "The model is SCRIPTED, and its cost is not real. --live uses Claude."
    )
    async with AsyncExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cowhand-demo-")))
        github = await stack.enter_async_context(GitHubStandIn(root / "github"))
        repo = await github.add_repository("acme/widgets", source=story.SAMPLE)
        # Nothing of a real deployment's, such as its database, may reach the demo.
        kept = ("COWHAND_SANDBOX", "COWHAND_CA_FILE", *(("COWHAND_MODEL", "COWHAND_PRICES") if live else ()))
        for name in [name for name in os.environ if name.startswith("COWHAND_") and not name.startswith(kept)]:
            del os.environ[name]
        os.environ.update(github.env)
        if not live:
            os.environ.pop("ANTHROPIC_AUTH_TOKEN", None)
            os.environ.update((await stack.enter_async_context(ModelStandIn(story.script))).env)
        settings = load_settings(home=root / "home", port=0, checks_grace_seconds=0.5, waiting_sandboxes=0)
        log = await stack.enter_async_context(open_log(settings))
        cowhand = await stack.enter_async_context(open_stack(settings, log))
        stack.push_async_callback(cowhand.worker.runtime.fleet.clear)
        github.webhook_url = f"{cowhand.url}/webhook"
        await _play(Person(github, "maintainer", repo), log)


async def _play(maintainer: Person, log: Log) -> None:
    heading(f'A maintainer opens "{story.TITLE}" and labels it `cowhand`')
    issue = await maintainer.open_issue(story.TITLE, story.BODY, labels=["cowhand"])
    alias = f"{maintainer.repo.installation_id}/{maintainer.repo.id}#{issue}"
    session: Session = await until(lambda: log.find_session(alias))
    position = await _show(maintainer, log, session.id, 1, issue)
    pull = (await maintainer.get("pulls"))[0]["number"]

    heading(f"The maintainer reviews #{pull}: “{story.NOTE}”")
    path, line = await maintainer.first_added_line(pull)
    await maintainer.review(pull, notes=[{"path": path, "line": line, "body": story.NOTE}])
    await _show(maintainer, log, session.id, position, pull)
    for note in (await maintainer.get(f"pulls/{pull}/comments"))[1:]:
        heading("The reply to the note")
        click.echo(printable(note["body"].rpartition("<!--")[0].strip()))

    found = await maintainer.get(f"pulls/{pull}")
    heading(f"Pull request #{pull}: {printable(found['title'])}")
    click.echo(printable(found["body"]) + "\n")
    for text in printable(await maintainer.diff(pull)).splitlines():
        click.secho(text, fg={"+": "green", "-": "red"}.get(text[:1]))


async def _show(maintainer: Person, log: Log, session_id: str, start: int, thread: int) -> int:
    """Shows the work and then the status comment. Returns where the log goes on."""

    async def settled() -> str | None:
        state = (await log.get_session(session_id)).state
        if state.status != "idle":
            return "again"
        if not state.pulls or state.stop_reason != "end_turn":
            await asyncio.sleep(1)
            raise click.ClickException(f"The turn left no finished pull request.\n{await maintainer.status(thread)}")
        return (
            status if "Ready for review" in (status := await maintainer.status(thread)) and "Passed" in status else None
        )

    status = "again"
    while status == "again":
        start = (await show_turn(log, session_id, start)).position + 1
        status = await until(settled)
    heading(f"The status comment on #{thread}")
    click.echo(printable(status))
    return (await log.get_session(session_id)).position + 1
