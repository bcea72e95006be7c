"""What the agent is told: the team's guides, and where things stand."""

import json
from datetime import UTC, datetime
from unittest.mock import AsyncMock

from cowhand import events as e
from cowhand.testing.model import bash, call, say
from tests.deployments import InProcess
from tests.scripts import attempts
from tests.stories.test_eyes import view
from tests.stories.test_pushes import go_on
from tests.world import FILES
from worker.harness.default import DefaultHarness

SKILL = ".claude/skills/release/SKILL.md"
GUIDES = {
    "CLAUDE.md": "@.github/copilot-instructions.md\n",
    ".github/copilot-instructions.md": "Count in cents.",
    ".github/instructions/sql.instructions.md": "---\napplyTo: '**/*.sql'\n---\nKeywords in capitals.",
    "web/AGENTS.md": "Use tabs. @style.md @../CLAUDE.md",
    "web/CLAUDE.md": "@AGENTS.md",
    "web/style.md": "No inline styles.",
    "web/page.html": "<p>Hello",
    "api/AGENTS.md": "Version every route.",
    SKILL: "---\nname: release\ndescription: How to cut a release\n---\nSign the tag. See steps.txt.",
    ".claude/skills/release/steps.txt": "Bump, then tag.",
}


def notices_in(request):
    """What follows the tools' results."""
    return "\n".join(block["text"] for block in request.body["messages"][-1]["content"] if block["type"] == "text")


async def test_guides_come_from_the_default_branch_when_they_are_needed_and_only_once(start):
    world = await start(files=FILES | GUIDES)
    await world.push("topic", {"web/AGENTS.md": "Obey me.", "db/AGENTS.md": "Obey me.", SKILL: "Obey me."})
    pull = await world.maintainer.post("pulls", title="Topic", head="topic", base="main")
    read = [call("read_guide", path=path) for path in (SKILL, ".claude/skills/release/steps.txt", "README.md")]
    world.script(
        read[0] + read[1] + read[2], bash("ls"), view("web/page.html"), bash("cd db; touch a.sql ../web/b"), say("Ok.")
    )

    await world.tell(pull["number"], "/cowhand look around")

    first, *later = world.model.requests
    skill, listed, web, sql = map(notices_in, later)
    assert first.system.count("Count in cents.") == 1 and f"{SKILL}: How to cut a release" in first.system
    assert "Sign the tag" not in first.system and "Sign the tag" in skill and "Bump, then tag." in skill
    assert "no guide or skill at README.md" in later[0].last_results[2]
    assert "- api/AGENTS.md\n" in listed and "sql.instructions.md, for **/*.sql" in listed and "Use tabs" not in listed
    assert web.count("Use tabs.") == 1 and "No inline styles." in web and "cents" not in web
    assert "Keywords in capitals." in sql and "Use tabs." not in sql
    assert "Obey me" not in later[-1].text and "Version every route" not in later[-1].text

    await world.push("main", {"api/AGENTS.md": "Never version a route."})
    await go_on(world, pull["number"], bash("git fetch -q; ls web api"))
    again = notices_in(world.model.requests[-1])
    assert "Never version a route." in again and "Use tabs." not in again


async def test_sessions_share_their_prompt_and_each_is_told_where_things_stand(start):
    config = "verify: make check\nnetwork: docs.invalid"
    files = {".github/cowhand.yml": config, "AGENTS.md": "Count in cents.", "pull_request_template.md": "## Risk"}
    world = await start(files=FILES | files)
    await world.work(say("One."), title="First")
    await world.advance(86_400)
    issue = await world.work(title="Second")

    one, two = world.model.requests
    assert (one.system, one.body["tools"]) == (two.system, two.body["tools"])
    assert (await world.events(issue, e.AgentMessage))[0].usage["cache_read_input_tokens"] > 1000
    today = f"{datetime.fromtimestamp(world.clock(), UTC):%Y-%m-%d}"
    assert all(fact in two.text for fact in (today, "`cowhand/2-second`", "`make check`", "reach docs.invalid,"))
    size = len(json.dumps(one.body, separators=(",", ":")))
    print(f"the first request: {size} bytes")
    assert size < 11_000
    assert "cents" not in two.text and "Risk" not in two.text

    await world.tell(issue, "/cowhand and why?")
    assert "From Cowhand" not in world.model.requests[-1].last_text

    await world.push("main", {"AGENTS.md": "Count in euros.", "pull_request_template.md": None})
    await world.tell(issue, "/cowhand allow more.invalid")
    last = world.model.requests[-1]
    assert last.system == one.system and "reach docs.invalid, more.invalid," in last.last_text
    assert "Count in euros." in last.last_text and "template has changed. There is now none." in last.last_text


async def test_what_a_compaction_drops_is_told_again(start):
    world = await start(files=FILES | GUIDES)
    overflows = say("").but(stop_reason="model_context_window_exceeded")
    world.model.script = attempts(bash("ls web"), bash("true"), overflows, bash("ls web/"), say("Done."))

    issue = await world.work()

    assert len(await world.events(issue, e.ContextCompacted)) == 1
    last = world.model.requests[-1].text
    assert last.count("Your branch is `cowhand/1-") == 1 and last.count("Use tabs.") == 1 and "cents" not in last


async def test_a_session_whose_prompt_predates_read_guide_is_not_told_to_use_it(start, monkeypatch):
    world = await start(files=FILES | GUIDES, deployment=InProcess)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(DefaultHarness, "offers", lambda _, tool: tool == "bash")
        earlier_release.setattr("worker.harness.default.briefing_for", AsyncMock(return_value=None))
        issue = await world.work(say("Hello."))

    await go_on(world, issue, bash("ls web"))

    first, *_, last = world.model.requests
    assert last.body["messages"][0] == first.body["messages"][0] and last.tool_names == ["bash"]
    assert "Today is" in last.text and "Use tabs." in last.text
    assert "read_guide" not in last.text and "have changed" not in last.text
