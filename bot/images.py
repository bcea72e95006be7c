"""Screenshots attached to a thread, fetched for the model."""

import asyncio
import base64
import html
import io
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

import aiohttp
from PIL import Image as Pillow
from PIL import ImageOps

from bot.github.app import Repo
from bot.github.errors import Refused
from bot.text.aside import aside, parsed
from bot.text.hidden import image_urls
from cowhand.events import Image

MOST_IMAGES = 8
LARGEST_DOWNLOAD = 10 * 2**20
MOST_PIXELS = 40_000_000
LONGEST_SIDE = 1568  # the API scales anything larger down, and refuses much larger
LARGEST_PNG = 500_000
FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
WITH_HTML = "application/vnd.github.full+json"


async def fetch_images(repo: Repo, sources: Mapping[str, str]) -> tuple[list[Image], list[str]]:
    """Returns the images, and the address of each that could not be read."""
    wanted = {url: path for path, text in sources.items() for url in await parsed(image_urls, text)}
    latest = list(wanted)[-MOST_IMAGES:]
    fetched = dict(zip(latest, await asyncio.gather(*(_fetch(repo, wanted[u], u) for u in latest)), strict=True))
    return [image for image in fetched.values() if image], [url for url in wanted if not fetched.get(url)]


def _is_githubs(url: str, github_url: str) -> bool:
    """The bot sits in the operator's network, so it fetches from nowhere else."""
    address, github = urlsplit(url), urlsplit(github_url)
    if address.scheme == "https" and re.fullmatch(r"[\w-]+\.githubusercontent\.com", address.netloc):
        return True
    return address.scheme == github.scheme and f".{address.netloc}".endswith(f".{github.netloc}")


async def _fetch(repo: Repo, path: str, url: str) -> Image | None:
    github_url = repo.app.settings.github_url
    try:
        if not _is_githubs(url, github_url):
            return None
        # A private attachment can be read only through the signed link in the comment's HTML.
        if asset := re.search(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", url):
            rendered = await repo.api.getitem(await repo.url(path, html=1), accept=WITH_HTML)
            links = map(html.unescape, re.findall(r'src="([^"]+)"', rendered.get("body_html") or ""))
            url = next((link for link in links if asset[0] in link and _is_githubs(link, github_url)), url)
        async with asyncio.timeout(20), repo.app.http.get(url, allow_redirects=False) as response:
            data = b""
            while len(data) <= LARGEST_DOWNLOAD and (chunk := await response.content.read(2**20)):
                data += chunk
        return await aside(_prepare, data) if len(data) <= LARGEST_DOWNLOAD else None
    except (Refused, aiohttp.ClientError, OSError, ValueError, SyntaxError, Pillow.DecompressionBombError):
        return None


def _prepare(data: bytes) -> Image | None:
    """Encoding it anew proves that it is an image, whatever its name: one bad one would end the session."""
    with Pillow.open(io.BytesIO(data), formats=FORMATS) as opened:
        if opened.width * opened.height > MOST_PIXELS:
            return None
        opened.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        layer = ImageOps.exif_transpose(opened).convert("RGBA")
        picture = Pillow.new("RGB", layer.size, "white")
        picture.paste(layer, mask=layer)
    for kind in ("png", "jpeg"):
        picture.save(encoded := io.BytesIO(), kind)
        if encoded.tell() <= LARGEST_PNG:
            break
    return Image(media_type=f"image/{kind}", data=base64.b64encode(encoded.getvalue()).decode())
