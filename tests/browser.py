"""The system's Chromium, kept to loopback."""

import os
import shutil
import tarfile
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

from playwright.async_api import async_playwright, expect

from tests.services import missing

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@asynccontextmanager
async def open_page(**options):
    """`options` are Playwright's, such as `viewport`. A script's error or a breach of policy fails the test."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("chromium")
    expect.set_options(timeout=60_000)
    errors = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=FLAGS)
        try:
            page = await browser.new_page(**options)
            page.set_default_timeout(60_000)
            page.on("pageerror", errors.append)
            page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
            yield page
        finally:
            await browser.close()
    assert errors == []


@cache
def _axe():
    for packed in (Path(__file__).parents[1] / ".cache").glob("axe-core-*.tgz"):
        with tarfile.open(packed) as archive:
            return archive.extractfile("package/axe.min.js").read().decode()
    missing("axe-core (run tests/fetch-axe)")


async def inspect(page, name):
    """Holds a page to axe-core, wide and light and then on a phone in the dark. SCREENSHOTS names a directory."""
    size = page.viewport_size
    await page.evaluate(_axe())
    for width, scheme in ((1100, "light"), (390, "dark")):
        await page.set_viewport_size({"width": width, "height": 800})
        await page.emulate_media(color_scheme=scheme)
        if directory := os.environ.get("SCREENSHOTS"):
            await page.screenshot(path=f"{directory}/{name}-{width}.png", full_page=True, caret="initial")
        found = await page.evaluate("axe.run({resultTypes: ['violations'], preload: false}).then(it => it.violations)")
        serious = [each for each in found if each["impact"] in ("serious", "critical")]
        assert [(each["id"], each["nodes"][0]["html"], each["nodes"][0]["failureSummary"]) for each in serious] == []
        assert await page.evaluate("document.documentElement.scrollWidth") <= width, name
    await page.set_viewport_size(size)
