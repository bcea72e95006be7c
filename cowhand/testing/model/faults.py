"""The ways a request can go wrong."""

from dataclasses import dataclass
from typing import Literal

from cowhand.testing.model.request import Json

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class Fault:
    status: int = 200
    type: str = "api_error"
    message: str = "Something went wrong."
    error_code: str | None = None
    retry_after: float | None = None
    midstream: Literal["error", "cut", "eof", "silence"] | None = None

    @classmethod
    def http(
        cls, status: int, message: str = "", error_code: str | None = None, retry_after: float | None = None
    ) -> "Fault":
        kind = ERROR_TYPES.get(status, "api_error")
        return cls(status, kind, message or kind.replace("_", " "), error_code, retry_after)

    @classmethod
    def rate_limited(cls, retry_after: float = 1) -> "Fault":
        return cls.http(429, retry_after=retry_after)

    @classmethod
    def spend_limit(cls) -> "Fault":
        return cls.http(429, "The spend limit has been reached.", "enforced_spend_limit_reached")

    @classmethod
    def console_limit(cls) -> "Fault":
        return cls.http(400, "You have reached your specified API usage limits.")

    @classmethod
    def no_credit(cls) -> "Fault":
        return cls.http(400, "Your credit balance is too low to access the Anthropic API.")

    @classmethod
    def server_error(cls) -> "Fault":
        return cls.http(500)

    @classmethod
    def overloaded(cls) -> "Fault":
        return cls.http(529)

    @classmethod
    def unauthorized(cls) -> "Fault":
        return cls.http(401, "invalid x-api-key")

    @classmethod
    def error_event(cls, type: str = "overloaded_error") -> "Fault":
        return cls(type=type, message=type.replace("_", " "), midstream="error")

    @classmethod
    def cut_connection(cls) -> "Fault":
        return cls(midstream="cut")

    @classmethod
    def early_eof(cls) -> "Fault":
        """A well-formed HTTP response that ends inside the reply's last block."""
        return cls(midstream="eof")

    @classmethod
    def silence(cls) -> "Fault":
        return cls(midstream="silence")

    def to_json(self) -> Json:
        details = {"details": {"error_code": self.error_code}} if self.error_code else {}
        return {"type": "error", "error": {"type": self.type, "message": self.message, **details}}


class Refusal(Exception):
    """The request breaks one of the API's rules."""

    def __init__(self, message: str, status: int = 400, error_code: str | None = None) -> None:
        super().__init__(message)
        self.fault = Fault.http(status, message, error_code)


def require(condition: object, message: str) -> None:
    if not condition:
        raise Refusal(message)
