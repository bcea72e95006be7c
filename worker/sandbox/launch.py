"""What the providers share: handles, and how the resident is started."""

import hashlib
import json
import re
import secrets
from pathlib import Path

from worker.sandbox.inside import resident
from worker.sandbox.provider import Resources

RESIDENT = Path(resident.__file__)
PYTHON_FLAGS = ["-I", "-S", "-X", "utf8"]  # nothing that a repository installs can reach the resident
READY = b"ready\n"
ABANDONED_SECONDS = 3600.0


def new_handle() -> str:
    return f"cowhand-{secrets.token_hex(16)}"


def is_handle(text: str) -> bool:
    return re.fullmatch(r"cowhand-[0-9a-f]{32}", text) is not None


def safe_name(text: str) -> str:
    """Any text, as a name fit for a file or an image tag."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def resident_settings(resources: Resources, **settings: object) -> str:
    limits = {name: getattr(resources, name) for name in ("memory_mb", "processes", "disk_mb")}
    return json.dumps({**limits, "abandoned_seconds": ABANDONED_SECONDS, **settings})
