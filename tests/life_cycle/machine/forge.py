"""The forge: its clock, one branch with its pull requests and checks, and the comments that Cowhand has posted."""

from dataclasses import dataclass, replace
from itertools import count

from tests.life_cycle.samples import job, pull_request, status

FIRST_NUMBER = 2  # of a pull request
CHECKS = {
    "tests": job("build", "pending", workflow="Tests"),
    "docs": job("build", "pending", workflow="Docs"),
    "preview": status("deploy", "pending", "Building a preview"),
}
AWAITS_A_REVIEW = status("policy", "pending", "Waiting for a review")


class Outage(Exception):
    pass


@dataclass
class Clock:
    skew: float  # of the forge's clock against ours
    error: float  # in what Cowhand makes of that skew, since the forge tells only whole seconds
    now: float = 1_000_000

    def __call__(self):
        """Our time. No two readings are the same."""
        self.now += 0.0001
        return self.now

    @property
    def forge_second(self):
        return int(self.now + self.skew)

    @property
    def estimated_forge_second(self):
        return int(self.now + self.skew + self.error)


@dataclass
class Post:
    id: int
    key: str
    thread: int
    second: int
    first_body: str  # only this notified anybody
    body: str


class Forge:
    def __init__(self, clock):
        self.clock = clock
        self.ids = count(1)  # of comments, whoever writes them
        self.posts = {}  # by the key in their hidden marker
        self.tip = None
        self.pulls = []
        self.checks = {}  # commit -> check -> state
        self.base = ["base-0"]  # the newest commit last
        self.has_conflicts = False
        self.is_approved = False
        self.wants_a_review = False  # a status that stays pending until there is one
        self.is_slow = False  # the next reader is shown the pull request as it was before the last push
        self.former_tip = None
        self.outages = []  # for the next writes: whether each fails "before" or "after" it has its effect

    @property
    def open_pull(self):
        return self.pulls[-1] if self.pulls and self.pulls[-1].is_open else None

    def write(self, effect):
        outage = self.outages.pop(0) if self.outages else None
        if outage != "before":
            effect()
        if outage:
            raise Outage

    def push(self, commit):
        self.former_tip = self.tip
        self.tip = commit
        if self.open_pull:
            self.change_pull(head=commit)

    def create_pull(self):
        assert not self.open_pull, "a second pull request was opened"
        self.pulls.append(pull_request(number=FIRST_NUMBER + len(self.pulls), head=self.tip))
        self.is_approved = False

    def reword_pull(self):
        self.change_pull(title="Answer 42 again")

    def change_pull(self, **changes):
        self.pulls[-1] = replace(self.pulls[-1], **changes)

    def read_pull(self, number):
        pull = self.pulls[number - FIRST_NUMBER]
        if self.is_slow and pull.is_open:
            self.is_slow = False
            return replace(pull, head=self.former_tip or pull.head, has_conflicts=None)
        return replace(pull, has_conflicts=self.has_conflicts)

    def report(self, commit, check, state):
        self.checks.setdefault(commit, {})[check] = state

    def results(self, commit):
        reported = [replace(CHECKS[check], state=state) for check, state in sorted(self.checks.get(commit, {}).items())]
        return [*reported, AWAITS_A_REVIEW] if self.wants_a_review else reported

    def show(self, key, comment):
        if key in self.posts:
            self.posts[key].body = comment.body
        elif not comment.edit_only:
            second = self.clock.forge_second
            self.posts[key] = Post(next(self.ids), key, comment.thread, second, comment.body, comment.body)
