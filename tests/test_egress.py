import asyncio
import base64
import socket
import ssl
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import trustme

from worker.sandbox.egress import proxy as egress
from worker.sandbox.egress.downloads import authority_certificate
from worker.sandbox.egress.messages import Target
from worker.sandbox.egress.policy import Policy, address_allowed, host_allowed
from worker.sandbox.egress.proxy import EgressProxy
from worker.sandbox.egress.routes import choose_upstream

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
SETUP = Policy(any_public=True)
LOCAL = Policy(any_public=True, private=["127.0.0.1"])


@pytest.mark.parametrize(
    ("host", "port", "allowed"),
    [
        ("EXAMPLE.com.", 443, True),
        ("example.com", 22, False),
        ("a.example.com", 443, False),
        ("a.b.example.org", 8443, True),
        ("a.example.org", 443, False),
        ("example.org", 8443, False),
        ("notexample.org", 8443, False),
        ("a b.example.org", 8443, False),
        ("xn--bcher-kva.example", 80, True),
    ],
)
def test_hosts(host, port, allowed):
    assert host_allowed(Policy(["example.com", "*.example.org:8443", "bücher.example"]), host, port) is allowed


@pytest.mark.parametrize("host", ["127.1", "2130706433", "0x7f000001", "0177.0.0.1", "fe80::1%eth0", ""])
def test_odd_numeric_forms_are_no_hosts(host):
    assert not host_allowed(SETUP, host, 80)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "10.0.0.1", "169.254.169.254", "100.64.0.1", "0.0.0.0", "224.0.0.1", "192.0.0.192"),
        *("::", "::1", "fe80::1", "fd00::1", "fec0::1", "ff0e::1", "::ffff:10.0.0.1", "::10.0.0.1"),
        *("64:ff9b::a00:1", "64:ff9b:1::1", "2002:a00:1::", "2001::1", "127.1"),
    ],
)
def test_addresses_that_are_not_public_are_refused(address):
    assert not address_allowed(SETUP, "example.com", address, 443)


@pytest.mark.parametrize("address", ["11.0.0.1", "2a00::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"])
def test_public_addresses_pass(address):
    assert address_allowed(SETUP, "example.com", address, 443)


@pytest.mark.parametrize(
    ("entry", "allowed"),
    [
        *((entry, True) for entry in ("Index.example", "*.example:81", "10.0.0.0/8", "10.1.2.3", "10.1.2.3:81")),
        *((entry, False) for entry in ("index.example:80", "10.0.0.0/16", "10.1.2.3:80", "::/0", "?")),
    ],
)
def test_the_operator_lists_private_addresses_but_that_lets_no_agent_in(entry, allowed):
    policy = Policy(private=[entry])
    assert address_allowed(policy, "index.example", "10.1.2.3", 81) is allowed
    assert not host_allowed(policy, "index.example", 81)


@pytest.mark.parametrize(
    ("exempt", "is_direct"),
    [("*", True), ("a, .example.com", True), ("10.0.0.0/8", True), ("a.example.com:1", False), ("", False)],
)
def test_no_proxy(exempt, is_direct):
    upstream = {"https": "proxy.example:3128", "no": exempt}
    assert (choose_upstream(upstream, Target("a.example.com", 443, None), ["10.0.0.1"]) is None) is is_direct


class World:
    """Loopback servers, a resolver that knows only site.example, and the proxy between."""

    def __init__(self, cleanup):
        self.cleanup, self.lookups, self.blocked, self.requests = cleanup, [], [], []

    async def getaddrinfo(self, host, port, **_):
        self.lookups.append(host)
        if host != "site.example":
            raise socket.gaierror
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    async def listen(self, handle):
        async def serve(reader, writer):
            try:
                await handle(reader, writer)
            finally:
                writer.close()

        server = await self.cleanup.enter_async_context(await asyncio.start_server(serve, "127.0.0.1", 0))
        return server.sockets[0].getsockname()[1]

    async def answering(self, answer, until=b"\r\n\r\n"):
        async def handle(reader, writer):
            self.requests.append((await reader.readuntil(until)).decode())
            writer.write(answer)

        return await self.listen(handle)

    @asynccontextmanager
    async def connect(self, policy, upstream=None):
        async def on_blocked(host):
            self.blocked.append(host)

        ours, theirs = socket.socketpair()
        serving = asyncio.create_task(EgressProxy(lambda: policy, on_blocked, upstream or {}).serve(theirs))
        reader, writer = await asyncio.open_connection(sock=ours)
        async with asyncio.timeout(10):
            yield reader, writer
            writer.transport.abort()
            await serving

    async def ask(self, policy, line, rest="\r\n", upstream=None):
        async with self.connect(policy, upstream) as (reader, writer):
            writer.write(f"{line} HTTP/1.1\r\nHost: other.example\r\n{rest}".encode())
            return (await reader.read()).decode()


@pytest.fixture
async def world(monkeypatch):
    async with AsyncExitStack() as cleanup:
        world = World(cleanup)
        monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", world.getaddrinfo)
        yield world


async def test_a_request_goes_to_the_host_and_address_that_were_checked(world):
    port = await world.answering(OK)
    policy = Policy([f"site.example:{port}"], private=["site.example"])
    second = "GET http://other.example/ HTTP/1.1\r\nHost: other.example\r\n\r\n"
    answer = await world.ask(policy, f"GET http://site.example:{port}/a?b", f"Proxy-Connection: x\r\n\r\n{second}")
    assert answer == "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nhi"
    assert world.requests == [f"GET /a?b HTTP/1.1\r\nHost: site.example:{port}\r\nConnection: close\r\n\r\n"]
    assert world.lookups == ["site.example"]


async def test_a_body_has_one_framing(world):
    port = await world.answering(OK, until=b"\r\n0\r\n\r\n")
    rest = "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n"
    assert (await world.ask(LOCAL, f"POST http://127.0.0.1:{port}/", rest)).endswith("hi")
    assert "abc" in world.requests[0] and "Content-Length" not in world.requests[0]


async def test_a_tunnel_carries_early_bytes_and_a_half_close(world):
    async def shout(reader, writer):
        writer.write((await reader.read()).upper())

    port = await world.listen(shout)
    async with world.connect(LOCAL) as (reader, writer):
        writer.write(f"CONNECT site.example:{port} HTTP/1.0\r\n\r\nearly".encode())
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        writer.write(b" late")
        writer.write_eof()
        assert await reader.read() == b"EARLY LATE"


async def test_a_slow_reader_holds_the_server_back_and_misses_nothing(world):
    sent = []

    async def flood(_, writer):
        for _ in range(48):
            writer.write(bytes(2**20))
            await writer.drain()
            sent.append(2**20)

    port = await world.listen(flood)
    async with world.connect(LOCAL) as (reader, writer):
        writer.write(f"CONNECT 127.0.0.1:{port} HTTP/1.0\r\n\r\n".encode())
        await reader.readuntil(b"\r\n\r\n")
        await asyncio.sleep(0.2)
        assert len(sent) < 24
        assert len(await reader.read()) == 48 * 2**20


@pytest.mark.parametrize(
    ("line", "name"),
    [("CONNECT Site.example:443", "site.example"), ("GET http://site.example:81/", "site.example:81")],
)
async def test_an_unlisted_host_is_refused_before_any_lookup(world, line, name):
    answer = await world.ask(Policy(["other.example"]), line)
    assert answer.startswith("HTTP/1.1 403") and answer.count(f"/cowhand allow {name}`") == 2
    assert (world.lookups, world.blocked) == ([], [name])


@pytest.mark.parametrize("host", ["site.example", "127.0.0.1"])
async def test_loopback_needs_the_operator(world, host):
    answer = await world.ask(SETUP, f"GET http://{host}:{await world.answering(OK)}/")
    assert answer.startswith("HTTP/1.1 403") and "COWHAND_PRIVATE_HOSTS" in answer
    assert (world.requests, world.blocked) == ([], [])


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("GET /", 400),
        ("CONNECT site.example", 400),
        ("GET http://`a`.example/", 400),
        ("not a request", 400),
        ("TRACE http://site.example/", 405),
        ("HEAD http://unknown.example/", 502),
        pytest.param(f"GET /{'a' * 200_000}", 431, id="huge"),
    ],
)
async def test_what_cannot_be_relayed_gets_an_answer(world, line, status):
    assert (await world.ask(SETUP, line)).startswith(f"HTTP/1.1 {status}")
    assert world.blocked == []


async def test_slow_headers_and_silent_servers_are_dropped(world, monkeypatch):
    monkeypatch.setattr(egress, "HEADER_SECONDS", 0.05)
    assert (await world.ask(SETUP, "GET /", rest="")).startswith("HTTP/1.1 408")
    monkeypatch.setattr(egress, "HEADER_SECONDS", 30)
    monkeypatch.setattr(egress, "IDLE_SECONDS", 0.05)
    port = await world.listen(lambda reader, _: reader.read())
    assert await world.ask(LOCAL, f"GET http://127.0.0.1:{port}/") == ""


async def test_a_server_that_is_not_http_gives_502(world):
    port = await world.answering(b"nonsense\r\n\r\n")
    assert (await world.ask(LOCAL, f"GET http://127.0.0.1:{port}/")).startswith("HTTP/1.1 502")


@pytest.mark.parametrize(
    ("line", "upstream_status", "status"),
    [
        ("CONNECT far.example:443", 200, 200),
        ("CONNECT far.example:443", 407, 502),
        ("GET http://far.example/a", 200, 200),
        ("GET http://far.example/a", 407, 502),
        ("GET http://far.example/a", 404, 404),
    ],
)
async def test_the_operators_proxy_gets_credentials_that_the_sandbox_never_sees(world, line, upstream_status, status):
    secret = base64.b64encode(b"name:p@ss").decode()
    page = "hi" if upstream_status == 200 else secret
    port = await world.answering(f"HTTP/1.1 {upstream_status} X\r\n\r\n{page}".encode())
    upstream = dict.fromkeys(["http", "https"], f"http://name:p%40ss@127.0.0.1:{port}")
    answer = await world.ask(SETUP, line, upstream=upstream)
    assert world.requests[0].startswith(line) and f"Proxy-Authorization: Basic {secret}" in world.requests[0]
    assert answer.startswith(f"HTTP/1.1 {status}") and secret not in answer
    assert ("\r\nhi" in answer) is (status == 200)


@pytest.mark.parametrize("host", ["intranet", "wiki.internal"])
async def test_an_unresolved_internal_name_is_not_left_to_the_operators_proxy(world, host):
    upstream = {"http": f"http://127.0.0.1:{await world.answering(OK)}"}
    assert (await world.ask(SETUP, f"GET http://{host}/", upstream=upstream)).startswith("HTTP/1.1 403")
    listed = Policy(any_public=True, private=[host])
    assert (await world.ask(listed, f"GET http://{host}/", upstream=upstream)).endswith("hi")


@pytest.fixture
async def download(world):
    """Asks a package host through a tunnel, as a sandbox that trusts the worker's authority would."""
    authority, site_tls, worker_tls = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.create_default_context(),
    )
    authority.issue_cert("site.example").configure_cert(site_tls)
    world.logged = []

    async def answer(reader, writer):
        world.requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 3_000_000)
        writer.close()

    async def log(method, url):
        world.logged.append(f"{method} {url}")

    server = await asyncio.start_server(answer, "127.0.0.1", 0, ssl=site_tls)
    world.cleanup.callback(server.close)
    site = f"site.example:{server.sockets[0].getsockname()[1]}"
    policy = Policy(private=["site.example"], downloads=[site])

    async def download(request, is_site_trusted=True):
        if is_site_trusted:
            authority.configure_trust(worker_tls)
        ours, theirs = socket.socketpair()
        serving = asyncio.create_task(EgressProxy(lambda: policy, None, {}, worker_tls, on_download=log).serve(theirs))
        reader, writer = await asyncio.open_connection(sock=ours)
        writer.write(f"CONNECT {site} HTTP/1.1\r\nHost: {site}\r\n\r\n".encode())
        await reader.readuntil(b"\r\n\r\n")
        await writer.start_tls(
            ssl.create_default_context(cadata=authority_certificate()), server_hostname="site.example"
        )
        writer.write(request.replace("\n", " HTTP/1.1\nHost: other.example\n", 1).replace("\n", "\r\n").encode())
        answer = await reader.read()
        writer.close()
        await serving
        return answer.decode()

    return download


async def test_a_download_is_logged_and_carries_only_known_headers(world, download):
    answer = await download(f"GET /a.whl?v=1\nAccept: text/html\nCookie: data\nX-Data: data\nRange: {'data' * 99}\n\n")

    assert answer.startswith("HTTP/1.1 200") and answer.count("x") >= 3_000_000
    (sent,), (logged,) = world.requests, world.logged
    assert sent.startswith("GET /a.whl?v=1 HTTP/1.1\r\nHost: site.example:") and "text/html" in sent
    assert "data" not in sent and "other.example" not in sent
    assert logged.startswith("GET https://site.example:") and logged.endswith("/a.whl?v=1")


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ("POST /\nContent-Length: 0\n\n", 403),
        ("PUT /a\nContent-Length: 1\n\nx", 403),
        ("CONNECT other.example:443\n\n", 403),
        ("GET /\nContent-Length: 4\n\ndata", 403),
        ("GET /\nTransfer-Encoding: chunked\n\n0\n\n", 403),
        ("GET https://other.example/\n\n", 400),
        (f"GET /{'a' * 2048}\n\n", 414),
    ],
)
async def test_nothing_else_reaches_a_package_host(world, download, request_, status):
    assert (await download(request_)).startswith(f"HTTP/1.1 {status}")
    assert world.requests == world.logged == world.lookups == []


async def test_the_worker_checks_a_package_hosts_certificate(world, download):
    answer = await download("GET /\n\n", is_site_trusted=False)
    assert answer.startswith("HTTP/1.1 502") and "COWHAND_CA_FILE" in answer and world.requests == []
