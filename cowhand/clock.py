"""Whatever is stored with a time, or compared with a stored time, asks a clock that it was handed."""

from collections.abc import Callable

Clock = Callable[[], float]  # seconds since 1970
