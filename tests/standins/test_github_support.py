"""The scene that the tests of the GitHub stand-in share, and tests of the schema check that watches it."""

import asyncio
import functools
import os
from dataclasses import dataclass, replace
from pathlib import Path

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from gidgethub.sansio import Event

from cowhand.testing.github import Exchange, GitHubStandIn
from cowhand.testing.github.git import run_git
from cowhand.testing.people import Person

from . import schemas

R = "/repos/acme/widgets"
LINES = "".join(f"line {number}\n" for number in range(1, 41))


@functools.cache
def load_key(pem):
    return load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)


@dataclass
class Answer:
    status: int
    headers: dict
    body: object

    def __getitem__(self, key):
        assert self.status < 300, self.body
        return self.body[key]

    def each(self, key):
        assert self.status < 300, self.body
        return [item[key] for item in self.body]


class Scene:
    def __init__(self, github, directory):
        self.github, self.directory, self.events = github, directory, []

    async def receive(self, request):
        secret = self.github.env["COWHAND_WEBHOOK_SECRET"]
        self.events.append(Event.from_http(request.headers, await request.read(), secret=secret))
        return web.Response(status=202)

    async def heard(self):
        """The webhooks since the last call, by name; `self.last` has their payloads."""
        await self.github.settled()
        names = [".".join(filter(None, [event.event, event.data.get("action")])) for event in self.events]
        self.last = {name: event.data for name, event in zip(names, self.events, strict=True)}
        self.events.clear()
        return names

    def jwt(self, key=None, **claims):
        key = key or load_key(Path(self.github.env["COWHAND_PRIVATE_KEY_FILE"]).read_bytes())
        now = int(self.github.clock())
        usual = {"iss": self.github.env["COWHAND_APP_ID"], "iat": now - 60, "exp": now + 540}
        return jwt.encode(usual | claims, key, "RS256")

    async def token(self, repo=None, **narrowing):
        path = f"/app/installations/{(repo or self.repo).installation_id}/access_tokens"
        return (await self.call(self.jwt(), "POST", path, narrowing))["token"]

    async def call(self, who, method, path, body=None, **headers):
        """`who` is a login, a token, or None for nobody."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if who:
            headers["Authorization"] = f"Bearer {self.github.tokens.get(who, who)}"
        url = path if path.startswith("http") else self.github.api_url + path
        async with self.github.session.request(
            method, url, json=body, headers=headers, allow_redirects=False
        ) as response:
            read = response.json if response.content_type == "application/json" else response.read
            return Answer(response.status, response.headers, await read())

    async def get(self, path, **headers):
        return await self.call(self.app, "GET", path, **headers)

    async def graphql(self, who, query, **variables):
        body = {"query": query, "variables": variables}
        return (await self.call(who, "POST", f"{self.github.url}/api/graphql", body)).body

    def remote(self, who, name="acme/widgets"):
        return f"{self.github.url}/{name}.git".replace("://", f"://x:{self.github.tokens.get(who, who)}@")

    async def git(self, *arguments, clone="clone"):
        identity = ("-c", "user.name=maintainer", "-c", "user.email=maintainer@example.com")
        place = self.directory / clone
        place.mkdir(exist_ok=True)
        home = {"HOME": str(self.directory), "GIT_TERMINAL_PROMPT": "0"}
        return (await run_git("-C", place, *identity, *arguments, **home)).decode().strip()

    async def commit(self, files, start=None):
        """Commit in a local clone, on `start` if given. A file whose content is None is deleted."""
        clone = self.directory / "clone"
        if not (clone / ".git").exists():
            await self.git("clone", "--template=", str(self.repo.path), ".")
        if start:
            await self.git("checkout", "--detach", start)
        for name, content in files.items():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                (clone / name).unlink()
            else:
                (clone / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        await self.git("add", "--all")
        await self.git("-c", "maintenance.auto=false", "commit", "--message", "Change things")
        return await self.git("rev-parse", "HEAD")

    async def push(self, branch, files, who="maintainer", start=None, to="acme/widgets"):
        sha = await self.commit(files, start)
        await self.git("push", self.remote(who, to), f"HEAD:refs/heads/{branch}")
        return sha

    async def open_pull(self, files, who=None, **fields):
        await self.push("topic", files)
        body = {"title": "Change things", "head": "topic", "base": "main"} | fields
        return await self.call(who or self.app, "POST", f"{R}/pulls", body)


@pytest.fixture
async def scene(tmp_path, github_clock):
    """acme/widgets with a webhook receiver. All of a test's traffic must fit GitHub's schemas."""

    source = tmp_path / "source"
    (source / "docs").mkdir(parents=True)
    (source / "app.txt").write_text(LINES)
    (source / "docs" / "guide é.md").write_text("Guide\n")
    os.symlink("app.txt", source / "link")
    os.symlink("nowhere", source / "dangling")
    async with GitHubStandIn(tmp_path / "github", clock=github_clock) as github:
        scene, receiver = Scene(github, tmp_path), web.Application()
        receiver.router.add_post("/webhook", scene.receive)
        async with TestServer(receiver) as server:
            github.observer = checker = schemas.SchemaChecker()
            scene.source, scene.repo = source, await github.add_repository("acme/widgets", source)
            scene.maintainer = Person(github, "maintainer", scene.repo)
            scene.app = await scene.token()
            github.webhook_url = str(server.make_url("/webhook"))
            github.delivery_patience = 60  # the tests count on the order
            yield scene
            await asyncio.wait_for(github.settled(), 30)
    if schemas.AVAILABLE:
        assert not (problems := checker.problems()), "\n".join(problems)


async def test_the_schema_check_finds_each_kind_of_mismatch(scene):
    schemas.require_schemas()
    await scene.call("maintainer", "POST", f"{R}/issues", {"title": "Broken"})
    webhook, exchange = scene.github.observer.exchanges[-2:]
    assert schemas.problems(webhook) == schemas.problems(exchange) == []

    for wrong, complaint in [
        (replace(exchange, response=exchange.response | {"number": "1"}), "$.number"),
        (replace(exchange, request={"body": "No title"}), "'title' is a required property"),
        (replace(exchange, status=200), "does not answer 200"),
        (replace(exchange, path=f"{R}/tickets"), "no such endpoint"),
        (replace(webhook, request=webhook.request | {"issue": {}}), "$.issue"),
        (replace(webhook, request={"action": "eaten"}), "no such event"),
        (Exchange("POST", "/api/graphql", {"query": "{ viewer { hat } }"}), "hat"),
    ]:
        assert complaint in " ".join(schemas.problems(wrong))


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_missing_schemas_skip_a_test_except_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setattr(schemas, "AVAILABLE", False)
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome.Exception, match="fetch-schemas"):
        schemas.require_schemas()
