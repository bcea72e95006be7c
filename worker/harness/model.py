"""One request to Claude, and what to do about each way in which it can fail."""

import asyncio
import random
import time
from collections import Counter
from contextlib import suppress
from typing import Any

import anthropic
import httpx2
from anthropic.types.beta import BetaMessage
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_random

from cowhand import events as e
from cowhand.errors import Failure, Misconfigured
from cowhand.money import PROMPT_TOKENS, cost_of, price_of
from cowhand.service import tls_context
from cowhand.settings import Price, Settings
from cowhand.telemetry import SECONDS, logger, record_error
from worker.harness.context import Context
from worker.harness.replies import is_usable
from worker.session import LeasedSession, Park

MAX_TOKENS = 64_000
MAX_TOKENS_AFTER_A_CUT = 128_000
DEADLINE_SECONDS = 3600
MOST_OUTAGES = 20
CACHE = {"type": "ephemeral"}
COMPACTION_BETA = "compact-2026-09-04"
PASSING_TYPES = ("overloaded_error", "api_error", "rate_limit_error", "timeout_error")
CLIENTS = {
    "anthropic": "AsyncAnthropic",
    "bedrock": "AsyncAnthropicBedrock",
    "vertex": "AsyncAnthropicVertex",
    "foundry": "AsyncAnthropicFoundry",
}


class PromptTooLong(Exception):
    pass


class StaleThinking(Exception):
    pass


class Outage(Exception):
    def __init__(self, cause: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def open_client(settings: Settings) -> anthropic.AsyncAnthropic:
    try:
        client: anthropic.AsyncAnthropic = getattr(anthropic, CLIENTS[settings.model_provider])(
            max_retries=0,  # the SDK would sleep through any retry-after, holding the worker
            timeout=httpx2.Timeout(settings.model_idle_seconds, connect=10),
            http_client=anthropic.DefaultAsyncHttpxClient(verify=tls_context(settings.ca_file)),
        )
    except (anthropic.AnthropicError, ValueError) as error:
        raise Misconfigured(f"Cannot use {settings.model_provider}: {error}") from None
    if settings.model_provider == "anthropic" and not (client.api_key or client.auth_token):
        raise Misconfigured("Set ANTHROPIC_API_KEY.")
    return client


class Model:
    def __init__(self, client: anthropic.AsyncAnthropic) -> None:
        self.client = client
        self._messages = client.beta.messages

    async def ask(
        self, session: LeasedSession, context: Context, messages: list[e.Json], **options: Any
    ) -> e.AgentMessage:
        config = session.state.config
        model = config.model or session.settings.model
        price = price_of(model, session.settings)
        if config.effort:
            options["output_config"] = {"effort": config.effort}
        if "compaction" in options or messages[0]["content"][0]["type"] == "compaction":
            options["betas"] = [COMPACTION_BETA]
        was_cut = any(reply.stop_reason == "max_tokens" for reply in context.discards)
        options |= {
            "model": model,
            "max_tokens": MAX_TOKENS_AFTER_A_CUT if was_cut else MAX_TOKENS,
            "system": [{"type": "text", "text": context.prompt.system, "cache_control": CACHE}],
            "tools": context.prompt.tools,
            "messages": messages,
            "cache_control": CACHE,
        }
        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, Outage) and error.retry_after is None),
            wait=wait_random(0.2, 0.4),
            stop=stop_after_attempt(2),
            reraise=True,
        )
        try:
            return await retrying(self._attempt, session, context, options, price)
        except Outage as outage:
            if context.outages >= MOST_OUTAGES:
                raise Failure("model", f"The model stayed unavailable: {outage}.") from outage
            seconds = outage.retry_after or min(300, 2**context.outages) * random.uniform(1, 1.3)
            raise Park(min(seconds, 3600), f"The model is unavailable: {outage}.", is_outage=True) from outage

    async def _attempt(
        self, session: LeasedSession, context: Context, request: dict[str, Any], price: Price
    ) -> e.AgentMessage:
        started, message, is_whole = time.monotonic(), None, False
        try:
            async with asyncio.timeout(DEADLINE_SECONDS), self._messages.stream(**request) as stream:
                async for event in stream:
                    message, is_whole = stream.current_message_snapshot, event.type == "message_stop"
                    if event.type == "text":
                        session.draft = event.snapshot
            if message is None or not is_whole:
                raise Outage("its reply broke off")
        except (anthropic.APIError, httpx2.TransportError, TimeoutError, Outage) as error:
            record_error("model", error)
            raise _explain(error, context) from error
        finally:
            session.draft = ""
            if message is not None and not is_whole:
                await session.emit(e.Charge(**_bill(message, request["model"], price, started)))
        content = [each.to_dict() for each in message.content if each.type != "text" or each.text.strip()]
        stop_reason = message.stop_reason or ""
        return e.AgentMessage(
            content=content,
            stop_reason=stop_reason,
            read=context.position,
            discarded=not is_usable(stop_reason, content),
            refusal=getattr(message.stop_details, "category", None),
            **_bill(message, request["model"], price, started),
        )


def _bill(message: BetaMessage, model: str, price: Price, started: float) -> dict[str, Any]:
    usage: Counter[str] = Counter()
    for part in [*(message.usage.iterations or ())] or list[Any]([message.usage]):
        usage.update({kind: getattr(part, kind, None) or 0 for kind in (*PROMPT_TOKENS, "output_tokens")})
    if usage["input_tokens"] > 20_000 and not usage["cache_read_input_tokens"]:
        logger.warning("prompt cache unused", model=model)
    seconds = time.monotonic() - started
    SECONDS.labels("model").observe(seconds)
    return {"model": model, "usage": dict(usage), "cost": cost_of(usage, price), "seconds": seconds}


def _explain(error: Exception, context: Context) -> Exception:
    if isinstance(error, Outage):
        return Outage(str(error))
    if not isinstance(error, anthropic.APIStatusError):
        is_timeout = isinstance(error, TimeoutError | anthropic.APITimeoutError | httpx2.TimeoutException)
        return Outage("it went silent" if is_timeout else "the connection failed")
    status, text = error.status_code, error.api_message or error.message
    if error.error_code == "enforced_spend_limit_reached":
        next_step = "Have the operator raise it, then comment `/cowhand retry`."
        return Failure("model", "The Anthropic account has reached its spend limit.", next_step)
    if error.type in PASSING_TYPES or status in (408, 409, 429) or status >= 500:
        retry_after = None
        with suppress(KeyError, ValueError):
            retry_after = float(error.response.headers["retry-after"])
        return Outage(error.type or f"HTTP {status}", retry_after)
    if status == 413 or "prompt is too long" in text.lower():
        return PromptTooLong()
    if status == 400 and "thinking" in text and not context.dropped_thinking and context.messages:
        return StaleThinking()
    if status in (401, 403):
        next_step = "Have the operator check the model's key, then comment `/cowhand retry`."
        return Failure("model", f"The model's API refused Cowhand's credentials ({status}).", next_step)
    return Failure("model", f"The model's API refused the request ({status}): {text}")
