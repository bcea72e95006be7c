"""Screenshots attached to a thread, fetched for the model."""

import asyncio
import base64
import io
from collections.abc import Iterable

from PIL import Image as Pillow
from PIL import ImageOps

from bot.forge.model import Comment, Thread
from bot.forge.protocol import Repo
from bot.text.aside import aside, parsed
from bot.text.hidden import image_urls
from cowhand.events import Image

MOST_IMAGES = 8
LARGEST_DOWNLOAD = 10 * 2**20
MOST_PIXELS = 40_000_000
LONGEST_SIDE = 1568  # the API scales anything larger down, and refuses much larger
LARGEST_PNG = 500_000
FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


async def fetch_images(repo: Repo, texts: Iterable[tuple[Comment | Thread, str]]) -> tuple[list[Image], list[str]]:
    """Takes each source with its visible text. Returns the images, and the address of each that could not be read."""
    wanted = {url: source for source, text in texts for url in await parsed(image_urls, text)}
    latest = list(wanted)[-MOST_IMAGES:]
    images = await asyncio.gather(*(_fetch(repo, url, wanted[url]) for url in latest))
    fetched = dict(zip(latest, images, strict=True))
    return [image for image in images if image], [url for url in wanted if not fetched.get(url)]


async def _fetch(repo: Repo, url: str, source: Comment | Thread) -> Image | None:
    data = await repo.attachment(url, source, LARGEST_DOWNLOAD)
    try:
        return await aside(_prepare, data) if data else None
    except (OSError, ValueError, SyntaxError, Pillow.DecompressionBombError):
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
