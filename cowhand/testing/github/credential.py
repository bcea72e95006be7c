"""What a token stands for: a person, the App itself (a JWT) or one installation."""

import math
from dataclasses import dataclass, field

from .model import Account, Installation, Repository

LEVELS = ["none", "read", "write", "admin"]


@dataclass(eq=False)
class Credential:
    account: Account
    installation: Installation | None = None
    permissions: dict[str, str] = field(default_factory=dict)
    repository_ids: set[int] | None = None
    expires_at: float = math.inf
    known_at: float = 0  # when every one of GitHub's servers has heard of it
    signed_in: bool = False  # a person's token that the App got through sign-in

    def covers(self, repo: Repository) -> bool:
        narrowed_out = self.repository_ids is not None and repo.id not in self.repository_ids
        return self.installation is not None and repo.installation is self.installation and not narrowed_out

    def grants(self, permission: str, level: str) -> bool:
        return LEVELS.index(self.permissions.get(permission, "none")) >= LEVELS.index(level)
