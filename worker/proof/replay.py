"""Judges a recipe that somebody proposes, by following it in a fresh sandbox."""

from cowhand.config.repository import Config
from worker.environment.inputs import TEST_FILE
from worker.session import LeasedSession
from worker.testrun.probe import SECONDS_TO_BEGIN, Verdict
from worker.testrun.run import run_tests
from worker.workspace.boot import boot
from worker.workspace.dependencies import list_paths
from worker.workspace.probing import offline_copy
from worker.workspace.recipe import Plan, plan_for
from worker.workspace.services import start_services

NO_CODE = "}{ not code in any language"
SECONDS_TO_FAIL = 30


async def replay(session: LeasedSession, proposal: Config) -> Verdict:
    """The proposal has the keys of `Recipe.as_yaml`. If it is good, its snapshot is left to be used."""
    fleet = session.runtime.fleet
    plan = await plan_for(session, proposal)
    if not plan.recipe.suites:
        return Verdict(command="", cause="the recipe has no `test` command")
    booted = await boot(session, fleet, plan=plan)
    await booted.sandbox.link.close()
    await fleet.destroy(booted.sandbox.handle)
    verdict = booted.verdicts[0]
    if booted.setup_failed:
        return Verdict(
            command=verdict.command, cause=f"setup failed: {booted.record.failure}", output="\n".join(booted.notes)
        )
    if not verdict.cause and await _ignores_the_tests(session, plan):
        return Verdict(command=verdict.command, cause="the command says the same whatever the repository's tests hold")
    return verdict


async def _ignores_the_tests(session: LeasedSession, plan: Plan) -> bool:
    """Anything can print "5 passed". Only a command that runs the tests notices when they are destroyed."""
    async with offline_copy(session, session.runtime.fleet, plan, plan.key) as sandbox:
        await start_services(sandbox, plan.recipe)
        tracked = await list_paths(sandbox, "git ls-files -z")
        tests = [path for path in tracked if TEST_FILE.search(path) or path.endswith(".rs")]  # Rust's are inline
        await sandbox.link.write_file("/tmp/tests", "".join(f"{path}\0" for path in tests).encode())
        await sandbox.run(f"""while IFS= read -rd '' path; do echo '{NO_CODE}' >"$path"; done </tmp/tests""")
        result = await run_tests(sandbox, plan.recipe.suites[0], seconds=SECONDS_TO_BEGIN, stop_after=SECONDS_TO_FAIL)
    return result.exit_code == 0 or result.is_cut_short or "passed" in result.outcomes.values()
