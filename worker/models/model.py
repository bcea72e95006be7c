"""One request to Claude: checked against the caps, streamed, billed, and tried again or parked if it fails."""

import asyncio
import json
import random
import time
from collections import Counter
from typing import Any, Protocol

import anthropic
from anthropic.lib.streaming import BetaAsyncMessageStreamManager
from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent
from pydantic_core import to_json
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random

from cowhand import events as e
from cowhand.config.settings import Settings
from cowhand.errors import Failure, Park
from cowhand.session.state import State
from cowhand.store.money import PROMPT_TOKENS, REGIONAL_FACTOR, cost_of, price_of
from cowhand.telemetry import SECONDS, logger, record_error
from worker.models.context import BYTES_PER_TOKEN, Context
from worker.models.failures import Outage, explain
from worker.models.replies import MALFORMED, is_usable, is_well_formed

MAX_TOKENS = 64_000
MAX_TOKENS_AFTER_A_CUT = 128_000
DEADLINE_SECONDS = 3600
TOKENS_A_SECOND = 50  # thinking and unfinished arguments are billed, though not sent
MOST_OUTAGES = 20  # in a row, which takes about an hour
MOST_CACHE_MISSES = 3
CACHE = {"type": "ephemeral"}
COMPACTION_BETA = "compact-2026-09-04"


class Asker(Protocol):
    """What a request needs of the session that makes it."""

    settings: Settings
    state: State
    draft: str

    async def check_budget(self) -> None: ...

    async def emit(self, *new: e.Event) -> None: ...


class Model:
    def __init__(self, client: anthropic.AsyncAnthropic) -> None:
        self.client = client
        self._messages = client.beta.messages
        self._turnstile = asyncio.Lock()

    async def ask(self, session: Asker, context: Context, messages: list[e.Json], **options: Any) -> e.AgentMessage:
        """The caller logs the reply, which is what charges for it."""
        try:
            reply = await self._attempt(session, context, _request(session, context, messages) | options)
        except Outage as outage:
            if context.outages >= MOST_OUTAGES:
                raise Failure("model", f"The model stayed unavailable: {outage}.") from outage
            seconds = max(min(300, 2**context.outages) * random.uniform(1, 1.3), outage.retry_after or 0)
            raise Park(min(seconds, 3600), f"The model is unavailable: {outage}.", is_outage=True) from outage
        if context.cache_misses + 1 >= MOST_CACHE_MISSES and not reply.usage["cache_read_input_tokens"]:
            logger.warning("prompt cache unused", model=reply.model, requests=context.cache_misses + 1)
        return reply

    @retry(
        retry=retry_if_exception(lambda error: isinstance(error, Outage) and error.retry_after is None),
        wait=wait_random(0.2, 0.4),
        stop=stop_after_attempt(2),
        reraise=True,
    )
    async def _attempt(self, session: Asker, context: Context, request: e.Json) -> e.AgentMessage:
        price = price_of(request["model"], session.settings)
        await session.check_budget()
        # One commit can let hundreds of sessions go on at once. Their requests start one by one, with
        # everything else getting a turn in between. Any wait after this would bunch them up again.
        async with self._turnstile:
            await asyncio.sleep(0)
        arrival = Arrival(context.tokens)

        def bill() -> dict[str, Any]:
            usage, seconds = arrival.usage(), time.monotonic() - arrival.began
            SECONDS.labels("model").observe(seconds)
            cost = cost_of(usage, price) * (REGIONAL_FACTOR if self._is_regional(request["model"], arrival) else 1)
            return {"model": request["model"], "usage": usage, "cost": cost, "seconds": seconds}

        is_reply = False
        try:
            await self._stream(session, request, arrival)
            is_reply = arrival.is_whole or arrival.is_garbled
        except Exception as error:
            record_error("model", error)
            if not (is_reply := arrival.is_whole):  # a connection may break after the reply's end
                raise explain(error, context) from error
        finally:
            session.draft = ""
            if arrival.message and not is_reply:
                await session.emit(e.Charge(**bill()))
        message = arrival.message
        if not message or not is_reply:
            record_error("model", outage := Outage("its reply broke off"))
            raise outage
        blocks = [each.to_dict() for each in message.content if each.type != "text" or each.text.strip()]
        content = json.loads(_whole_characters(json.dumps(blocks, ensure_ascii=False)))
        stop_reason = MALFORMED if arrival.is_garbled or not is_well_formed(content) else message.stop_reason or ""
        return e.AgentMessage(
            content=content,
            stop_reason=stop_reason,
            read=context.position,
            discarded=not is_usable(stop_reason, content),
            refusal=getattr(message.stop_details, "category", None),
            **bill(),
        )

    def _is_regional(self, model: str, arrival: "Arrival") -> bool:
        if isinstance(self.client, anthropic.AsyncAnthropicVertex):
            return self.client.region != "global"
        geography = arrival.message and arrival.message.usage.inference_geo
        return geography == "us" or (".anthropic." in model and not model.startswith("global."))

    def _open(self, request: e.Json) -> BetaAsyncMessageStreamManager[Any]:
        # The clouds' clients rewrite the body. Otherwise it is encoded here, five times as fast as the SDK
        # does it, which is most of a step's time in a long session.
        if type(self.client) is not anthropic.AsyncAnthropic or "extra_body" in request:
            return self._messages.stream(**request)
        body = {name: value for name, value in request.items() if name != "betas"} | {"stream": True}
        answer = self.client.post(
            "/v1/messages?beta=true",
            content=to_json(body),
            options={"headers": {"anthropic-beta": ",".join(request["betas"])} if "betas" in request else {}},
            cast_to=BetaMessage,
            stream=True,
            stream_cls=anthropic.AsyncStream[BetaRawMessageStreamEvent],
        )
        return BetaAsyncMessageStreamManager(answer)

    async def _stream(self, session: Asker, request: e.Json, arrival: "Arrival") -> None:
        async with asyncio.timeout(DEADLINE_SECONDS), self._open(request) as stream:
            try:
                async for event in stream:
                    arrival.message = stream.current_message_snapshot
                    arrival.is_whole |= event.type == "message_stop"
                    if event.type == "content_block_delta":
                        arrival.characters += sum(len(getattr(event.delta, name, "")) for name in Arrival.OUTPUT)
                    elif event.type == "text":
                        session.draft += _whole_characters(event.text)
            except ValueError:  # the SDK cannot parse a tool's input
                arrival.is_garbled = True


class Arrival:
    """As much of a reply as has come."""

    OUTPUT = ("text", "thinking", "partial_json")

    def __init__(self, expected_prompt_tokens: int) -> None:
        self.expected_prompt_tokens = expected_prompt_tokens
        self.began = time.monotonic()
        self.message: BetaMessage | None = None
        self.characters = 0
        self.is_whole = self.is_garbled = False

    def usage(self) -> dict[str, int]:
        assert self.message
        usage: Counter[str] = Counter()
        parts: list[Any] = [*(self.message.usage.iterations or ())] or [self.message.usage]
        for part in parts:
            usage.update({kind: getattr(part, kind, None) or 0 for kind in (*PROMPT_TOKENS, "output_tokens")})
        # The final count comes at a stream's end, so one that breaks off is charged by estimate.
        if not self.is_whole:
            unseen = min(MAX_TOKENS, int((time.monotonic() - self.began) * TOKENS_A_SECOND))
            usage["output_tokens"] = max(usage["output_tokens"], self.characters // BYTES_PER_TOKEN, unseen)
        if not any(usage[kind] for kind in PROMPT_TOKENS):
            usage["input_tokens"] = self.expected_prompt_tokens
        return dict(usage)


def _request(session: Asker, context: Context, messages: list[e.Json]) -> e.Json:
    state, settings = session.state, session.settings
    was_cut = any(reply.stop_reason == "max_tokens" for reply in context.discards)
    request = {
        "model": state.forked_model or state.config.model or settings.model,
        "max_tokens": MAX_TOKENS_AFTER_A_CUT if was_cut else MAX_TOKENS,
        "system": [{"type": "text", "text": context.prompt.system, "cache_control": CACHE}],
        "tools": context.prompt.tools,
        "messages": messages,
    }
    if settings.model_provider in ("bedrock", "vertex"):  # a marked block is the form that every platform takes
        *earlier, last = messages[-1]["content"]
        request["messages"] = [*messages[:-1], messages[-1] | {"content": [*earlier, last | {"cache_control": CACHE}]}]
    else:
        request["cache_control"] = CACHE
    if state.config.effort:
        request["output_config"] = {"effort": state.config.effort}
    if context.opens_with_api_summary:
        request["betas"] = [COMPACTION_BETA]
    return request


def _whole_characters(text: str) -> str:
    """Half of a surrogate pair can be neither stored nor sent back."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
