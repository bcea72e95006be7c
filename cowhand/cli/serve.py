"""The commands that keep running."""

from contextlib import suppress

import click

from cowhand.cli.support import asynchronous, open_log
from cowhand.errors import Misconfigured

GATEWAY_PORT = 8081


async def _serve_forever(**addresses: str) -> None:
    import asyncio
    import gc

    from cowhand.telemetry import logger

    # Full collections of all that start-up has loaded would otherwise stall every session at once.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    logger.info("ready", **addresses)
    with suppress(asyncio.CancelledError):  # a signal is how a server is meant to end
        await asyncio.Event().wait()


@click.command()
@asynchronous
async def up() -> None:
    """Run a bot and a worker in one process. The first time, this sets up the GitHub App."""
    from cowhand.cli.stack import open_stack
    from cowhand.config.settings import load_settings
    from cowhand.telemetry import configure_logging

    configure_logging()
    settings = load_settings()
    if not (settings.app_id or settings.private_key_file or settings.webhook_secret):
        from cowhand.cli.first_run import set_up

        await set_up(settings)
        settings = load_settings()
    async with open_log(settings) as log, open_stack(settings, log) as stack:
        await _serve_forever(url=stack.url, gateway=stack.gateway)


@click.command()
@asynchronous
async def bot() -> None:
    """Run the side that faces GitHub and holds the secrets."""
    from bot.app import open_bot
    from cowhand.config.settings import load_settings
    from cowhand.telemetry import configure_logging

    configure_logging()
    settings = load_settings()
    internal_port = GATEWAY_PORT if settings.internal_port is None else settings.internal_port
    async with (
        open_log(settings) as log,
        open_bot(settings, log) as runtime,
        runtime.open_gateway(settings.host, internal_port) as gateway,
        runtime.open_front() as url,
    ):
        await _serve_forever(url=url, gateway=gateway)


@click.command()
@asynchronous
async def worker() -> None:
    """Run sessions. It needs the database, the gateway and a model key, but no GitHub secret."""
    from cowhand.config.settings import load_settings
    from cowhand.service import internal_app, serving
    from cowhand.telemetry import configure_logging
    from worker.app import open_worker

    configure_logging()
    settings = load_settings(with_app=False)
    if not settings.gateway_url:
        raise Misconfigured("Set COWHAND_GATEWAY_URL.")
    async with (
        open_log(settings) as log,
        open_worker(settings, log, settings.gateway_url),
        serving(internal_app(log.database), settings.host, settings.internal_port or 0) as url,
    ):
        await _serve_forever(url=url)


COMMANDS = [up, bot, worker]
