import asyncio
import base64
import json
import random
import shutil
import subprocess
import sys
from urllib.parse import quote

import pytest
from click.testing import CliRunner
from sqlalchemy import select, update

from bot.vault.entries import Index
from bot.vault.keys import KeyFile, Unreadable
from bot.vault.scrub import Scrubber
from bot.vault.store import Vault
from cowhand.cli.vault import vault as command
from cowhand.config.grant import Repository
from cowhand.config.settings import Settings
from cowhand.store.database import open_database
from cowhand.store.schema import vault as table

SECRET = "hunter2/hunter2"
ENTRY = Index(url="https://index.example/py/", secret=SECRET, repositories=["Acme/*", "other/open"])


@pytest.fixture(params=["sqlite", "postgresql"])
async def vault(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    settings = Settings(home=tmp_path, database_url=url, vault_key_file=None)
    async with open_database(settings.database) as database:
        await (vault := Vault(settings, database)).add("one", ENTRY)
        yield vault


async def test_the_database_alone_can_neither_read_nor_redirect_an_entry(vault):
    await vault.add("two", ENTRY)
    rows = dict(await vault.database.read(lambda c: c.execute(select(table.c.name, table.c.sealed)).all()))
    assert not any(text in sealed for sealed in rows.values() for text in (b"hunter2", b"example", *vault.keys.read()))
    assert vault.keys.path.name == "vault.key" and vault.keys.path.stat().st_mode & 0o777 == 0o600

    two = rows["entry/two"]
    for forged in (
        rows["entry/one"],
        two[:40] + bytes([two[40] ^ 1]) + two[41:],
        b"",
        ENTRY.model_dump_json().encode(),
    ):
        change = update(table).where(table.c.name == "entry/two").values(sealed=forged)
        await vault.database.write(lambda c, change=change: c.execute(change))
        with pytest.raises(Unreadable, match="entry/two"):
            await vault.entry("two")
    with pytest.raises(Unreadable):
        await vault.rotate()
    assert await vault.remove("two") and await vault.entry("one") == ENTRY


async def test_rotation_loses_no_write_of_a_running_bot(vault):
    first_key = vault.keys.read()

    async def count():
        for _ in range(25):
            while not await vault.compare_and_set("n", old := await vault.get("n"), str(int(old or 0) + 1), None):
                pass

    counting, rotations = asyncio.gather(count(), count(), count()), 0
    while not counting.done():
        await vault.rotate()
        rotations += 1
    await counting

    assert (await vault.get("n"), await vault.entry("one")) == ("75", ENTRY)
    assert rotations > 1 and len(vault.keys.read()) == 1 and vault.keys.read() != first_key


async def test_a_read_outlasts_any_number_of_rotations(vault):
    loop, rotations = asyncio.get_running_loop(), []

    class RotatedBeforeEachRead(KeyFile):
        def read(self):
            if len(rotations) < 5:
                rotations.append(asyncio.run_coroutine_threadsafe(vault.rotate(), loop).result(30))
            return super().read()

    bot = Vault(Settings(vault_key_file=vault.keys.path), vault.database)
    bot.keys = RotatedBeforeEachRead(vault.keys.path)

    assert await bot.entry("one") == ENTRY
    assert len(rotations) == 5


async def test_a_value_expires_by_the_databases_clock(tmp_path):
    settings, now = Settings(home=tmp_path, database_url=None, vault_key_file=None), 1000
    async with open_database(settings.database, clock=lambda: now) as database:
        await (vault := Vault(settings, database)).add("one", ENTRY)
        assert await vault.compare_and_set("state", None, "1", ttl=60)
        now += 59
        assert await vault.get("state") == "1"
        now += 1
        assert await vault.get("state") is None


async def test_a_bot_with_its_own_copy_of_the_key_file(vault, tmp_path):
    bot = Vault(Settings(vault_key_file=tmp_path / "copy"), vault.database)
    with pytest.raises(Unreadable, match="COWHAND_VAULT_KEY_FILE"):
        await bot.add("two", ENTRY)
    assert not bot.keys.path.exists()

    await vault.rotate(prepare_only=True)
    shutil.copy(vault.keys.path, bot.keys.path)
    assert await bot.compare_and_set("before", None, "1", None)
    await vault.rotate()
    assert await bot.compare_and_set("after", None, "2", None)
    assert [await vault.get("before"), await vault.get("after"), await bot.entry("one")] == ["1", "2", ENTRY]

    await vault.rotate()
    with pytest.raises(Unreadable):
        await bot.compare_and_set("stale", None, "3", None)


def test_a_pattern_covers_only_private_repositories():
    def covers(name, private):
        return ENTRY.covers(Repository(name=name, url="", default_branch="main", private=private))

    assert covers("acme/Widgets", True) and covers("Other/Open", False)
    assert not covers("acme/widgets", False) and not covers("acme-corp/widgets", True)


async def test_a_secret_is_blanked_wherever_the_chunks_break():
    spellings = [SECRET, quote(SECRET, safe=""), base64.b64encode(SECRET.encode()).decode(), "hunter2\\/hunter2"]
    data, generator = b"\xff ".join(each.encode() for each in spellings * 3), random.Random(3)

    async def chunks():
        rest = data
        while rest:
            yield rest[: (size := generator.randint(1, 30))]
            rest = rest[size:]

    for _ in range(200):
        scrubbed = b"".join([chunk async for chunk in Scrubber(SECRET).stream(chunks())])
        assert len(scrubbed) == len(data) and set(scrubbed) == set(b"*\xff ")
    assert "hunter2" not in json.dumps(Scrubber(SECRET).json([{SECRET: {"text": SECRET}}]))


def test_the_commands_explain_mistakes_and_never_print_a_secret(tmp_path):
    def run(line, typed=SECRET):
        env = {"COWHAND_HOME": str(tmp_path), "COWHAND_DATABASE_URL": None, "COWHAND_VAULT_KEY_FILE": None}
        result = CliRunner().invoke(command, line.split(), input=typed, env=env, catch_exceptions=False)
        assert "hunter2" not in result.output
        return result.output

    good = "add index py https://index.example/py --repo acme/*"
    assert "empty" in run("rotate")
    assert "--repo" in run("add index py https://index.example")
    assert "owner/name" in run("add index py https://index.example --repo acme")
    assert "hyphens" in run("add index a__b https://index.example --repo *")
    assert "https://" in run("add index py index.example --repo *")
    assert "--allow-http" in run("add mcp m http://mcp.example --repo *")
    assert "out of the URL" in run("add index py https://ci:hunter2@index.example --repo *")
    assert "--issuer" in run("add mcp m https://mcp.example --repo * --auth oauth --client-id x")
    assert all("one line" in run(good, typed) for typed in ("", "short", "hunter2-a\nhunter2-b"))
    assert "Added" in run(good) and "Replaced" in run(good) and "new key" in run("rotate")
    assert run("list").splitlines()[1].split() == ["py", "index", "https://index.example/py/", "acme/*"]
    assert "--auth oauth" in run("sign-in py")

    (tmp_path / "vault.key").write_text("hunter2")
    assert "64 hexadecimal digits" in run("list")
    (tmp_path / "vault.key").unlink()
    assert "unreadable" in run("list") and "same file" in run(good)
    assert "Removed" in run("remove PY") and "no entry" in run("remove py") and "Added" in run(good)


def test_starting_does_not_import_the_sdk():
    code = "import sys, bot.app, worker.app, cowhand.cli; print(sorted({'mcp', 'mcp_types'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
