"""A proof in words, which are the same in a thread, a description, a terminal and a prompt."""

from collections.abc import Callable, Iterator

from cowhand import events as e

SHOWN_NAMES = 5
Markup = Callable[[str], str]


def in_backticks(name: str) -> str:
    return f"`{name}`"


def proof_lines(proof: e.Proved, code: Markup = in_backticks, plain: Markup = str) -> list[str]:
    """What speaks for the change, then what else a reviewer should know. Names and causes come from a sandbox."""

    def listed(names: e.Names) -> str:
        shown = names.first[:SHOWN_NAMES]
        others = names.count - len(shown)
        return ", ".join(map(code, shown)) + (f" and {others} more" if others else "")

    evidence = f"**Untested**: {plain(proof.untested)}" if proof.untested else " ".join(_evidence(proof, listed))
    return list(filter(None, [evidence, " ".join(_caveats(proof, listed))]))


def _evidence(proof: e.Proved, listed: Callable[[e.Names], str]) -> Iterator[str]:
    by_exit_code = f"{'passed' if proof.passed == proof.total else 'failed'}, by the exit code alone"
    result = f"{proof.passed} of {proof.total} passed" if proof.has_names else by_exit_code
    yield f"Tests on `{proof.commit[:7]}`: {result}."
    if proof.is_cut:
        yield "The suite is slow, so it was cut to the changed tests."
    if proof.proven:
        how = ", where they cannot be loaded," if proof.is_proven_by_loading else ""
        yield f"These fail without this change{how} and pass with it: {listed(proof.proven)}."
    if proof.unproven:
        yield f"These are new or changed, but also pass without this change: {listed(proof.unproven)}."
    if proof.untried:
        yield f"These are new, and could not be compared with the base: {listed(proof.untried)}."
    if proof.proven or proof.unproven or proof.untried or proof.failing or proof.masked:
        return
    if proof.are_edits_unjudged:
        yield "It edits tests, which could not be compared with the base."
    elif proof.edits_tests:
        yield "It edits tests, but those that ran also pass without this change."
    else:
        yield "It has no new tests."


def _caveats(proof: e.Proved, listed: Callable[[e.Names], str]) -> Iterator[str]:
    sentences = {
        "**It changes how tests are run**, in {}.": proof.runner_files,
        "With that undone, these fail: {}.": proof.masked,
        "**It broke** {}.": proof.broken,
        "**New and failing**: {}.": proof.failing,
        "It removed {}.": proof.removed,
        "It skipped {}.": proof.skipped,
        "Already failing: {}.": proof.already_failing,
        "These are flaky: {}.": proof.flaky,
    }
    return (sentence.format(listed(names)) for sentence, names in sentences.items() if names)
