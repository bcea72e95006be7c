"""The GitHub stand-in: registering the App, installing it and signing in."""

import base64
import hashlib
import html
import json
import re
from importlib.resources import files

import yaml
from yarl import URL

from cowhand.testing.github import GitHubStandIn

from . import schemas
from . import test_github_support as support
from .test_github_support import R

scene = support.scene

HOME = "http://127.0.0.1:1"  # only ever a redirect's target, which these tests do not follow
MANIFEST = yaml.safe_load((files("cowhand") / "app.yml").read_text()) | {
    "url": "https://example.com",
    "hook_attributes": {"url": "https://example.com/webhook", "active": False},
    "redirect_url": f"{HOME}/setup",
    "setup_url": f"{HOME}/installed",
    "callback_urls": [f"{HOME}/callback"],
}


async def submit(github, path, fields):
    async with github.session.post(github.url + path, data=fields, allow_redirects=False) as response:
        return response.status, await response.text(), URL(response.headers.get("Location", ""))


def inputs(page):
    return {name: html.unescape(value) for name, value in re.findall(r'name="(\w+)" value="(.*?)"', page)}


async def test_the_app_is_registered_from_its_manifest_and_installed(tmp_path):
    async with GitHubStandIn(tmp_path, with_app=False) as github:
        github.observer = checker = schemas.SchemaChecker()
        repo, scene = await github.add_repository("acme/widgets"), support.Scene(github, tmp_path)
        await github.add_repository("globex/gears")
        path = "/organizations/acme/settings/apps/new?state=s1"
        for wrong in [
            {"default_events": ["installation"]},
            {"default_permissions": {"issues": "write"}},
            {"hook_attributes": {"url": "http://localhost:8000/webhook"}},
            {"url": None},
        ]:
            assert (await submit(github, path, {"manifest": json.dumps(MANIFEST | wrong)}))[0] == 422
        _, page, _ = await submit(github, path, {"manifest": json.dumps(MANIFEST)})
        assert (await submit(github, "/settings/apps", inputs(page) | {"name": "n" * 35}))[0] == 422
        *_, back = await submit(github, "/settings/apps", inputs(page) | {"name": "Acme Cowhand"})
        assert (back.path, back.query["state"]) == ("/setup", "s1")
        app, again = [
            await scene.call(None, "POST", f"/app-manifests/{back.query['code']}/conversions") for _ in range(2)
        ]
        assert (app["slug"], app["webhook_secret"], again.status) == ("acme-cowhand", None, 404)

        path = "/apps/acme-cowhand/installations/new"
        page = (await scene.call(None, "GET", github.url + path)).body.decode()
        assert "globex" not in page
        *_, back = await submit(github, path, inputs(page))
        installation = await scene.call(scene.jwt(support.load_key(app["pem"].encode())), "GET", f"{R}/installation")
        assert int(back.query["installation_id"]) == installation["id"] == repo.installation_id
        await github.settled()
        assert github.deliveries == []
    assert not schemas.AVAILABLE or checker.problems() == []


async def test_signing_in_needs_the_callback_the_verifier_and_a_fresh_code(scene):
    github, verifier = scene.github, "v" * 43
    github.app.callback_urls = MANIFEST["callback_urls"]
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
    query = {
        "client_id": github.client_id,
        "state": "s2",
        "code_challenge": challenge,
        "code_challenge_method": "S256",
    }
    start = URL("/login/oauth/authorize").with_query(query)

    async def code(login):
        *_, back = await submit(github, str(start), {"login": login})
        assert (back.path, back.query["state"]) == ("/callback", "s2")
        return back.query["code"]

    async def exchange(**fields):
        usual = {
            "client_id": github.client_id,
            "client_secret": github.client_secret,
            "code_verifier": verifier,
        }
        return await scene.call(
            None, "POST", f"{github.url}/login/oauth/access_token", usual | fields, Accept="application/json"
        )

    assert b'value="outsider"' in (await scene.call(None, "GET", f"{github.url}{start}")).body
    assert (await submit(github, str(start.update_query(redirect_uri=f"{HOME}/other")), {}))[0] == 400
    assert (await exchange(code=await code("maintainer"), code_verifier="w" * 43))["error"] == "invalid_grant"
    fresh = await code("maintainer")
    assert (await exchange(code=fresh, client_secret="wrong"))["error"] == "incorrect_client_credentials"
    first = await exchange(code=fresh)
    assert (await exchange(code=fresh))["error"] == "bad_verification_code"
    token = (await exchange(grant_type="refresh_token", refresh_token=first["refresh_token"]))["access_token"]
    assert (await scene.call(first["access_token"], "GET", "/user")).status == 401
    assert (await scene.call(token, "GET", "/user"))["login"] == "maintainer"
    installation = (await scene.call(token, "GET", "/user/installations"))["installations"][0]
    repositories = await scene.call(token, "GET", f"/user/installations/{installation['id']}/repositories")
    assert repositories["repositories"][0]["permissions"]["push"]
    stranger = (await exchange(code=await code("outsider")))["access_token"]
    assert (await scene.call(stranger, "GET", "/user/installations"))["total_count"] == 0
