"""Whether this machine could run a session."""

import secrets
from dataclasses import replace

import anthropic

from cowhand.config.settings import Settings
from cowhand.errors import Failure, Misconfigured
from cowhand.store.money import price_of
from worker.app import first_working_provider
from worker.environment.infer import DEFAULT_IMAGE
from worker.models.clients import open_client
from worker.sandbox.fleet import limits
from worker.sandbox.link import Link
from worker.sandbox.provider import SandboxError

MODEL_REMEDIES = {
    401: "The key was refused. Check ANTHROPIC_API_KEY, or your cloud's credentials.",
    403: "These credentials may not use this model. Grant it, or set COWHAND_MODEL.",
    404: "There is no such model for these credentials. Set COWHAND_MODEL.",
}


async def check_model(settings: Settings) -> str:
    """Sends one request of a few tokens."""
    try:
        price_of(settings.model, settings)
        async with open_client(settings) as client:
            await client.messages.create(
                model=settings.model, max_tokens=16, messages=[{"role": "user", "content": "Say OK."}], timeout=60
            )
    except Failure as failure:
        raise Misconfigured(f"{failure} {failure.next_step}") from None
    except anthropic.APIStatusError as error:
        said = f"{settings.model}: {error.api_message or error.message}"
        raise Misconfigured(f"{MODEL_REMEDIES.get(error.status_code, '')} ({said})".strip()) from None
    except anthropic.APIError:
        raise Misconfigured("No answer. Check ANTHROPIC_BASE_URL, HTTPS_PROXY and COWHAND_CA_FILE.") from None
    except Misconfigured:
        raise
    except Exception as error:  # each cloud's library has errors of its own, whose text may quote a credential
        raise Misconfigured(f"{type(error).__name__}. Check your credentials for {settings.model_provider}.") from None
    return f"{settings.model} answers"


async def check_sandbox(settings: Settings, recorded: str | None = None) -> str:
    provider = await first_working_provider(settings, secrets.token_hex(6), settings.sandbox or recorded)
    image = settings.sandbox_image or DEFAULT_IMAGE
    try:
        handle = await provider.provision(replace(limits(settings), image=image))
        try:
            link = await Link.open(await provider.connect(handle), 0, {})
            result = await link.run("git --version")
            await link.close()
        finally:
            await provider.destroy(handle)
    except SandboxError as error:
        raise Misconfigured(f"{provider.name}: {error}") from None
    if result.exit_code:
        raise Misconfigured(f"A {provider.name} sandbox starts, but git does not run in it: {result.output[:200]}")
    return f"{provider.name} ran a command" + (
        f" in {image}" if provider.name == "docker" else ", with this machine's tools"
    )
