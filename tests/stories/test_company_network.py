"""GitHub Enterprise, the model and a package index behind a company's proxy and certificate authority."""

import asyncio
import base64
import os
import shutil
import socket
import ssl
from contextlib import AsyncExitStack, suppress
from functools import partial
from urllib.parse import urlsplit

import pytest
import trustme

from cowhand.config.settings import Settings
from cowhand.testing.model import bash
from tests.deployments import InProcess
from tests.packages import INDEX_HOST, open_index
from tests.services import missing
from tests.world import FILES, MAIN_JOB

PASSWORD = base64.b64encode(b"staff:pr@xy")
GITHUB, MODEL, _ = NAMES = ("github.corp.test", "model.corp.test", "index.corp.test")


async def relay(url, reader, writer):
    async def copy(source, sink):
        with suppress(OSError):
            while data := await source.read(2**16):
                sink.write(data)
                await sink.drain()
        sink.close()

    far_reader, far_writer = await asyncio.open_connection(urlsplit(url).hostname, urlsplit(url).port)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


class Company(AsyncExitStack):
    """Puts TLS in front of loopback servers, and has a proxy that alone knows their names."""

    def __init__(self, ca_file):
        super().__init__()
        authority, self.tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(*NAMES, INDEX_HOST).configure_cert(self.tls)
        ca_file.write_bytes(authority.private_key_pem.bytes() + authority.cert_pem.bytes())
        self.sites, self.asked = {}, set()

    async def listen(self, handler, is_tls=True):
        server = await asyncio.start_server(handler, INDEX_HOST, 0, ssl=self.tls if is_tls else None)
        self.callback(server.close)
        return f"{INDEX_HOST}:{server.sockets[0].getsockname()[1]}"

    async def proxy(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.asked.add(name := head.split()[1].decode().removesuffix(":443"))
        if name not in self.sites or PASSWORD not in head:
            writer.write(b'HTTP/1.1 407 No\r\nProxy-Authenticate: Basic realm="x"\r\nConnection: close\r\n\r\n')
            return writer.close()
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await relay(f"https://{self.sites[name]}", reader, writer)


@pytest.mark.parametrize(("scheme", "exempt"), [("http", ()), ("https", ()), ("http", (GITHUB, MODEL))])
async def test_every_outbound_path_takes_the_proxy_and_the_authority(start, scheme, exempt, tmp_path, monkeypatch):
    if not shutil.which("npm"):
        missing("npm")
    look_up = socket.getaddrinfo

    def without_outside_names(host, *more, **options):
        if host in NAMES:
            raise socket.gaierror
        return look_up(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", without_outside_names)
    world = await start(deployment=None)
    async with Company(tmp_path / "ca.pem") as company, open_index() as index:
        for name, url in zip(NAMES, (world.github.url, os.environ["ANTHROPIC_BASE_URL"], index.url), strict=True):
            company.sites[name] = await company.listen(partial(relay, url))
        proxy = await company.listen(company.proxy, is_tls=scheme == "https")
        github, model, packages = (company.sites[name] if name in exempt else name for name in NAMES)
        index.url = f"https://{packages}"
        for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.endswith("_API_URL")]:
            del os.environ[name]
        (tmp_path / "netrc").write_text("default login someone password else")
        os.environ |= {
            "HTTPS_PROXY": f"{scheme}://staff:pr%40xy@{proxy}",
            "NO_PROXY": INDEX_HOST,
            "NETRC": str(tmp_path / "netrc"),
            "COWHAND_GITHUB_URL": f"https://{github}",
            "ANTHROPIC_BASE_URL": f"https://{model}",
        }
        repo = await world.add_repository("acme/shop", FILES | {".github/cowhand.yml": f"network: {packages}"})
        world.options |= index.options | {"ca_file": tmp_path / "ca.pem"}
        world.cowhand = InProcess(world)
        await world.cowhand.start()
        world.github.webhook_urls = [f"{world.cowhand.urls[0]}/webhook"]
        tools = f"""set -e
            curl -fsS {index.url}/simple/h11/ >/dev/null
            python3 -m pip download -q --retries 0 --no-deps -d /tmp h11
            npm view --fetch-retries=0 once version
            git ls-remote {index.url}/none.git 2>&1 | grep -o 'not found'
            env | cat - $SSL_CERT_FILE | grep -c -e 'PRIVATE KEY' -e staff || true"""

        issue = await world.work(bash(tools), *MAIN_JOB, repo=repo)

        assert (await world.results(issue, repo=repo))[0].startswith("1.4.0\nnot found\n0\n")
        await world.status(issue, "Ready for review", repo=repo)
        assert company.asked == set(NAMES) - set(exempt)
        await world.cowhand.stop()


@pytest.mark.parametrize(
    ("site", "rest", "graphql"),
    [
        ("github.com", "api.github.com", "api.github.com/graphql"),
        ("acme.ghe.com", "api.acme.ghe.com", "api.acme.ghe.com/graphql"),
        ("git.example.com:8443", "git.example.com:8443/api/v3", "git.example.com:8443/api/graphql"),
    ],
)
def test_the_addresses_of_the_api_follow_from_the_sites(site, rest, graphql):
    settings = Settings(github_url=f"https://{site}", github_api_url=None)
    assert (settings.api_url, settings.graphql_url) == (f"https://{rest}", f"https://{graphql}")
