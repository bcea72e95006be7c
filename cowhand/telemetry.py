"""Structured logs and Prometheus metrics. Neither ever holds people's or the model's text."""

import logging
import sys
import traceback
from pathlib import Path

import structlog
from prometheus_client import Counter, Gauge, Histogram

from cowhand.errors import Layer

logger = structlog.get_logger()

ERRORS = Counter("cowhand_errors", "Failures, by the layer that failed.", ["layer"])
SECONDS = Histogram(
    "cowhand_seconds",
    "Time that one operation took.",
    ["operation"],
    buckets=(0.005, 0.025, 0.1, 0.5, 2, 10, 60, 300),
)
DELIVERIES = Counter("cowhand_deliveries", "Webhook deliveries.", ["outcome"])
TURNS = Counter("cowhand_turns", "Turns that ended.", ["stop_reason"])
TOKENS = Counter("cowhand_tokens", "Model tokens.", ["kind"])
DOLLARS = Counter("cowhand_dollars", "Model spend.")
RUNNING = Gauge("cowhand_sessions_running", "Sessions that this worker holds.")
QUEUED = Gauge("cowhand_sessions_queued", "Sessions that are due and have no worker.")


def record_error(layer: Layer, error: BaseException, **context: object) -> None:
    """An exception's text may quote content or a secret, so only its type and place are logged."""
    ERRORS.labels(layer).inc()
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    logger.warning(
        "error",
        layer=layer,
        kind=type(error).__name__,
        status=getattr(error, "status_code", None),
        where=[f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}" for frame in frames],
        **context,
    )


def configure_logging(level: int = logging.INFO) -> None:
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    logging.getLogger("arq").setLevel(logging.CRITICAL)
