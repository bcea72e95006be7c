from dataclasses import dataclass
from typing import TYPE_CHECKING

from cowhand.log import Log
from cowhand.settings import Settings

if TYPE_CHECKING:
    from worker.gateway import Gateway
    from worker.harness.model import Model
    from worker.workspace.fleet import Fleet


@dataclass(frozen=True)
class Runtime:
    """What all the sessions on a worker share."""

    settings: Settings
    log: Log
    model: "Model"
    gateway: "Gateway"
    fleet: "Fleet"
