"""Claude through Bedrock, Vertex and Foundry: the SDK's clients against a loopback front for the stand-in.

Every credential is given outright, so that no cloud library goes looking for one.
"""

import base64
import json
import os
import struct
import zlib

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from cowhand import events as e
from cowhand.errors import Misconfigured
from cowhand.testing.model import say
from tests.scripts import attempts, cheap_step
from tests.sdk_types import is_a_request
from worker.models import clients

MODEL = "claude-opus-5-6"
PATHS = {
    "bedrock": f"/model/global.anthropic.{MODEL}/invoke-with-response-stream",
    "vertex": f"/projects/shop/locations/global/publishers/anthropic/models/{MODEL}:streamRawPredict",
    "foundry": "/v1/messages",
}
PROOFS = {"bedrock": "AWS4-HMAC-SHA256 Credential=AKIDTEST/", "vertex": "Bearer granted", "foundry": "foundry-key"}


def aws_frame(event):
    fields = {b":message-type": b"event", b":event-type": b"chunk", b":content-type": b"application/json"}
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in fields.items())
    payload = json.dumps({"bytes": base64.b64encode(event).decode()}).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


class Front:
    def __init__(self, platform):
        self.platform, self.model, self.grants_tokens = platform, None, True
        self.app = web.Application()
        self.app.add_routes([web.post("/token", self.token), web.post("/{path:.*}", self.forward)])

    async def token(self, request):
        if not self.grants_tokens:
            return web.json_response({"error": "invalid_grant"}, status=400)
        return web.json_response({"access_token": "granted", "expires_in": 3600})

    async def forward(self, request):
        said = " ".join(request.headers.values())
        if request.path != PATHS[self.platform] or PROOFS[self.platform] not in said or self.model.api_key in said:
            return web.json_response({"message": "Not for you."}, status=403)
        body = await request.json() | {"model": MODEL, "stream": True}
        body.pop("anthropic_version", None)
        betas = request.headers.get("anthropic-beta") or ",".join(body.pop("anthropic_beta", []))
        headers = {"x-api-key": self.model.api_key, "anthropic-version": "2023-06-01", "anthropic-beta": betas}
        async with aiohttp.request("POST", f"{self.model.url}/v1/messages", json=body, headers=headers) as answer:
            data = await answer.read()
        if self.platform != "bedrock" or not answer.ok:
            return web.Response(body=data, status=answer.status, content_type=answer.content_type)
        frames = [aws_frame(line[6:]) for line in data.splitlines() if line.startswith(b"data: ")]
        return web.Response(body=b"".join(frames), content_type="application/vnd.amazon.eventstream")


def environment(url, directory):
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = rsa.generate_private_key(65537, 2048).private_bytes(*formats).decode()
    account = {"type": "service_account", "project_id": "shop", "client_email": "test@example.com"}
    (path := directory / "account.json").write_text(
        json.dumps(account | {"private_key": key, "token_uri": f"{url}/token"})
    )
    return {f"ANTHROPIC_{name.upper()}_BASE_URL": url for name in PATHS} | {
        "AWS_REGION": "eu-west-1",
        "AWS_ACCESS_KEY_ID": "AKIDTEST",
        "AWS_SECRET_ACCESS_KEY": "not-a-secret",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(directory / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(directory / "none"),
        "CLOUD_ML_REGION": "global",
        "ANTHROPIC_VERTEX_PROJECT_ID": "shop",
        "GOOGLE_APPLICATION_CREDENTIALS": str(path),
        "ANTHROPIC_FOUNDRY_API_KEY": "foundry-key",
    }


@pytest.mark.parametrize("platform", PATHS)
async def test_a_session_runs_is_cached_and_compacts(world, platform, monkeypatch, tmp_path):
    front, steps = Front(platform), attempts(*(cheap_step(str(n) * 1500) for n in range(8)), say("Finished."))
    front.model = world.model
    world.model.script = lambda request: say("Summary.") if "you write now" in request.last_text else steps(request)
    async with TestServer(front.app) as server:
        with monkeypatch.context() as patch:
            for name, value in environment(f"http://127.0.0.1:{server.port}", tmp_path).items():
                patch.setenv(name, value)
            patch.delenv("AWS_BEARER_TOKEN_BEDROCK", raising=False)
            model = f"global.anthropic.{MODEL}" if platform == "bedrock" else MODEL
            await world.restart(model_provider=platform, model=model, context_window=8000)

            issue = await world.work()

            assert (await world.status(issue)).startswith("Finished.")
            methods = {each.method for each in await world.events(issue, e.ContextCompacted)}
            assert methods == {"summary" if platform == "bedrock" else "api"}
            replies = await world.events(issue, e.AgentMessage)
            assert replies[2].usage["cache_read_input_tokens"] > replies[1].usage["cache_read_input_tokens"] > 0
            assert all(is_a_request(each.body) for each in world.model.requests) and world.model.refusals == []
            if platform == "vertex":
                front.grants_tokens = False
                await world.restart()
                assert "check the model's credentials" in await world.status(await world.work(), "**Failed** (model)")


async def test_a_workload_identity_takes_the_place_of_a_key(world, tmp_path):
    async def exchange(request):
        assert (await request.json())["assertion"] == "the-identity"
        return web.json_response({"access_token": world.model.api_key, "token_type": "Bearer", "expires_in": 3600})

    async def forward(request):
        headers = {name: request.headers[name] for name in ("authorization", "anthropic-version")}
        url, body = f"{world.model.url}/v1/messages", await request.json()
        async with aiohttp.request("POST", url, json=body, headers=headers) as answer:
            return web.Response(body=await answer.read(), status=answer.status, content_type=answer.content_type)

    app = web.Application()
    app.add_routes([web.post("/v1/oauth/token", exchange), web.post("/v1/messages", forward)])
    (identity := tmp_path / "identity").write_text("the-identity")
    async with TestServer(app) as server:
        del os.environ["ANTHROPIC_API_KEY"]
        os.environ |= {
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.port}",
            "ANTHROPIC_IDENTITY_TOKEN_FILE": str(identity),
            "ANTHROPIC_FEDERATION_RULE_ID": "fdrl_test",
            "ANTHROPIC_ORGANIZATION_ID": "00000000-0000-0000-0000-000000000000",
        }
        await world.restart()

        assert (await world.status(await world.work())).startswith("Hello.")


async def test_a_platform_that_cannot_work_stops_the_start(start, monkeypatch):
    world = await start(deployment=None)
    monkeypatch.setitem(clients.EXTRAS, "bedrock", ["not_installed"])
    monkeypatch.setenv("CLOUD_ML_REGION", "global")
    for platform, remedy in [("bedrock", r"cowhand\[bedrock\]"), ("vertex", "PROJECT_ID"), ("foundry", "API_KEY")]:
        with pytest.raises(Misconfigured, match=remedy):
            clients.open_client(world.settings(model_provider=platform))
