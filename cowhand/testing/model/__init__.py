"""A stand-in for the Messages API: scripted replies behind the real API's rules."""

from cowhand.testing.model.faults import Fault
from cowhand.testing.model.replies import Reply, bash, call, in_order, refuse, say
from cowhand.testing.model.request import Request
from cowhand.testing.model.server import ModelStandIn, Script

__all__ = ["Fault", "ModelStandIn", "Reply", "Request", "Script", "bash", "call", "in_order", "refuse", "say"]
