"""Whatever is stored with a time, or compared with a stored time, asks a clock that it was handed."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time

Clock = Callable[[], float]  # seconds since 1970


def day_of(moment: float) -> str:
    """In UTC, as in 2027-01-31."""
    return datetime.fromtimestamp(moment, UTC).date().isoformat()


def start_of(day: str) -> float:
    return datetime.combine(date.fromisoformat(day), time(), UTC).timestamp()
