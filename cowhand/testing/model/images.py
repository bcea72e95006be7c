"""The API's rules for images."""

import base64
import struct

import filetype  # type: ignore[import-untyped, unused-ignore]

from cowhand.testing.model.faults import require
from cowhand.testing.model.request import Json

MEDIA_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def check_images(images: list[Json]) -> None:
    require(len(images) <= 600, "too many images: at most 600 per request")
    longest_allowed = 2000 if len(images) > 20 else 8000
    for source in (image["source"] for image in images if image["source"]["type"] == "base64"):
        claimed = source["media_type"]
        require(claimed in MEDIA_TYPES, f"image media_type must be one of {', '.join(MEDIA_TYPES)}")
        require(len(source["data"]) <= 10 * 2**20, "image exceeds 10 MB maximum")
        head = base64.b64decode(source["data"][: 2**18], validate=True)
        require(head and filetype.guess_mime(head) == claimed, f"image does not match media type {claimed}")
        require(
            max(_dimensions(head, claimed)) <= longest_allowed,
            f"image dimensions exceed the maximum of {longest_allowed} pixels",
        )


def _dimensions(data: bytes, media_type: str) -> tuple[int, ...]:
    if media_type == "image/png":
        return struct.unpack_from(">II", data, 16)
    if media_type == "image/gif":
        return struct.unpack_from("<HH", data, 6)
    if media_type == "image/webp":
        if data[12:16] == b"VP8X":
            return tuple(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
        if data[12:16] == b"VP8L":
            bits = int.from_bytes(data[21:25], "little")
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    at = 2
    while at + 9 <= len(data):
        if data[at + 1] in JPEG_FRAME_MARKERS:
            return struct.unpack_from(">HH", data, at + 5)
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return 0, 0
