"""A stand-in for GitHub: a real server on loopback that refuses what GitHub refuses."""

from .hub import Delivery
from .model import Repository
from .standin import GitHubStandIn
from .traffic import Exchange, Fault, RequestRecord

__all__ = ["Delivery", "Exchange", "Fault", "GitHubStandIn", "Repository", "RequestRecord"]
