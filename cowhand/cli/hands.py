"""Remote hands: running one, and the register of them."""

import time

import click

from cowhand.cli.support import asynchronous, open_log, print_table


@click.command()
@click.option("--url", "urls", multiple=True, required=True, help="The bot's public URL. May be given for each bot.")
@asynchronous
async def hand(urls: tuple[str, ...]) -> None:
    """Serve sandboxes on this machine, by dialling out. The key is COWHAND_HAND_KEY.

    Example: cowhand hand --url https://cowhand.example.com
    """
    from urllib.parse import urlsplit

    from cowhand.config.settings import load_settings
    from cowhand.telemetry import configure_logging
    from worker.remote_hand import run_hand

    for url in urls:
        if urlsplit(url).scheme not in ("http", "https"):
            raise click.BadParameter(f"{url} must start with https:// or http://.", param_hint="--url")
    configure_logging()
    await run_hand(load_settings(with_app=False), list(urls))


@click.group()
def hands() -> None:
    """Add, list and revoke remote hands."""


@hands.command()
@click.argument("name")
@click.option("--repository", "repositories", multiple=True, required=True, help="Who may use it, such as acme/*.")
@click.option("--description", default="", help="What the model is told about it.")
@asynchronous
async def add(name: str, repositories: tuple[str, ...], description: str) -> None:
    """Register a hand, and print its key. Adding a name again replaces its key.

    Example: cowhand hands add gpu --repository acme/models --description "Has an A100"
    """
    from cowhand.store.remote_hands import register

    async with open_log() as log:
        click.echo(await log.database.write(lambda c: register(c, name, list(repositories), description)))


@hands.command("list")
@asynchronous
async def list_hands() -> None:
    """List the registered hands."""
    from sqlalchemy import select

    from cowhand.store.schema import hands as table

    async with open_log() as log:
        found = await log.database.read(lambda c: c.execute(select(table).order_by(table.c.name)).all())
    rows = [
        [each.name, f"{time.time() - each.seen_at:.0f} s ago" if each.seen_at else "never", each.repositories]
        for each in found
    ]
    print_table(["HAND", "SEEN", "REPOSITORIES"], rows)


@hands.command("revoke")
@click.argument("name")
@asynchronous
async def revoke_hand(name: str) -> None:
    """Revoke a hand's key, which cuts its connections within seconds."""
    from cowhand.store.remote_hands import revoke

    async with open_log() as log:
        if not await log.database.write(lambda c: revoke(c, name)):
            raise click.ClickException(f"There is no hand called {name}.")


COMMANDS = [hand, hands]
