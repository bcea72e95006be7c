"""A company proxy on loopback that answers from a directory, and can fill it from the package registries."""

import asyncio
import hashlib
import json
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress
from functools import cache
from unittest import mock
from urllib.parse import urlsplit

import aiohttp
import trustme
from aiohttp import web
from pip._internal.models.index import PyPI
from rattler import Channel
from yarl import URL

from tests.packages import serve
from tests.stories.test_company_network import relay


@cache
def npm_registry():
    return subprocess.check_output(["npm", "config", "get", "registry"], text=True).strip()


def registry_hosts():
    """Those that this machine's pip, npm and py-rattler would ask."""
    urls = (PyPI.simple_url, npm_registry(), Channel("conda-forge").base_url)
    return {PyPI.file_storage_domain, *(urlsplit(url).hostname for url in urls)}


class Mirror:
    def __init__(self, directory, upstream):
        self.directory = directory
        self.upstream = upstream  # None: only what the directory has is served
        self.hosts = registry_hosts()

    async def answer(self, request):
        host = request.url.host
        if "/-/" in request.path and request.path.endswith(".tgz"):  # a lockfile may name a mirror of npm's
            host = urlsplit(npm_registry()).hostname
        accept = request.headers.get("Accept", "*/*")
        body = self.directory / hashlib.sha256(f"{host}{request.raw_path} {accept}".encode()).hexdigest()
        head = body.with_suffix(".json")
        if request.method in ("GET", "HEAD") and self.upstream and host in self.hosts and not head.exists():
            async with self.upstream.get(
                URL(f"https://{host}{request.raw_path}", encoded=True), headers={"Accept": accept}
            ) as got:
                if got.status >= 500:
                    return web.Response(status=got.status)
                body.write_bytes(await got.read())
                head.write_text(json.dumps({"status": got.status, "type": got.content_type}))
        if request.method not in ("GET", "HEAD") or not head.exists():
            return web.Response(status=404)
        stored = json.loads(head.read_text())
        return web.Response(status=stored["status"], content_type=stored["type"], body=body.read_bytes())


@asynccontextmanager
async def open_mirror(directory, ca_file, may_fetch):
    """Yields the proxy's URL. Meanwhile this process can look up no outside name."""
    directory.mkdir(parents=True, exist_ok=True)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file)

    @cache
    def context_for(name):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name or "localhost").configure_cert(context)
        return context

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.sni_callback = lambda connection, name, _: setattr(connection, "context", context_for(name))
    look_up = socket.getaddrinfo

    class OutsideResolver(aiohttp.ThreadedResolver):
        async def resolve(self, host, port=0, family=socket.AF_INET):
            found = await asyncio.to_thread(look_up, host, port, socket.AF_INET, socket.SOCK_STREAM)
            return [
                {"hostname": host, "host": each[4][0], "port": port, "family": each[0], "proto": 0, "flags": 0}
                for each in found
            ]

    def only_inside(host, *more, **options):
        if not host.startswith(("127.", "localhost")):
            raise socket.gaierror
        return look_up(host, *more, **options)

    timeout = aiohttp.ClientTimeout(sock_read=180)
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(resolver=OutsideResolver(), limit=16), timeout=timeout
    ) as http:
        mirror = Mirror(directory, http if may_fetch else None)
        async with serve(mirror.answer, tls=tls) as site:

            async def tunnel(reader, writer):
                with suppress(OSError, asyncio.IncompleteReadError):
                    if (await reader.readuntil(b"\r\n\r\n")).startswith(b"CONNECT "):
                        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                        await relay(f"https://{site}", reader, writer)
                writer.close()

            proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
            with mock.patch.object(socket, "getaddrinfo", only_inside):
                yield f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            proxy.close()
