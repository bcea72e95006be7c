"""Sandboxes from Linux namespaces and the host's own tools, for a machine with no Docker engine."""

from worker.sandbox.providers.bubblewrap.directories import start_time
from worker.sandbox.providers.bubblewrap.provider import BubblewrapProvider

__all__ = ["BubblewrapProvider", "start_time"]
