"""What a request to a package host may hold, and the authority that lets the proxy see it."""

import ssl
from functools import cache, lru_cache

import h11
import trustme

from worker.sandbox.egress.messages import Headers, Refusal, Target

LONGEST_URL = 2048  # A registry may redirect to a signed URL.
LONGEST_VALUE = 256
KNOWN_HEADERS = (b"accept", b"accept-encoding", b"cache-control", b"if-modified-since", b"if-none-match", b"range")


def check(request: h11.Request, target: Target) -> Headers:
    """Returns the headers to send. A client's other headers are dropped, since every tool has some of its own."""
    headers = dict(request.headers)
    if request.method not in (b"GET", b"HEAD"):
        raise Refusal(403, f"Cowhand lets this session only download from {target.name}, with GET and HEAD")
    if b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)):
        raise Refusal(403, "A download has no body")
    if not target.path or not target.path.startswith("/"):
        raise Refusal(400, "Expected a path")
    if len(target.path) > LONGEST_URL:
        raise Refusal(414, f"A download's URL has at most {LONGEST_URL} characters")
    kept = [(name, headers[name]) for name in KNOWN_HEADERS if name in headers and len(headers[name]) <= LONGEST_VALUE]
    return [*kept, (b"User-Agent", b"cowhand"), (b"Connection", b"close")]


@cache
def _authority() -> trustme.CA:
    """Its key never leaves this process. A worker tells a sandbox to trust it each time that it connects."""
    return trustme.CA(organization_name="Cowhand", organization_unit_name="Downloads")


def authority_certificate() -> str:
    return _authority().cert_pem.bytes().decode()


@lru_cache(256)
def context_for(host: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _authority().issue_cert(host).configure_cert(context)
    return context
