"""The operator's OAuth sign-in, at a terminal."""

import asyncio
import secrets
import sys
import threading
from concurrent.futures import Future

import click
from mcp.client.oauth import OAuthError, PreRegistrationRequiredError, authorize_in_browser

from bot.gateway.mcp.oauth import oauth
from bot.vault.entries import HttpServer
from bot.vault.scrub import Scrubber
from bot.vault.store import Vault
from cowhand.config.settings import Settings
from cowhand.errors import Misconfigured


async def sign_in(settings: Settings, vault: Vault, name: str, port: int, paste: bool) -> None:
    server = await vault.entry(name)
    if not isinstance(server, HttpServer) or server.auth != "oauth":
        raise Misconfigured(f"{name} was not added with `cowhand vault add mcp --auth oauth`.")
    try:
        auth = oauth(settings, vault, name, server, f"http://127.0.0.1:{port}/{{issuer_hash}}/callback")
        if paste:
            flow = secrets.token_hex(16)
            await _show((await auth.start_authorization(session_id=flow)).url)
            click.echo("The last page will not load. Paste its address here:")
            await auth.finish_authorization((await _read_line()).strip(), session_id=flow)
        else:
            await authorize_in_browser(auth, open_url=_show)
    except PreRegistrationRequiredError as error:
        raise Misconfigured(
            f"Register an OAuth client at {error.issuer} with the redirect URI {error.redirect_uri}, and add "
            f"{name} again with --client-id and --issuer."
        ) from None
    except (OAuthError, ValueError) as error:
        raise Misconfigured(Scrubber(server.secret).text(f"The sign-in failed: {error}")) from None


async def _show(url: str) -> None:
    click.echo(f"Open this in a browser: {url}")


async def _read_line() -> str:
    """In a daemon thread, so that Ctrl-C need not wait for a line."""
    line: Future[str] = Future()
    threading.Thread(target=lambda: line.set_result(sys.stdin.readline()), daemon=True).start()
    return await asyncio.wrap_future(line)
