"""A description apart from the proof, which Cowhand keeps up to date in it."""

import hashlib

PROOF_BEGINS = "<!-- cowhand:proof -->"
PROOF_ENDS = "<!-- /cowhand:proof -->"


def around_proof(body: str) -> tuple[str, str] | None:
    head, has_end, after = body.rpartition(PROOF_ENDS)
    before, has_beginning, _ = head.rpartition(PROOF_BEGINS)
    return (before, after) if has_beginning and has_end else None


def without_proof(body: str) -> str:
    return "".join(around_proof(body) or [body])


def digest_of_words(body: str) -> str:
    """The forge may change line ends, and the proof the space around it."""
    return hashlib.sha256(" ".join(without_proof(body).split()).encode(errors="replace")).hexdigest()[:8]
