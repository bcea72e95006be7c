"""Looks for a recipe under which a repository's tests run. It reads the default branch, and nothing else."""

from functools import partial

from cowhand import events as e
from cowhand.errors import Failure
from cowhand.store.set_up import read_history
from worker.hands import Hands
from worker.harness.default import DefaultHarness
from worker.prompts import prompt
from worker.proof.replay import keep_if_it_works
from worker.session import LeasedSession


class SetUpHarness(DefaultHarness):
    template = "set_up"

    async def run(self, session: LeasedSession, hands: Hands) -> None:
        if not session.state.is_set_up:
            raise Failure("harness", "Only Cowhand starts a set-up session.", "Set another `harness`.")
        has_begun = e.AgentPrompt.type in session.state.latest
        if has_begun or not await self.earlier_recipe_works(session):
            await super().run(session, hands)

    async def earlier_recipe_works(self, session: LeasedSession) -> bool:
        """Most changes to a lockfile leave it as good as it was, and trying it costs no request."""
        history = await session.log.database.read(partial(read_history, state=session.state))
        if not history.found:
            return False
        verdict = await keep_if_it_works(session, history.found.recipe)
        recipe = history.found.recipe.model_dump_json(exclude_defaults=True)
        await session.emit(e.Aside(text=prompt("earlier_recipe", recipe=recipe, verdict=verdict)))
        return verdict.cause is None
