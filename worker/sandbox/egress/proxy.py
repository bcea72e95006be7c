"""The HTTP proxy that is a sandbox's only way out. docs/network.md describes its rules."""

import asyncio
import base64
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass_environment  # type: ignore[attr-defined]

import h11

from cowhand.config.repository import join_host, normal_host
from worker.sandbox.egress.peer import Peer
from worker.sandbox.egress.policy import (
    WEB_PORTS,
    Policy,
    address_allowed,
    host_allowed,
    in_range,
    unresolved_allowed,
)

__all__ = ["EgressProxy", "Policy", "address_allowed", "host_allowed"]

HEADER_SECONDS = 30.0
LOOKUP_SECONDS = 10.0
CONNECT_SECONDS = 10.0
IDLE_SECONDS = 900.0
MAX_LOOKUPS = 4  # Each holds one of the threads that the whole worker shares.
FRAMING = {b"content-length", b"transfer-encoding"}
HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"upgrade", b"host", b"max-forwards"}

Headers = list[tuple[bytes, bytes]]


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


@dataclass(frozen=True)
class Target:
    host: str
    port: int
    path: str | None  # None for a tunnel

    @property
    def authority(self) -> str:
        return join_host(self.host, None if self.path and self.port == 80 else self.port)

    @property
    def name(self) -> str:
        """As a writer would allow it."""
        return join_host(self.host, None if self.port in WEB_PORTS else self.port)


class EgressProxy:
    def __init__(
        self,
        policy: Callable[[], Policy],
        on_blocked: Callable[[str], Awaitable[None]],
        upstream: Mapping[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._tls = tls  # for an https:// proxy
        self._policy = policy
        self._on_blocked = on_blocked
        self._upstream = getproxies() if upstream is None else upstream
        self._lookups = asyncio.Semaphore(MAX_LOOKUPS)

    async def serve(self, connection: socket.socket) -> None:
        """Serves one request and closes, so a second can never ride on the first one's check."""
        with suppress(OSError, h11.ProtocolError), ExitStack() as cleanup:
            cleanup.callback(connection.close)
            client = Peer(await asyncio.open_connection(sock=connection), h11.SERVER)
            cleanup.callback(client.abort)
            async with asyncio.timeout(IDLE_SECONDS) as idle:

                def stay_awake() -> None:
                    if not idle.expired():
                        idle.reschedule(asyncio.get_running_loop().time() + IDLE_SECONDS)

                client.on_activity = stay_awake
                try:
                    await self._relay(client, cleanup)
                except Refusal as refusal:
                    await _refuse(client, refusal)
                await client.finish()

    async def _relay(self, client: Peer, cleanup: ExitStack) -> None:
        request = await _read_request(client)
        target = _parse_target(request)
        policy = self._policy()
        await self._check_host(policy, target)
        found = await self._resolve(target)
        addresses = [each for each in found if address_allowed(policy, target.host, each, target.port)]
        try:
            proxy = choose_upstream(self._upstream, target, addresses)
            _check_addresses(policy, target, found, addresses, proxy is not None)
            server = await (_connect_to_proxy(proxy, self._tls) if proxy else _connect(addresses, target.port))
        except ValueError:
            raise Refusal(502, "The worker's own proxy setting is not an http or https URL") from None
        except OSError:
            raise Refusal(502, f"Could not connect to {target.name}") from None
        cleanup.callback(server.abort)
        server.on_activity = client.on_activity
        try:
            if target.path is None:
                await _tunnel(client, server, target, proxy)
            else:
                await _forward(client, server, target, proxy, request)
        except (OSError, h11.ProtocolError):
            if client.http.our_state is not h11.SEND_RESPONSE:
                raise
            raise Refusal(502, f"No valid answer came from {target.name}") from None

    async def _check_host(self, policy: Policy, target: Target) -> None:
        if _is_address(target.host) and not address_allowed(policy, target.host, target.host, target.port):
            raise _private(target)
        if not host_allowed(policy, target.host, target.port):
            await self._on_blocked(target.name)
            raise Refusal(403, f"Cowhand blocked {target.name}. {policy.advice.format(host=target.name)}")

    async def _resolve(self, target: Target) -> list[str]:
        if _is_address(target.host):
            return [target.host]
        with suppress(OSError):
            async with self._lookups, asyncio.timeout(LOOKUP_SECONDS):
                loop = asyncio.get_running_loop()
                answers = await loop.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
                return list(dict.fromkeys(str(answer[4][0]) for answer in answers))
        return []


def choose_upstream(upstream: Mapping[str, str], target: Target, addresses: list[str]) -> SplitResult | None:
    url = upstream.get("http" if target.path else "https") or upstream.get("all")
    exempt = upstream.get("no", "").split(",")
    if not url or proxy_bypass_environment(join_host(target.host, target.port), upstream):
        return None
    for address in map(ip_address, addresses):
        # Through a proxy, loopback would be another machine's than the one that the operator listed.
        if address.is_loopback or any(in_range(address, entry) for entry in exempt):
            return None
    proxy = urlsplit(url if "://" in url else f"http://{url}")
    if proxy.scheme not in ("http", "https") or not proxy.hostname:
        raise ValueError("not an HTTP proxy")
    return proxy


def _check_addresses(policy: Policy, target: Target, found: list[str], allowed: list[str], is_proxied: bool) -> None:
    if not found and not is_proxied:
        raise Refusal(502, f"Could not find the address of {target.host}")
    if not found and not unresolved_allowed(policy, target.host, target.port):
        raise _private(target)
    # The operator's proxy picks the address itself, so there every one must pass.
    if found and (not allowed or (is_proxied and allowed != found)):
        raise _private(target)


def _private(target: Target) -> Refusal:
    advice = "The operator can list it in COWHAND_PRIVATE_HOSTS"
    return Refusal(403, f"Cowhand blocked {target.name}, which is not a public address. {advice}")


def _is_address(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host) is not None
    return False


async def _read_request(client: Peer) -> h11.Request:
    try:
        async with asyncio.timeout(HEADER_SECONDS):
            request = await client.receive()
    except TimeoutError:
        raise Refusal(408, "The request's headers took too long") from None
    except h11.RemoteProtocolError as error:
        raise Refusal(error.error_status_hint, "The request is malformed or its headers too large") from None
    if not isinstance(request, h11.Request):
        raise ConnectionResetError
    return request


def _parse_target(request: h11.Request) -> Target:
    if request.method == b"TRACE":
        raise Refusal(405, "TRACE is not relayed")  # Its answer would echo the operator's credentials.
    with suppress(ValueError):
        if request.method == b"CONNECT":
            url = urlsplit(f"//{request.target.decode()}")
            if url.port and not url.path:
                return Target(normal_host(url.hostname or ""), url.port, None)
        elif (url := urlsplit(request.target.decode())).scheme == "http" and url.port != 0:
            path = (url.path or "/") + (f"?{url.query}" if url.query else "")
            return Target(normal_host(url.hostname or ""), url.port or 80, path)
    raise Refusal(400, "Expected CONNECT host:port, or a whole http:// URL with a valid host")


async def _refuse(client: Peer, refusal: Refusal) -> None:
    body = f"{refusal.reason}\n".encode()
    headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body))), ("Connection", "close")]
    await client.send(h11.Response(status_code=refusal.status, reason=refusal.reason, headers=headers))
    with suppress(h11.LocalProtocolError):  # The answer to HEAD has no body.
        await client.send(h11.Data(body), h11.EndOfMessage())


async def _connect(addresses: list[str], port: int) -> Peer:
    for address in addresses[:4]:
        with suppress(OSError):
            async with asyncio.timeout(CONNECT_SECONDS):
                return Peer(await asyncio.open_connection(address, port), h11.CLIENT)
    raise ConnectionError


async def _connect_to_proxy(proxy: SplitResult, tls: ssl.SSLContext | None) -> Peer:
    is_tls = proxy.scheme == "https"
    port = proxy.port or (443 if is_tls else 80)
    async with asyncio.timeout(CONNECT_SECONDS):
        return Peer(
            await asyncio.open_connection(proxy.hostname, port, ssl=(tls or True) if is_tls else None), h11.CLIENT
        )


def _credentials(proxy: SplitResult | None) -> Headers:
    if not proxy or proxy.username is None:
        return []
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode()))]


async def _tunnel(client: Peer, server: Peer, target: Target, proxy: SplitResult | None) -> None:
    if not isinstance(await client.receive(), h11.EndOfMessage):
        raise Refusal(400, "CONNECT takes no body")
    if proxy:
        headers = [(b"Host", target.authority.encode()), *_credentials(proxy)]
        await server.send(h11.Request(method="CONNECT", target=target.authority, headers=headers))
        await server.send(h11.EndOfMessage())
        async with asyncio.timeout(HEADER_SECONDS):
            response = await server.receive()
        if not isinstance(response, h11.Response):
            raise ConnectionError
        if response.status_code >= 300:
            raise Refusal(502, f"The operator's proxy answered {response.status_code} for {target.name}")
    await client.send(h11.Response(status_code=200, reason="Connection established", headers=[]))
    copies = [asyncio.create_task(a.copy_bytes_to(b)) for a, b in ((client, server), (server, client))]
    try:
        await asyncio.gather(*copies)
    finally:
        for copy in copies:
            copy.cancel()


async def _forward(client: Peer, server: Peer, target: Target, proxy: SplitResult | None, request: h11.Request) -> None:
    async def upload() -> None:
        # A server may answer, and stop reading, before the body is all sent.
        with suppress(OSError, h11.ProtocolError):
            await client.copy_body_to(server)
        if client.http.their_state is h11.ERROR:
            server.abort()

    credentials = _credentials(proxy)
    headers = [(b"Host", target.authority.encode()), *_end_to_end(request), *credentials]
    url = f"http://{target.authority}{target.path}" if proxy else f"{target.path}"
    await server.send(h11.Request(method=request.method, target=url, headers=headers))
    uploading = asyncio.create_task(upload())
    try:
        while isinstance(response := await server.receive(), h11.InformationalResponse):
            if client.http.they_are_waiting_for_100_continue:
                await client.send(h11.InformationalResponse(status_code=100, headers=[]))
        if not isinstance(response, h11.Response):
            raise ConnectionError
        status = response.status_code
        if proxy and status == 407:
            raise Refusal(502, f"The operator's proxy answered 407 for {target.name}")
        if credentials and status >= 400:
            # A proxy's error page may quote the request, credentials and all.
            raise Refusal(status, f"{target.name} or the operator's proxy answered {status}")
        await client.send(h11.Response(status_code=status, reason=response.reason, headers=_end_to_end(response)))
        await server.copy_body_to(client)
    finally:
        uploading.cancel()
        await asyncio.wait([uploading])


def _end_to_end(message: h11.Request | h11.Response) -> Headers:
    values = [value for name, value in message.headers if name == b"connection"]
    dropped = HOP_BY_HOP | ({token.strip() for token in b",".join(values).lower().split(b",")} - FRAMING)
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")
    kept = [
        (name, value)
        for name, value in message.headers.raw_items()
        if name.lower() not in dropped and not name.lower().startswith(b"proxy-")
    ]
    return [*kept, (b"Connection", b"close")]
