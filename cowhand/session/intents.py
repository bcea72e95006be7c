"""What a door has heard, with the facts that it fetched. Every door ends in one of these."""

from dataclasses import dataclass, field

from cowhand import events as e


@dataclass(frozen=True, kw_only=True)
class Access:
    """What the forge and the operator's settings say of a request."""

    may_instruct: bool
    is_served: bool  # the operator's settings include the repository, and it is not archived
    would_leak: bool  # the session has read what the sender, or its thread's readers, may not
    max_budget: float
    spent: float = 0


@dataclass(frozen=True, kw_only=True)
class Ask:
    message: e.UserMessage
    access: Access
    configured: e.SessionConfigured | None = None  # as the default branch has it now
    pull: e.Pull | None = None  # somebody else's, which a new session is to work on
    age: float = 0  # seconds, by the forge's clock
    is_unaddressed: bool = False  # a comment with no mention, which counts only as the answer to a question


@dataclass(frozen=True, kw_only=True)
class Approve(Ask):
    """`message` holds `approval_words`, and whatever else the person wrote."""

    seen: frozenset[str] = field(default_factory=frozenset)  # the keys of the waits that the person could have read
    has_more_words: bool = False


@dataclass(frozen=True, kw_only=True)
class Stop:
    reason: str
    moment: e.Moment
    may_instruct: bool = True
    closes: int | None = None  # the thread whose closing this is
    merged_at: int | None = None  # of the pull request whose merge seems to have closed it


Intent = Ask | Stop
