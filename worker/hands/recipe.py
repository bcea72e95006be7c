"""`propose_recipe`, with which a set-up session has its recipe tried and kept."""

from pydantic import Field

from cowhand import events as e
from cowhand.config.file import parse_config
from cowhand.config.repository import RECIPE_KEYS, Config, ConfigError
from cowhand.errors import ToolError
from cowhand.tools import Tool
from worker.hands.base import RepeatableHand, current_call
from worker.hands.shell import ShellHand
from worker.prompts import prompt
from worker.proof.replay import keep_if_it_works
from worker.session import LeasedSession

MOST_TRIES = 6


class ProposeRecipe(Tool):
    """Have Cowhand follow a recipe in a fresh sandbox and start the tests with no network. If they run, the
    recipe is kept. If not, you get the cause. Your own sandbox is not changed.
    """

    name = "propose_recipe"
    recipe: str = Field(min_length=1, description="The whole recipe, as YAML.")


class RecipeHand(RepeatableHand):
    tools = (ProposeRecipe,)

    def __init__(self, session: LeasedSession, shell: ShellHand) -> None:
        super().__init__(session)
        self._shell = shell

    async def execute(self, name: str, input: e.Json) -> str:
        proposal = parse_proposal(ProposeRecipe.parse(input).recipe)
        session = self.session
        earlier = await session.log.get_events(
            session.id, stop=current_call.get().position, types=[e.UserMessage, e.ToolUse]
        )
        # What it writes runs in everybody's sandboxes, so it has to follow from the default branch alone.
        if any(isinstance(each, e.UserMessage) and each.gives_instructions for each in earlier):
            raise ToolError("A person has written to this session, so no recipe of it is kept. They can commit one.")
        tries = 1 + sum(isinstance(each, e.ToolUse) and each.name == name for each in earlier)
        if tries > MOST_TRIES:
            raise ToolError("You have no tries left. Say what stands in the way, and stop.")
        verdict = await keep_if_it_works(session, proposal)
        answer = prompt("replayed", verdict=verdict, tries_left=MOST_TRIES - tries)
        if verdict.cause:
            raise ToolError(answer)
        return answer

    async def finish(self) -> None:
        """Nobody comes back to a set-up session's sandbox."""
        await self._shell.workspace().lose()


def parse_proposal(text: str) -> Config:
    try:
        proposal = parse_config(text.encode(), "The recipe")
    except ConfigError as error:
        raise ToolError(str(error)) from None
    if others := sorted(proposal.model_fields_set - set(RECIPE_KEYS)):
        raise ToolError(f"A recipe cannot set {', '.join(others)}. Its keys are {', '.join(RECIPE_KEYS)}.")
    return proposal
