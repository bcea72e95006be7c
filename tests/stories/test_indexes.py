"""pip and npm install private packages, and the sandbox never sees the credential."""

import base64
import hashlib
import io
import json
import random
import shutil
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import unquote

import pip
import pytest
from aiohttp import web
from yarl import URL

from bot.gateway.indexes import local_link, stays_inside
from bot.vault.entries import Index
from bot.vault.store import Vault
from cowhand import events as e
from cowhand.service import serving
from cowhand.testing.model import bash, say
from tests.world import FILES

PASSWORD, TOKEN = "pass/word+of ci", "npm_0123456789abcdef"
BASIC = "Basic " + base64.b64encode(f"ci:{PASSWORD}".encode()).decode()
LOCAL = "http://127.0.0.1:18069/index"
CONFIG = f"""
env:
  PIP_INDEX_URL: {LOCAL}/python/simple/
  PIP_DISABLE_PIP_VERSION_CHECK: "1"
  NPM_CONFIG_REGISTRY: {LOCAL}/node/
setup: python3 pip.zip/pip install -q --isolated -i "$PIP_INDEX_URL" --disable-pip-version-check -t ~/site alpha
"""
REQUEST = """
ask() { python3 - "$@" <<'END'
import http.client, sys
link = http.client.HTTPConnection("127.0.0.1", 18069)
link.request(sys.argv[1], "/index/" + sys.argv[2])
answer = link.getresponse()
print(answer.status, answer.getheader("Location") or answer.read().decode() or answer.getheader("Content-Length"))
END
}
"""


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def wheel(name, requires=""):
    info = f"{name}-1.0.dist-info"
    return zipped(
        {
            f"{name}.py": f"print('private {name}')",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{requires}",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": "",
        }
    )


def tarball(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(f"package/{name}")).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


@pytest.fixture
async def index():
    """Yields its URL, and the requests that it has had."""
    wheels = {"alpha": wheel("alpha", "Requires-Dist: beta\n"), "beta": wheel("beta")}
    about = {"name": "@acme/gamma", "version": "1.0.0"}
    package = tarball({"package.json": json.dumps(about), "index.js": "console.log('private gamma')"})
    seen = []

    async def serve(request):
        seen.append((request.method, request.raw_path))
        site, path, sent = f"http://{request.host}", unquote(request.raw_path), request.headers.get("Authorization")
        if sent != (BASIC if path.startswith("/py/") else f"Bearer {TOKEN}"):
            return web.Response(status=401)
        match path.split("/")[1:]:
            case ["py", "simple", "alpha", ""]:
                link = (
                    f"{site}/py/moved/alpha-1.0-py3-none-any.whl#sha256={hashlib.sha256(wheels['alpha']).hexdigest()}"
                )
                return web.Response(text=f'<!DOCTYPE html><a href="{link}">alpha</a>', content_type="text/html")
            case ["py", "simple", "beta", ""]:
                file = {"filename": (name := "beta-1.0-py3-none-any.whl"), "url": f"/py/files/{name}", "hashes": {}}
                page = {"meta": {"api-version": "1.0"}, "name": "beta", "files": [file]}
                return web.json_response(page, content_type="application/vnd.pypi.simple.v1+json")
            case ["py", "moved", name]:
                return web.Response(status=302, headers={"Location": f"../files/{name}"})
            case ["py", "files", name]:
                return web.Response(body=wheels[name.partition("-")[0]])
            case ["py", "away"]:
                return web.Response(status=302, headers={"Location": "/storage/file?signature=1"})
            case ["py", "echo"]:
                return web.Response(text=f"{sent} {PASSWORD}")
            case ["npm", "@acme", "gamma"]:
                dist = {"tarball": f"{site}/npm/files/gamma.tgz", "shasum": hashlib.sha1(package).hexdigest()}
                versions = {"versions": {"1.0.0": about | {"dist": dist}}, "dist-tags": {"latest": "1.0.0"}}
                return web.json_response(about | versions)
            case ["npm", "files", "gamma.tgz"]:
                return web.Response(body=package)
        return web.Response(status=404)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", serve)
    async with serving(app, "127.0.0.1", 0) as url:
        yield url, seen


async def test_pip_installs_from_a_private_index_only_while_the_repository_is_in_its_scope(start, index):
    url, seen = index
    root = Path(pip.__file__).parents[1]
    sources = [each for each in (root / "pip").rglob("*") if each.suffix in (".py", ".pem")]
    pip_itself = zipped({str(each.relative_to(root)): each.read_bytes() for each in sources})
    world = await start(files=FILES | {".github/cowhand.yml": CONFIG, "pip.zip": pip_itself}, private=True)
    add = ["vault", "add", "index", "python", f"{url}/py", "--user", "ci", "--repo"]
    assert (await world.cli(*add, "acme/*", stdin=PASSWORD.encode()))[0] == 0
    use = bash("cd ~/site 2>/dev/null && python3 -c 'import alpha, beta'")
    climbs = [f"GET python/{each}" for each in ("../npm/", "%2e%2e/npm/", "a/..%2f..%2fnpm/", "%252e%252e/", "/npm/")]
    asked = ["GET python/echo", "HEAD python/echo", "GET python/away", "PUT python/files/x", "GET other/", *climbs]

    issue = await world.work(use, bash(REQUEST + "\n".join(f"ask {each}" for each in asked)), say("Installed."))

    installed, answers = await world.results(issue)
    assert installed.split("\n")[:2] == ["private alpha", "private beta"]
    echo, head, away, *refused = answers.splitlines()
    assert echo == f"200 Basic {'*' * (len(BASIC) - 6)} {'*' * len(PASSWORD)}"
    assert head == f"200 {len(echo) - 4}"
    assert away == f"302 {url}/storage/file?signature=1"
    assert [each[:3] for each in refused] == ["405"] + ["403"] * 6
    assert all(method in ("GET", "HEAD") and path.startswith("/py/") and ".." not in path for method, path in seen)

    again = await world.work(use, say("Still there."))
    assert (await world.events(again, e.SandboxStarted))[0].source == "snapshot"

    assert (await world.cli(*add, "acme/other", stdin=PASSWORD.encode()))[0] == 0
    seen.clear()
    later = await world.work(use, say("Gone."))
    (result,) = await world.results(later)
    assert "private alpha" not in result and "Setup failed" in result and seen == []


@pytest.mark.skipif(not shutil.which("npm", path="/usr/bin:/usr/local/bin"), reason="npm is not installed")
async def test_npm_installs_from_a_private_registry(start, index):
    url, _ = index
    world = await start(files=FILES | {".github/cowhand.yml": CONFIG.partition("setup")[0] + "setup: []"})
    entry = Index(url=f"{url}/npm/", secret=TOKEN, repositories=["acme/widgets"])
    await Vault(world.settings(), world.log.database).add("node", entry)

    install = "npm install --silent --no-update-notifier @acme/gamma && node -e 'require(\"@acme/gamma\")'"
    issue = await world.work(bash(install), say("Installed."))

    assert (await world.results(issue))[0].splitlines()[0] == "private gamma"


def test_no_accepted_path_climbs_however_a_server_reads_it():
    pieces = ["a", "/", "/", "\\", ".", "..", "%2e", "%2E", "%2f", "%5c", "%25", "%252e", ";", "%3b", "%00", "@x"]
    generator, accepted = random.Random(7), 0
    for _ in range(20_000):
        path = "".join(generator.choices(pieces, k=generator.randint(1, 6)))
        if stays_inside(path):
            accepted += 1
            for reading in (path, unquote(path), unquote(unquote(path))):
                assert ".." not in [each.partition(";")[0] for each in reading.replace("\\", "/").split("/")], path
    assert accepted > 5000
    assert stays_inside("@acme%2fgamma") and stays_inside("files/a..b-1.0%2Blocal.whl")


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        ("https://INDEX.example:443/py/a%2Bb.whl?x=1#sha256=f", "local/a%2Bb.whl?x=1#sha256=f"),
        ("https://ci:secret@index.example/py/a.whl", "local/a.whl"),
        ("//index.example/py/a.whl", "local/a.whl"),
        ("/python/a.whl", "https://index.example/python/a.whl"),
        ("https://index.example.org/py/a.whl", "https://index.example.org/py/a.whl"),
        ("http://[broken", "http://[broken"),
    ],
)
def test_only_links_under_the_registered_url_become_local(link, expected):
    page, prefix = URL("https://index.example/py/simple/a/"), URL("https://index.example/py/")
    assert local_link(link, page, prefix, "local/") == expected
