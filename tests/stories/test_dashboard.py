"""Who sees and steers what on the dashboard."""

import asyncio
import json
import re
import time
from html.parser import HTMLParser
from unittest import mock

from cryptography.hazmat.primitives.asymmetric.rsa import generate_private_key
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from sqlalchemy import insert, select

from bot.web.pages import operator_link
from bot.web.pages.render import fragment
from cowhand import events as e
from cowhand.config.grant import Repository
from cowhand.store import schema
from cowhand.testing.model import say
from cowhand.testing.people import until
from tests.deployments import InProcess
from tests.visitors import allow_sign_in, copy_of, field, visiting
from tests.world import FIX, MAIN_JOB, OPEN, commit

OPEN_TO_ALL = ("/webhook", "/healthz", "/static/", "/auth/", "/setup")
MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script></textarea></pre></title><b id=x>'


def tags(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


async def test_every_route_refuses_a_stranger_and_every_form_resists_other_sites(start):
    world = await start(api_key="right", deployment=InProcess)
    session = await world.session(await world.work(say("The secret is 41.")))
    routes = [
        (
            route.method.replace("*", "PUT"),
            re.sub(r"{\w+}", "3", route.resource.canonical.replace("{session}", session.id)),
        )
        for route in world.cowhand.stack.bot.front().router.routes()
        if not route.resource.canonical.startswith(OPEN_TO_ALL)
    ]
    forms = [path for method, path in routes if method == "POST" and not path.startswith("/v1/")]
    assert len(routes) > 25 and len(forms) >= 6

    async with visiting(world) as stranger, visiting(world, "operator") as operator:
        guesses = {"Cookie": "cowhand-sign-in=guess", "X-Api-Key": "wrong", "Authorization": "Bearer wrong"}
        for method, path in routes:
            for headers in ({}, guesses):
                async with stranger.http.request(method, stranger.url + path, headers=headers) as answer:
                    assert answer.status in (401, 403), (method, path)
                    assert "secret is" not in await answer.text()
        assert (await operator.get("/v1/sessions"))[0] == 401
        assert (await stranger.get("/", headers={"X-Api-Key": "right"}))[0] == 401

        async with visiting(world, "operator") as other:
            others_token = field(await other.page("/"), "token")
        for path in forms:
            for forged in ({"token": ""}, {"token": others_token}, {"headers": {"Sec-Fetch-Site": "same-site"}}):
                assert (await operator.post(path, text="Do it", **forged))[0] == 403, path
        assert (await world.log.get_session(session.id)).position == session.position


async def test_the_operators_link_works_once_and_the_database_is_no_way_in(start, tmp_path):
    world = await start(deployment=InProcess)
    code, printed = await world.cli("login", "--url", world.cowhand.urls[0])
    assert code == 0, printed
    link = printed.strip().removeprefix(world.cowhand.urls[0])
    stale, issued = await operator_link(world.log.database, "", world.settings()), time.time()
    other_key = generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (tmp_path / "other.pem").write_bytes(other_key)
    forged = await operator_link(world.log.database, "", world.settings(private_key_file=tmp_path / "other.pem"))

    async with visiting(world) as operator, visiting(world) as stranger:
        assert "Sign out" in await operator.page(link)
        await world.restart()
        assert "Workers" in await operator.page("/")
        (cookie,) = operator.http.cookie_jar
        assert cookie["httponly"] and cookie["samesite"] == "Lax"
        stored = await world.log.database.read(lambda c: c.execute(select(schema.facts)).all())
        assert cookie.value not in str(stored) and stale.partition("=")[2] not in str(stored)

        for useless in (link, forged, f"/auth/link?token={cookie.value}", "/auth/link?token=é", "/auth/link"):
            assert (await stranger.get(useless))[0] == 401
        with mock.patch.dict("bot.web.pages.tickets.SECONDS", link=1):
            await until(lambda: time.time() > issued + 2)
            assert (await stranger.get(stale))[0] == 401

        copied = {"Cookie": f"{cookie.key}={cookie.value}"}
        assert (await stranger.get("/", headers=copied))[0] == 200
        await operator.page(await operator_link(world.log.database, "", world.settings()))  # in a second tab
        await operator.post("/sign-out")
        assert (await stranger.get("/", headers=copied))[0] == 401
        assert (await stranger.get("/v1/sessions"))[0] == 404  # no key, no API


async def test_a_writer_sees_only_their_own_repositories_and_only_while_they_may_write(start, monkeypatch):
    monkeypatch.setattr("bot.web.pages.visit.RECHECK_SECONDS", 0.5)
    world = await allow_sign_in(start, deployment=InProcess)
    secret = await world.add_repository("acme/secret", private=True)
    world.person("dana")
    world.repo.permissions["dana"], secret.permissions["dana"] = "write", "none"
    ours = await world.session(await world.work(say("Ours."), title="Widgets work"))
    theirs = await world.session(await world.work(say("Theirs."), title="Merger plans", repo=secret), repo=secret)
    plain = Repository(name="local/plain", url="/nowhere", default_branch="main")
    await copy_of(world, ours, "plain", [plain], title="Plain work")
    await copy_of(world, ours, "spanning", [ours.state.repository, theirs.state.repository], title="Merger too")
    our_key, their_key = ours.state.repository.key, theirs.state.repository.key

    async with visiting(world) as dana, visiting(world, "outsider") as reader, visiting(world, "operator") as operator:
        assert (await dana.get("/auth/callback?code=1&state=2"))[0] == 401
        assert (await dana.sign_in(world, "nobody")).status == 401
        tabs = [(await dana.http.get(f"{dana.url}/auth/github")).url for _ in range(2)]
        assert [(await dana.http.post(tab, data={"login": "dana"})).status for tab in tabs] == [200, 200]
        assert (await dana.sign_in(world, "dana", then=f"/{world.github.url[6:]}")).url.port == world.cowhand.port
        assert (await dana.sign_in(world, "dana", then=f"/sessions/{ours.id}")).url.path == f"/sessions/{ours.id}"
        assert (await operator.post("/memory", repository=their_key, path="a.md", text="Merger"))[0] == 303

        for path in ("/", "/sessions", "/spend", "/results", "/repositories", "/memory"):
            html = await dana.page(path)
            assert "acme/widgets" in html and not re.search("acme/secret|Merger|Plain", html)
            assert "acme/" not in await reader.page(path)
        everything = await operator.page("/sessions")
        assert all(title in everything for title in ("Widgets work", "Merger plans", "Plain work"))
        assert "Widgets" not in await operator.page(f"/sessions?repository={their_key}&status=idle&outcome=answered")
        for visitor, hidden in (
            (dana, theirs.id),
            (dana, "plain"),
            (dana, "spanning"),
            (dana, "no"),
            (reader, ours.id),
        ):
            for tail in ("", "/diff", "/stream", "/events/3"):
                assert (await visitor.get(f"/sessions/{hidden}{tail}"))[0] == 404
            for act in ("send", "stop", "approve", "budget"):
                assert (await visitor.post(f"/sessions/{hidden}/{act}", text="Hi", dollars="5"))[0] == 404
        assert (await dana.get(f"/memory?repository={their_key}"))[0] == 404
        assert (await dana.post("/memory", repository=their_key, path="a.md", delete="1"))[0] == 404
        assert (await dana.get("/workers"))[0] == 403

        await dana.post("/memory", repository=our_key, path="b.md", text="\ufeffRun\r\nmake")
        assert ">Run\nmake<" in await dana.page("/memory")
        status, html = await dana.post("/memory", repository=our_key, path="<", text="Not lost")
        assert status == 400 and "Not lost" in html
        await dana.post("/memory", repository=our_key, path="b.md", delete="1")
        assert ">Run\nmake<" not in await dana.page("/memory")

        world.github.add_team("acme", "core", ["maintainer"])
        await world.restart(allowed_teams=["acme/core"])
        assert (await dana.post(f"/sessions/{ours.id}/send", text="Hi"))[0] == 403

        async with dana.http.get(f"{dana.url}/sessions/{ours.id}/stream?from=1") as stream:
            await stream.content.readuntil(b"Ours.")
            world.repo.permissions["dana"] = "read"
            assert b"event: refused" in await asyncio.wait_for(stream.read(), 30)
        assert (await dana.get(f"/sessions/{ours.id}"))[0] == 404


async def test_an_approval_covers_only_what_its_form_showed_and_markup_stays_text(start):
    world = await start(hold="always")
    marked = commit(f"echo '{MARKUP}' | tee page.html")
    reply = say(f"{MARKUP} [link](javascript:alert(3)) ![picture]({world.github.url}/x.png)")
    issue = await world.work(marked, OPEN, reply, FIX, OPEN, say("Held again."), OPEN, say("Pushed."), title=MARKUP)
    session = await world.session(issue)
    here, key = f"/sessions/{session.id}", session.state.repository.key
    hand = {"name": "gpu", "key_hash": "digest", "repositories": "*", "description": MARKUP, "created_at": 1}
    await world.log.database.write(lambda c: c.execute(insert(schema.hands), hand))
    await copy_of(world, session, "child", ancestors=[session.id])

    async with visiting(world, "operator") as operator:
        first = await operator.page(here)
        assert "+&lt;img" in first and 'href="/sessions/child"' in first
        assert (await operator.post(f"{here}/send", text=" \r\n"))[0] == 400
        await operator.post(f"{here}/send", text=MARKUP)
        second = await world.rested(issue, turns=2)

        assert (await operator.post(f"{here}/approve", shown=field(first, "shown")))[0] == 409
        assert await world.branches() == ["main"]
        shown = field(await operator.page(here), "shown")
        answers = await asyncio.gather(*(operator.post(f"{here}/approve", shown=shown) for _ in range(2)))
        assert sorted(status for status, _ in answers) == [303, 409]
        pushed = await world.rested(issue, turns=3)
        assert pushed.state.pushes["acme/widgets"].commit == second.state.held["acme/widgets"].commit
        assert "I approve what was held." in await world.status(issue, "Ready for review")

        asking = [
            e.UserMessage(author="maintainer", text="Close it"),
            e.CallHeld(digest="d1", tool="tracker/close", input={"why": MARKUP}),
            e.QuestionAsked(question=MARKUP),
            e.SessionError(layer="model", message=MARKUP),
            e.StatusIdle(stop_reason="requires_action", detail=MARKUP),
        ]
        await copy_of(world, session, "asking", events=asking)
        asked = await operator.page("/sessions/asking")
        assert "A call of tracker/close is waiting" in asked and "A plan is waiting" not in asked
        await operator.post("/sessions/asking/approve", shown=field(asked, "shown"))
        state = (await world.log.get_session("asking")).state
        assert state.approved == ["d1"]

        await operator.post("/memory", repository=key, path="a.md", text=MARKUP)
        pages = [first, *[await operator.page(path) for path in ("/", here, f"{here}/diff", "/memory", "/workers")]]
        assert "+    return 42" in pages[3] and "of 16" in pages[5]
        for html in [*pages, asked]:
            assert "&lt;script&gt;alert(2)" in html
            for tag, attributes in tags(html):
                assert tag not in ("img", "b") and not attributes.get("href", "").startswith("javascript")
                assert tag != "script" or attributes["src"].startswith("/static/")
        async with operator.http.get(f"{operator.url}{here}/events/3") as whole:
            assert whole.content_type == "text/plain" and whole.headers["X-Content-Type-Options"] == "nosniff"
            assert "default-src 'none'" in whole.headers["Content-Security-Policy"]


async def test_long_lists_and_logs_are_paged_and_a_capped_session_can_go_on(start):
    world = await start(budget=0.5)
    session = await world.session(issue := await world.work(say("Dear.", output_tokens=60_000)))
    world.script(say("Went on."))
    steps = [
        event
        for number in range(1500)
        for event in (
            e.ToolUse(id=f"call{number}", name="bash", input={"command": f"step {number};"}),
            e.ToolResult(tool_use_id=f"call{number}", content="x" * 10**6 * (number == 1499) + "END", seconds=1),
        )
    ]
    await copy_of(world, session, "long", events=steps)
    await asyncio.gather(*(copy_of(world, session, f"copy{number}") for number in range(60)))

    async with visiting(world, "operator") as operator:
        newest = await operator.page("/sessions")
        oldest = await operator.page(re.search(r'href="([^"]+)">Older', newest)[1])
        listed = re.findall(r'href="/sessions/(\w+)"', newest + oldest)
        assert len(listed) == len(set(listed)) == 62 and "Older" not in oldest

        last = await operator.page("/sessions/long")
        assert len(last) < 100_000 and "step 1499;" in last and "step 0;" not in last and "xEND" in last
        assert len(await operator.page(re.search(r'href="([^"]+)">All of it', last)[1])) == 10**6 + 3
        assert "step 0;" in await operator.page("/sessions/long?before=151")
        async with operator.http.get(f"{operator.url}/sessions/long/stream") as stream:
            await asyncio.wait_for(stream.content.readuntil(b"25 min"), 30)
        for bad in (
            "/sessions?before=nan_1",
            "/sessions?status=%00",
            "/?kind=no",
            "/spend?days=1",
            "/sessions/long?before=-1",
        ):
            assert (await operator.get(bad))[0] == 400

        assert "at its cap" in await operator.page(f"/sessions/{session.id}")
        assert (await operator.post(f"/sessions/{session.id}/budget", dollars="1000"))[0] == 400
        await operator.post(f"/sessions/{session.id}/budget", dollars="5")
        await world.status(issue, "Went on.")


async def test_a_sign_in_and_a_stream_work_across_bots(start, cluster):
    world = await start(**cluster(bots=2), api_key="key")
    session = await world.session(await world.work(*MAIN_JOB))
    async with visiting(world, "operator") as operator:
        token, here = field(await operator.page("/"), "token"), f"/sessions/{session.id}"
        async with operator.http.get(f"{operator.url}{here}/stream") as stream:
            operator.url = world.cowhand.urls[1]
            assert (await operator.post(f"{here}/send", text="From\0 the other", token=token))[0] == 303
            await asyncio.wait_for(stream.content.readuntil(b"Done."), 60)
        assert "+    return 42" in await operator.page(f"{here}/diff")
        for path in (
            f"/sessions?before={time.time()}_a&outcome=open&q=wrong",
            "/",
            "/results",
            "/repositories",
            "/spend",
            "/memory",
        ):
            assert "acme/widgets" in await operator.page(path)
        assert "alive" in await operator.page("/workers")
        for path in (f"/v1/sessions?page={time.time()}_a", f"/v1{here}/events?order=desc&page=9"):
            status, listed = await operator.get(path, headers={"X-Api-Key": "key"})
            assert status == 200 and json.loads(listed)["data"]


def test_the_base_template_needs_no_bot():
    assert "/static/style.css" in fragment("base") and "<nav" not in fragment("base")


async def test_the_sign_in_page_says_who_cannot_use_a_private_app(start):
    world = await allow_sign_in(start)
    world.github.strangers.add("outsider")

    async with visiting(world) as visitor:
        assert "only members of the organisation" in (await visitor.get("/"))[1]
        assert (await visitor.sign_in(world, "outsider")).status == 404
