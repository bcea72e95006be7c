"""The parts of GitHub's objects that Cowhand uses."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

GHOST = {"login": "ghost", "type": "User"}
Text = Annotated[str, BeforeValidator(lambda value: value or "")]


def timestamp(moment: str | None) -> float:
    """What never happened counts as long ago."""
    return datetime.fromisoformat(moment).timestamp() if moment else 0


class Identified(BaseModel):
    id: int


class User(BaseModel):
    login: str
    type: str = "User"

    @property
    def is_person(self) -> bool:
        return self.type == "User"


Person = Annotated[User, BeforeValidator(lambda value: value or GHOST)]  # null once an account is deleted


class Repository(Identified):
    full_name: str
    private: bool = True
    default_branch: str = ""
    archived: bool = False
    pushed_at: datetime | None = None


class Label(BaseModel):
    name: str


class Issue(Identified):
    """Or a pull request."""

    number: int
    title: str
    body: Text = ""
    user: Person
    state: str = "open"
    labels: list[Label] = []
    created_at: datetime
    updated_at: datetime
    pull_request: Annotated[bool, BeforeValidator(bool)] = False


class Comment(Identified):
    """Or an inline note, or a review."""

    body: Text = ""
    user: Person
    created_at: datetime | None = None
    updated_at: datetime | None = None
    submitted_at: datetime | None = None
    state: str = ""
    commit_id: str | None = None
    pull_request_review_id: int | None = None
    in_reply_to_id: int | None = None
    path: str | None = None
    line: int | None = None
    original_line: int | None = None
    diff_hunk: Text = ""

    @property
    def written(self) -> float:
        moment = self.created_at or self.submitted_at
        return moment.timestamp() if moment else 0

    @property
    def edited(self) -> float:
        return self.updated_at.timestamp() if self.updated_at else self.written


class Changes(BaseModel):
    body: dict[str, str | None] | None = None
    old_issue: Identified | None = None  # this and the next two: an issue's transfer
    new_issue: Issue | None = None
    new_repository: Repository | None = None

    @property
    def former_body(self) -> str | None:
        """None if the edit left the body alone."""
        return None if self.body is None else self.body.get("from") or ""
