"""A pull request's description: the agent's words, the proof, and the line that closes the issue."""

import re

from bot.outbox.markers import LONGEST_BODY
from bot.posts import listed
from bot.text.descriptions import PROOF_BEGINS, PROOF_ENDS, around_proof
from bot.text.links import says_whether_it_closes
from bot.text.outgoing import fit
from bot.text.screenshots import defuse_description
from cowhand import events as e
from cowhand.config.grant import Repository
from cowhand.session.state import State

ROOM_FOR_PROOF = 8000
LAST_LINK = re.compile(r"^(Closes|Follows|Part of) \S{0,150}#\d+\.?\s*\Z", re.MULTILINE)


def body_for(state: State, repository: Repository, words: str) -> str:
    words = fit(defuse_description(words, [state.requester], state.repository.url), LONGEST_BODY - ROOM_FOR_PROOF)
    words = words.replace("cowhand:proof", "proof")  # code is left as typed, so it could hold the markers
    body = _with_link(state, repository, words)
    proof = _known_proof(state) if repository == state.repository else None
    return with_proof(body, proof) if proof else body


def with_proof(body: str, proof: e.Proved) -> str:
    """In place of an earlier one. All else stays as it is."""
    block = f"{PROOF_BEGINS}\n\n**Checked by Cowhand**\n{listed(proof)}\n\n{PROOF_ENDS}"
    if parts := around_proof(body):
        before, after = parts
        return f"{before}{block}{after}"
    place = link.start() if (link := LAST_LINK.search(body)) else len(body)
    return "\n\n".join(filter(None, [body[:place].rstrip(), block, body[place:]]))


def _with_link(state: State, repository: Repository, body: str) -> str:
    origin = state.origin
    if origin.thread is None:
        return body
    if repository != state.repository:
        link = f"Part of {state.place}"
        is_said = re.search(rf"{re.escape(link)}\b", body) is not None
    else:
        link = f"{'Follows' if origin.is_pull_request else 'Closes'} #{origin.thread}"
        is_said = says_whether_it_closes(body, repository.name, origin.thread)
    return body if is_said else f"{body}\n\n{link}".strip()


def _known_proof(state: State) -> e.Proved | None:
    """Where the tests are known not to run, that is said from the start, and costs no further write."""
    if proof := state.proof_of(state.commit_to_check):
        return proof
    why_untested = next((each.untested for each in state.sandboxes.values() if each.untested), None)
    return e.Proved(commit="", untested=why_untested) if why_untested and state.config.proof else None
