"""The public projects that tests/fetch-packages fetched, and a loopback index of their dependencies."""

import base64
import hashlib
import json
import socket
import ssl
import tarfile
import zipfile
from contextlib import asynccontextmanager
from pathlib import Path
from unittest import mock

import trustme
from aiohttp import web

from tests.fetch_tools import CHANNEL
from tests.services import missing

CACHE = Path(__file__).parents[1] / ".cache" / "packages"
TOOLS = CACHE.with_name("tools")  # toolchains are slow to unpack, so stories share them
INDEX_HOST = "127.0.0.2"  # a sandbox keeps 127.0.0.1 for itself
INDEX_NAME = "index.example.test"


def cached(pattern):
    if not (CACHE / "pins").exists():
        missing("What tests/fetch-packages fetches")
    return sorted(CACHE.glob(pattern))


def unpack(pattern, directory):
    (archive,) = cached(pattern)
    with tarfile.open(archive) as files:
        files.extractall(directory, filter="data")
    (project,) = directory.iterdir()
    return project


def npm_release(archive):
    with tarfile.open(archive) as files:
        manifest = json.load(files.extractfile("package/package.json"))
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive.read_bytes()).digest()).decode()
    release = {key: manifest[key] for key in ("name", "version", "dependencies") if key in manifest}
    return release | {"integrity": integrity}


class Index:
    """Speaks enough of pip's protocol under /simple, and of npm's under /npm. A conda channel is under /channel."""

    def __init__(self):
        self.requests = []
        self.files = {each.name: each for each in (*cached("wheels/*"), *cached("node/*"))}

    @property
    def options(self):
        """The operator's settings that make this the sandboxes' index."""
        env = {"PIP_INDEX_URL": f"{self.url}/simple", "npm_config_registry": f"{self.url}/npm/"}
        env |= {"PIP_TRUSTED_HOST": INDEX_HOST} if self.url.startswith("http:") else {}
        env |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_COMPILE": "0", "npm_config_update_notifier": "false"}
        return {"sandbox_env": env, "private_hosts": [INDEX_HOST], "conda_channel": f"{self.url}/channel"}

    def publish(self, name, directory):
        """A wheel whose one module says where it came from."""
        info = f"{name}-1.0.dist-info"
        path = self.files[f"{name}-1.0-py3-none-any.whl"] = directory / f"{name}-1.0-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{name}.py", f"NAME = '{name} from the index'")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")

    async def answer(self, request):
        self.requests.append(request.path)
        kind, _, name = request.path.strip("/").partition("/")
        if kind == "channel":
            if not (CHANNEL / "pins").exists():
                missing("What tests/fetch_tools.py fetches")
            return web.FileResponse(CHANNEL / name)
        if kind == "files":
            return web.Response(body=self.files[name].read_bytes())
        found = [each for each in self.files if each.startswith(f"{name}-")]
        if not found:
            return web.Response(status=404)
        if kind == "simple":
            return web.Response(text=f'<a href="/files/{found[0]}">{found[0]}</a>', content_type="text/html")
        release = npm_release(self.files[found[0]])
        release["dist"] = {"tarball": f"{self.url}/files/{found[0]}", "integrity": release.pop("integrity")}
        version = release["version"]
        return web.json_response({"name": name, "dist-tags": {"latest": version}, "versions": {version: release}})


@asynccontextmanager
async def serve(handler, host=INDEX_HOST, tls=None):
    """Yields the address of a loopback server."""
    runner = web.ServerRunner(web.Server(handler, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, 0, ssl_context=tls).start()
        yield f"{host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def serve_securely(handler, ca_file):
    """Yields the address of a server that has a name and speaks TLS, as a real registry does."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(INDEX_NAME).configure_cert(tls)
    authority.cert_pem.write_to_path(ca_file)
    look_up = socket.getaddrinfo

    def with_our_name(host, *more, **options):
        return look_up(INDEX_HOST if host == INDEX_NAME else host, *more, **options)

    with mock.patch.object(socket, "getaddrinfo", with_our_name):
        async with serve(handler, tls=tls) as address:
            yield address.replace(INDEX_HOST, INDEX_NAME)


@asynccontextmanager
async def open_index():
    index = Index()
    async with serve(index.answer) as address:
        index.url = f"http://{address}"
        yield index
