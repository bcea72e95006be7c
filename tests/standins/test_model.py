import asyncio
import base64
import copy
import struct

import aiohttp
import anthropic
import pytest

from cowhand.testing.model import Fault, ModelStandIn, bash, call, in_order, refuse, say
from cowhand.testing.people import until

OPUS = "claude-opus-5-6"
COMPACT = ["compact-2026-09-04"]
MARK = {"type": "ephemeral"}
BASH = {"type": "bash_20250124", "name": "bash"}
LOOK = {"name": "look", "description": "Look.", "input_schema": {"type": "object"}}
SETUP = {"system": "Be brief. " * 300, "tools": [BASH, LOOK]}


@pytest.fixture
async def model():
    async with ModelStandIn(lambda request: bash("ls")) as model:
        yield model


@pytest.fixture
async def ask(model):
    http = anthropic.DefaultAsyncHttpxClient(verify=False)  # Loading certificates would be most of a test.
    async with anthropic.AsyncAnthropic(
        base_url=model.url, api_key=model.api_key, max_retries=0, http_client=http
    ) as client:

        async def ask(messages=None, **options):
            api = client.beta.messages if "betas" in options else client.messages
            options = {"model": OPUS, "max_tokens": 1000, "messages": messages or [user("Hi")]} | options
            async with api.stream(**options) as stream:
                return await stream.get_final_message()

        ask.client = client
        yield ask


def user(*content):
    return {"role": "user", "content": [text(part) if isinstance(part, str) else part for part in content]}


def assistant(*content):
    return user(*content) | {"role": "assistant"}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def use(id):
    return {"type": "tool_use", "id": id, "name": "bash", "input": {}}


def result(id, content="ok", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **fields}


def image(data, media_type="image/png"):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}


def png(side):
    return image(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", side, 1) + bytes(9))


def replayed(reply):
    return assistant(*(block.to_dict() for block in reply.content))


async def converse(ask, steps, messages=None, **options):
    messages = list(messages or [user("Fix it")])
    for _ in range(steps):
        reply = await ask(messages, **SETUP | options)
        messages += [replayed(reply), user(*(result(b.id) for b in reply.content if b.type == "tool_use"))]
    return messages


def without_thinking(messages, *steps):
    messages = copy.deepcopy(messages)
    for step in steps:
        del messages[2 * step + 1]["content"][0]
    return messages


async def test_a_script_plays_in_order_and_sees_the_conversation(model, ask):
    model.script = in_order(say("Looking.") + bash("ls") + call("look", tool_name="é"), lambda r: bash("pwd"))
    messages = await converse(ask, 2)
    assert [block["type"] for block in messages[1]["content"]] == ["thinking", "text", "tool_use", "tool_use"]
    assert messages[1]["content"][3]["input"] == {"tool_name": "é"}
    last = await ask(messages, **SETUP)
    assert (last.stop_reason, last.content[0].thinking, last.content[1].text) == ("end_turn", "", "Done.")
    seen = model.requests[1]
    assert (seen.step, seen.text, seen.last_text) == (1, "Fix it\nok\nok", "ok\nok")
    assert (seen.last_results, seen.tool_names, seen.system) == (
        ["ok"] * 2,
        ["bash", "look"],
        SETUP["system"],
    )


async def test_unstreamed_replies_match_and_get_fresh_ids(model, ask):
    streamed = await ask()
    whole = await ask.client.messages.create(model=OPUS, max_tokens=1000, messages=[user("Hi")])
    assert whole.content[1].input == streamed.content[1].input == {"command": "ls"}
    assert whole.content[1].id != streamed.content[1].id
    assert model.usage.output_tokens == 2 * whole.usage.output_tokens


async def test_slow_replies_overlap(model, ask):
    async def script(request):
        return say("Hi", delay=0.5, output_tokens=7)

    model.script, model.keep_requests = script, False
    await asyncio.wait_for(asyncio.gather(*(ask() for _ in range(40))), 19)  # one by one, they would take 20
    assert (model.usage.output_tokens, model.requests) == (280, [])


async def test_stop_reasons(model, ask):
    model.script = in_order(bash("echo " + "long " * 20).but(stop_reason="max_tokens"))
    cut = await ask()
    assert (cut.stop_reason, cut.content[1].input) == ("max_tokens", {})
    model.script = in_order(refuse("cyber"))
    assert (await ask()).stop_details.category == "cyber"
    model.script = in_order(say("", thinking="none"))
    assert (await ask()).content == []
    model.script = in_order(say("Wait", stop_reason="pause_turn"))
    assert (await ask([user("Hi"), replayed(await ask())])).stop_reason == "end_turn"


async def test_max_tokens_cuts_a_reply_and_bounds_its_bill(model, ask):
    model.script = in_order(bash("ls").but(output_tokens=5000))
    cut = await ask(max_tokens=1000)
    assert (cut.stop_reason, cut.usage.output_tokens, cut.content[1].input) == ("max_tokens", 1000, {})
    assert model.bill.dollars == pytest.approx((1000 * 20 + cut.usage.input_tokens * 4) / 1e6)


async def test_the_bill_follows_the_cache_the_region_and_long_prompts(model, ask):
    model.script, model.geography = in_order(say("Hi", output_tokens=0)), "us"
    for _ in range(2):
        await ask([user("x" * 800_000)], model="claude-haiku-5-5", cache_control=MARK | {"ttl": "1h"})
    assert model.bill.dollars == pytest.approx(model.requests[0].tokens * (0.1 * 2 + 0.01) * 5 * 1.1 / 1e6)


@pytest.mark.parametrize("stops", [False, True])
async def test_a_reply_that_is_hung_up_on_is_billed_whole_or_until_then(model, ask, stops):
    model.script, model.stops_at_hang_up = in_order(say("Slow", output_tokens=1000, pause=600)), stops
    asking = asyncio.create_task(ask())
    await until(lambda: model.bill.dollars)
    asking.cancel()
    await until(lambda: model.hang_ups)
    assert (model.bill.dollars < 0.01) == stops


async def test_the_window_cuts_a_reply_and_refuses_a_prompt(model, ask):
    model.window = 1000
    assert (await ask([user("x" * 3990)])).stop_reason == "model_context_window_exceeded"
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        await ask([user("x" * 4100)])
    assert (await ask.client.models.retrieve(OPUS)).max_input_tokens == 1000


CALLED = [user("Hi"), assistant(use("a"))]
NULLABLE = {"type": "object", "properties": {"a": {"type": "string", "nullable": True}}}
WIDE_JPEG = b"\xff\xd8\xff\xe0\0\x04ab\xff\xc0\0\x11\x08" + struct.pack(">HH", 1, 9000) + bytes(9)
WIDE_WEBP = b"RIFF\0\0\0\0WEBPVP8X" + bytes(8) + (9000).to_bytes(3, "little") * 2
REFUSED = [
    ("without a tool_result", {"messages": [*CALLED, user("Well?")]}),
    ("without a tool_result", {"messages": [*CALLED, user("First", result("a"))]}),
    ("unexpected", {"messages": [user(result("a"))]}),
    ("repeated", {"messages": [*CALLED, user(result("a"), result("a"))]}),
    ("unique", {"messages": [*CALLED, user(result("a")), assistant(use("a")), user(result("a"))]}),
    ("non-whitespace", {"messages": [user(" \n")]}),
    ("non-empty", {"messages": [user("Hi"), assistant(), user("Well?")]}),
    ("cannot be empty", {"messages": [*CALLED, user(result("a", "", is_error=True))]}),
    ("together", {"messages": [*CALLED, user(result("a", is_error=True, status="failed"))]}),
    ("end with a user", {"messages": [user("Hi"), assistant("Well")]}),
    ("system message", {"messages": [user("Hi"), {"role": "system", "content": "Note"}, user("Hi")]}),
    ("extra inputs", {"messages": [user(text("Hi", position=3))]}),
    ("100,000", {"messages": [{"role": "user", "content": "a"}] * 100_001}),
    ("malformed", {"messages": [{"content": "Hi"}]}),
    ("temperature", {"temperature": 1}),
    ("max_tokens", {"max_tokens": 128_001}),
    ("0 cannot be combined with stream", {"max_tokens": 0, "stream": True}),
    ("disabled", {"thinking": {"type": "disabled"}}),
    ("enabled", {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
    ("forced", {"tool_choice": {"type": "any"}}),
    ("must match", {"tools": [LOOK | {"name": "a.b"}]}),
    ("no schema", {"tools": [BASH | {"input_schema": {}}]}),
    ("nullable", {"tools": [LOOK | {"strict": True, "input_schema": NULLABLE}]}),
    ("at most 4", {"system": [text("a", cache_control=MARK)] * 4, "cache_control": MARK}),
    ("1h must not", {"system": [text("a", cache_control=MARK)], "cache_control": MARK | {"ttl": "1h"}}),
    ("on thinking", {"messages": [assistant({"type": "thinking", "thinking": "", "cache_control": MARK})]}),
    ("does not match", {"messages": [user(image(b"GIF89a" + bytes(20)))]}),
    ("8000 pixels", {"messages": [user(png(8001))]}),
    ("8000 pixels", {"messages": [user(image(WIDE_JPEG, "image/jpeg"))]}),
    ("8000 pixels", {"messages": [user(image(WIDE_WEBP, "image/webp"))]}),
    ("2000 pixels", {"messages": [user(*[png(2001)] * 21)]}),
    ("too many images", {"messages": [user(*[png(1)] * 601)]}),
    ("needs the beta", {"compaction": {"type": "summarize"}}),
]


@pytest.mark.parametrize(("reason", "body"), REFUSED, ids=[reason for reason, _ in REFUSED])
async def test_refuses_what_the_api_refuses(model, ask, reason, body):
    body = {"model": OPUS, "max_tokens": 9, "messages": [user("Hi")]} | body
    with pytest.raises(anthropic.BadRequestError, match=reason):
        await ask.client.post("/v1/messages", body=body, cast_to=object)
    assert (len(model.refusals), model.requests) == (1, [])


async def test_merges_messages_of_one_role(model, ask):
    await ask([*CALLED, assistant(use("b")), user(result("b")), user(result("a", [png(9)]), "More")])
    assert model.requests[0].last_results == ["ok", ""]
    assert 1600 < model.requests[0].tokens < 1700


async def test_checks_key_version_model_and_size(model, ask):
    good = {"x-api-key": model.api_key, "anthropic-version": "2026-10-21"}
    async with aiohttp.ClientSession() as http:
        for status, headers, data in [
            (401, good | {"x-api-key": "wrong"}, b"{}"),
            (400, {"x-api-key": model.api_key}, b"{}"),
            (400, good, b"{"),
            (404, good, b'{"model": "claude-none"}'),
        ]:
            async with http.post(f"{model.url}/v1/messages", headers=headers, data=data) as response:
                assert response.status == status
    with pytest.raises(anthropic.RequestTooLargeError):
        await ask([user("x" * 32 * 2**20)])


async def test_thinking_is_bound_to_all_before_it(ask):
    messages = await converse(ask, 3)
    trimmed = copy.deepcopy(messages)
    trimmed[2]["content"][0]["content"] = "[trimmed]"
    for edit in [
        {"system": "Other"},
        {"tools": [BASH, LOOK | {"description": "See."}]},
        {"messages": trimmed},
        {"messages": [user("A summary"), *messages[3:]]},
        {"messages": without_thinking(messages, 1)},
    ]:
        with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
            await ask(**{"messages": messages} | SETUP | edit)
    messages[1]["content"][0]["thinking"] = "Other"
    with pytest.raises(anthropic.BadRequestError, match="invalid signature"):
        await ask(messages, **SETUP)


async def test_some_changes_are_not_edits(model, ask):
    model.script = in_order(bash("ls").but(thinking="redacted"), call("look", a=1, b=2), bash("ls"))
    messages = await converse(ask, 3)
    assert messages[1]["content"][0]["type"] == "redacted_thinking"
    respelt = [{"role": "user", "content": "Fix it"}, *copy.deepcopy(messages[1:])]
    respelt[2]["content"][0] |= {"cache_control": MARK, "content": [text("ok")]}
    respelt[3]["content"][1]["input"] = {"b": 2, "a": 1}
    dropping = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    for change in [
        {"messages": respelt},
        {"tools": [LOOK, BASH | {"cache_control": MARK}]},
        {"output_config": {"effort": "max"}, "max_tokens": 500, "tool_choice": {"type": "none"}},
        *({"messages": without_thinking(messages, *steps)} for steps in [(0,), (2,), (0, 2), (0, 1, 2)]),
        {"model": "claude-sonnet-5-6", "system": "Other"},
        {"system": "Other", "thinking": dropping, "betas": ["thinking-binding-controls-2026-08-01"]},
    ]:
        assert (await ask(**{"messages": messages} | SETUP | change)).stop_reason == "end_turn"


@pytest.mark.parametrize("removed", [0, 1])
async def test_removed_thinking_cannot_come_back(ask, removed):
    messages = await converse(ask, 2)
    later = await converse(ask, 1, without_thinking(messages, removed))
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        await ask(messages + later[5:], **SETUP)


async def test_the_cache_reads_what_the_last_request_wrote(model, ask):
    messages = await converse(ask, 3, cache_control=MARK)
    sizes = [request.tokens for request in model.requests]
    assert (model.usage.input_tokens, model.usage.cache_creation_input_tokens) == (0, sizes[2])
    assert model.usage.cache_read_input_tokens == sizes[0] + sizes[1]
    for change in [{"model": "claude-sonnet-5-6"}, {"tools": [LOOK, BASH]}, {"cache_control": None}]:
        reply = await ask(messages, **SETUP | {"cache_control": MARK} | change)
        assert reply.usage.cache_read_input_tokens == 0


@pytest.mark.parametrize(("ttl", "seconds"), [("5m", 300), ("1h", 3600)])
async def test_a_hit_renews_an_entry_until_it_lapses(model, ask, ttl, seconds):
    hits = []
    for wait in [0, seconds - 20, seconds - 20, seconds + 1]:
        model.cache.advance(wait)
        usage = (await ask(cache_control=MARK | {"ttl": ttl}, **SETUP)).usage
        hits.append(usage.cache_read_input_tokens > 0)
    assert hits == [False, True, True, False]
    assert getattr(usage.cache_creation, f"ephemeral_{ttl}_input_tokens") == model.requests[0].tokens


async def test_the_cache_has_a_minimum_and_a_lookback(ask):
    assert (await ask(cache_control=MARK)).usage.cache_creation_input_tokens == 0
    await ask(cache_control=MARK, **SETUP)
    ids = [f"call{n}" for n in range(30)]
    for added, hit in [
        ([user(*["a"] * 19)], True),
        ([user(*["b"] * 20)], False),
        ([assistant(*map(use, ids)), user(*map(result, ids))], True),
    ]:
        usage = (await ask([user("Hi"), *added], cache_control=MARK, **SETUP)).usage
        assert (usage.cache_read_input_tokens > 0) == hit


async def test_a_compaction_block_replaces_exactly_what_it_summarised(model, ask):
    messages = await converse(ask, 3)
    reply = await ask(messages[:3], betas=COMPACT, compaction={"type": "summarize"}, **SETUP)
    assert (reply.stop_reason, reply.usage.input_tokens) == ("compaction", 0)
    assert reply.usage.iterations[0].input_tokens == model.requests[-1].tokens
    summary = replayed(reply)
    await converse(ask, 2, [summary, *messages[3:]], betas=COMPACT)
    assert model.requests[-1].lifetime_step == 4
    for reason, wrong in [
        ("bound to a different", [summary, *messages[5:]]),
        ("must come first", [user("Hi"), summary, user("Go on")]),
        ("invalid compaction", [user(summary["content"][0] | {"content": "Other"})]),
    ]:
        with pytest.raises(anthropic.BadRequestError, match=reason):
            await ask(wrong, betas=COMPACT, **SETUP)


async def test_compaction_can_fail_or_be_missing(model, ask):
    options = {"betas": COMPACT, "compaction": {"type": "summarize"}}
    model.summarize = lambda request: None
    assert (await ask(**options)).content == []
    with pytest.raises(anthropic.BadRequestError, match="without a tool_result"):
        await ask(CALLED, **options)
    model.offers_compaction = False
    with pytest.raises(anthropic.BadRequestError, match="unknown beta"):
        await ask(**options)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (Fault.rate_limited(7), (429, "rate_limit_error", None, "7")),
        (Fault.spend_limit(), (429, "rate_limit_error", "enforced_spend_limit_reached", None)),
        (Fault.server_error(), (500, "api_error", None, None)),
        (Fault.overloaded(), (529, "overloaded_error", None, None)),
        (Fault.unauthorized(), (401, "authentication_error", None, None)),
        (Fault.error_event(), (200, "overloaded_error", None, None)),
    ],
)
async def test_faults_reach_the_sdk_as_its_errors(model, ask, fault, expected):
    model.fail(fault, times=2)
    for _ in range(2):
        with pytest.raises(anthropic.APIStatusError) as caught:
            await ask()
        e = caught.value
        assert (e.status_code, e.type, e.error_code, e.response.headers.get("retry-after")) == expected
    assert ((await ask()).stop_reason, model.refusals) == ("tool_use", [])


async def test_broken_streams(model, ask):
    model.fault = lambda request: Fault.early_eof()
    reply = await ask()
    assert (reply.stop_reason, reply.content[1].input) == (None, {})
    model.fail(Fault.cut_connection())
    with pytest.raises(anthropic.APIConnectionError):
        await ask()
    model.fail(Fault.silence())
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(ask(), 0.1)


async def test_a_broken_script_fails_the_test_that_wrote_it():
    with pytest.raises(ZeroDivisionError):
        async with (
            ModelStandIn(lambda request: 1 / 0) as model,
            anthropic.AsyncAnthropic(base_url=model.url, api_key=model.api_key, max_retries=0) as client,
        ):
            with pytest.raises(anthropic.InternalServerError):
                await client.messages.create(model=OPUS, max_tokens=9, messages=[user("Hi")])
