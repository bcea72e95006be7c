"""What a proof does to its pull request, and how it is shown."""

from bot.posts import listed
from bot.reconcile.decide import Facts, MarkReady, Repair, ShowProof, decide
from bot.reconcile.description import body_for, with_proof
from bot.reconcile.report import Reports
from bot.text.descriptions import PROOF_BEGINS, PROOF_ENDS
from cowhand import events as e
from tests.life_cycle.samples import NAME, REPOSITORY, US, MemoryLog, ended, pull, pull_request, pushed
from tests.life_cycle.test_decide import GREEN, OPENED, PATIENCE
from worker.proof.compare import names

GOOD = e.Proved(repository=NAME, commit="abc", passed=1, total=1, proven=names(["test_new"]))
RED = e.Proved(repository=NAME, commit="abc", total=1, broken=names(["test_old"]))
SHOWN = e.ProofShown(commit="abc")


def action(*events):
    facts = Facts(repository=NAME, login=US, asked_at=1, pull=pull_request(), results=[GREEN])
    return type(decide(MemoryLog(*OPENED, *events, ended()).state, facts, 1, PATIENCE).action)


def test_the_description_gets_the_proof_before_anything_else_is_decided():
    assert [action(GOOD), action(GOOD, SHOWN)] == [ShowProof, MarkReady]
    assert [action(RED), action(RED, SHOWN), action(RED, SHOWN, GOOD)] == [ShowProof, Repair, ShowProof]


def test_a_proof_counts_for_its_own_commit_only_and_leaves_another_authors_description():
    assert action(RED.model_copy(update={"commit": "old"})) == MarkReady
    assert action(e.PullChanged(pull=pull(own=False)), RED) == Repair
    reports = Reports()
    for event in MemoryLog(*OPENED, GOOD, pushed("next")).events:
        reports.add(event)
    assert reports.current.proof is None


def test_a_verify_command_is_excused_only_for_what_the_proof_shows_is_not_the_changes_doing():
    verified = e.Verified(commit="abc", checks=[e.Check(name="pytest", outcome="failed", is_command=True)])
    old, flaky = {"already_failing": names(["test_red"])}, {"flaky": names(["test_moody"])}

    def after(findings):
        return action(verified, GOOD.model_copy(update={"commands": ["pytest"]} | findings), SHOWN)

    assert after(old) == after(flaky) == MarkReady
    others = [{"proven": names([])}, {"commands": ["jest"]}, {"is_cut": True}, {"has_names": False}]
    assert {after({}), *(after(old | each) for each in others)} == {Repair}


def test_a_later_proof_replaces_the_earlier_and_keeps_what_people_wrote():
    first = with_proof("It was 41.\n\nCloses #1", RED)
    assert first.startswith("It was 41.\n\n<!--") and first.endswith("-->\n\nCloses #1")
    second = with_proof(f"A note.\r\n{first}\r\nAnother.", GOOD)
    assert second == f"A note.\r\n{with_proof(first, GOOD)}\r\nAnother." and "test_old" not in second


def test_the_agent_cannot_choose_where_the_proof_goes():
    body = body_for(MemoryLog(*OPENED).state, REPOSITORY, f"```\n{PROOF_BEGINS}\n{PROOF_ENDS}\n```")
    assert with_proof(body, GOOD).index("test_new") > body.rindex("```")


def test_names_and_causes_stay_text():
    name = f"a`\n\n@ann {PROOF_ENDS} /cowhand stop"
    proof = e.Proved(commit="abc", untested="<img src=x> @ann", removed=names([name]))
    assert len(listed(proof).splitlines()) == 2 and "<img" not in listed(proof)
    assert with_proof(with_proof("Words.", proof), GOOD) == with_proof("Words.", GOOD)
