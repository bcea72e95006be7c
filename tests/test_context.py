"""Log to context, for any interleaving: append-only, the same after a wake, and within the API's rules."""

import random

import pytest

from cowhand import events as e
from cowhand.testing.model import Request, bash, rules, say, wire
from cowhand.testing.model.prompt import Prompt
from worker.harness.replay import seen_at
from worker.models.context import Context
from worker.models.replies import consequences, is_usable

PROMPT = e.AgentPrompt(system="Work.", tools=[], output_limit=40)
REPLIES = [
    say("Done."),
    bash("a"),
    say("Two.") + bash("a") + bash("b"),
    bash("a").but(thinking="redacted"),
    bash("a").but(thinking="none"),
    say("Wait.", stop_reason="pause_turn"),
    say(""),
    bash("a").but(stop_reason="max_tokens"),
    say("No.", stop_reason="refusal"),
]


def accept(messages, **options):
    body = {"model": rules.STRICTEST_MODEL, "max_tokens": 1000, "system": PROMPT.system, "messages": messages}
    request = Request(body | options, {"anthropic-beta": rules.COMPACTION_BETA}, 0)
    rules.check(request)
    prompt = Prompt(request)
    assert messages[-1]["role"] == "user" or prompt.paused or options
    return request, prompt


class Simulation:
    def __init__(self, seed):
        self.random, self.events, self.context = random.Random(seed), [], Context(PROMPT)
        self.sent, self.unread, self.requests = [], [], {}
        self.log(PROMPT)

    async def get_events(self, session_id, start, stop, types=None):
        return [each for each in self.events[start - 1 : stop - 1] if types is None or type(each) in types]

    def log(self, *events):
        for event in events:
            self.events.append(event)
            event.position = len(self.events)

    def maybe_input(self):
        while self.random.random() < 0.25:
            self.unread.append(text := f"<input {len(self.events)}>")
            self.log(self.random.choice([e.UserMessage(author="a", text=text), e.SystemMessage(text=text)]))

    async def step(self):
        context, chance = self.context, self.random.random()
        self.maybe_input()
        context.add(self.events[context.position :])
        woken = await Context.load(self, "", {each.type: each.position for each in self.events}, len(self.events))
        assert (woken.request(), woken.open_calls) == (context.request(), context.open_calls)
        if chance < 0.1:
            self.log(e.UserInterrupt(reason="stop"), e.StatusIdle(stop_reason="stopped"))
        elif context.open_calls:
            output = self.random.choice(["", " \n", "ok", "long " * 50])
            self.log(e.ToolResult(tool_use_id=context.open_calls[0].id, content=output, is_error=chance < 0.4))
        elif context.needs_reply and chance < 0.17:
            self.log(e.ThinkingDropped())
            self.sent = []
        elif context.needs_reply and chance < 0.3 and context.can_shrink:
            self.compact()
        elif context.needs_reply:
            self.ask()

    def compact(self):
        _, prompt = accept(self.context.request(self.context.answered), compaction={"type": "summarize"})
        block = self.random.choice([prompt.compaction_block("Summary."), None])
        self.maybe_input()
        method = "api" if block else "summary"
        self.log(e.ContextCompacted(method=method, block=block, text="Compacted.", read=self.context.answered))
        self.sent = []

    def ask(self):
        messages, seen = self.context.request(), list(self.unread)
        request, prompt = accept(messages)
        blocks = [(each["role"], block) for each in messages for block in each["content"]]
        assert blocks[: len(self.sent)] == self.sent
        assert all(request.text.count(text) == 1 for text in seen)
        message = wire.message_for(self.random.choice(REPLIES), request, prompt, {}, 10**6)
        content, stop_reason = message["content"], message["stop_reason"]
        usable = is_usable(stop_reason, content)
        reply = e.AgentMessage(
            content=content, stop_reason=stop_reason, read=self.context.position, discarded=not usable
        )
        self.maybe_input()
        self.log(reply, *consequences(reply))
        self.requests[reply.position], self.sent = messages, blocks
        self.unread = self.unread[len(seen) * usable :]


@pytest.mark.parametrize("first_seed", [0, 1000])
async def test_any_interleaving(first_seed):
    results = 0
    for seed in range(first_seed, first_seed + 100):
        simulation = Simulation(seed)
        for _ in range(80):
            await simulation.step()
        assert simulation.requests, seed
        results += sum(isinstance(event, e.ToolResult) for event in simulation.events)
        for position, messages in simulation.requests.items():
            assert (await seen_at(simulation, "", position))["messages"] == messages, seed
    assert results > 100
