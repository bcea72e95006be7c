"""Characters that a reader cannot see, and the few places where they belong."""

import re

INVISIBLE = (
    "[\0-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    "\u202a-\u202e\u2060-\u206f\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    "\U00013430-\U0001343f\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
EMOJI = "[\xa9\xae\u203c\u2049\u2122-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
JOINING_SCRIPT = "[\u0620-\u0dff\u1000-\u109f\u1780-\u17b3\u17b6-\u17ff\u1820-\u18af]"
IDEOGRAPH = "[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
FLAGS = "|".join("".join(chr(0xE0000 + ord(c)) for c in name) for name in ("gbeng", "gbsct", "gbwls"))
NEEDED = "|".join(
    [
        f"(?<=\U0001f3f4)(?:{FLAGS})\U000e007f",
        f"(?<={EMOJI})\ufe0f?\u200d(?={EMOJI})",
        f"(?<={EMOJI})[\ufe0e\ufe0f]",
        "(?<=[0-9#*])\ufe0f(?=\u20e3)",
        f"(?<={JOINING_SCRIPT})[\u200c\u200d]",
        "(?<=[\u1820-\u18af])[\u180b-\u180f]",
        f"(?<={IDEOGRAPH})[\ufe00-\ufe02\U000e0100-\U000e011f]",
    ]
)
PATTERN = re.compile(f"(?={INVISIBLE})(?:({NEEDED})|{INVISIBLE}+)")


def is_invisible(character: str) -> bool:
    return PATTERN.fullmatch(character) is not None


def without_invisible(text: str) -> str:
    return PATTERN.sub(r"\1", text)
