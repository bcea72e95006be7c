"""Reads image files out of a sandbox."""

import asyncio
import posixpath

from cowhand import events as e
from cowhand.errors import ToolError
from cowhand.images import LARGEST_FILE, MOST_PIXELS, prepare_image
from worker.sandbox.provider import SandboxError, SandboxGone
from worker.workspace.sandbox import Sandbox

SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def is_image_name(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


async def read_image(sandbox: Sandbox, path: str) -> e.Image:
    """`path` is absolute, or starts from the repository or from `~`."""
    if path.startswith("~/"):
        path = sandbox.env.get("HOME", "") + path.removeprefix("~")
    try:
        data = await sandbox.link.read_file(posixpath.join(sandbox.directory, path), LARGEST_FILE)
    except SandboxGone:
        raise
    except SandboxError as error:
        raise ToolError(str(error)) from error
    if image := await asyncio.to_thread(prepare_image, data):
        return image
    raise ToolError(f"{path} is not a PNG, JPEG, GIF or WebP image of at most {MOST_PIXELS // 10**6} megapixels.")
