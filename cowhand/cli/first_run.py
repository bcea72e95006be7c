"""What `cowhand up` does while there is no App."""

import click

from bot.web.setup import Setup
from cowhand.config.settings import Settings
from cowhand.service import outbound_http, serving
from worker.diagnosis import check_model, check_sandbox


async def set_up(settings: Settings) -> None:
    async with outbound_http(settings) as http:
        setup = Setup(settings, http, {"Model": check_model, "Sandbox": check_sandbox})
        try:
            async with serving(setup.application(), settings.host, settings.port) as url:
                local = url.replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]")
                setup.base_url = (settings.public_url or local).rstrip("/")
                click.echo("There is no GitHub App yet. To set one up, open this link, which works once:\n")
                click.echo(f"    {setup.base_url}/setup?token={setup.link_token}\n")
                await setup.finished.wait()
        finally:
            await setup.close()
