"""The system's Chromium, kept to loopback."""

import shutil
from contextlib import asynccontextmanager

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
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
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
