"""What 0.1.0 can leave behind. Each case plays one session, in a repository of its own."""

import re

from sqlalchemy import select, text

from cowhand import events as e
from cowhand.store.log import Session
from cowhand.store.schema import sessions
from cowhand.testing.github import Fault
from cowhand.testing.model import bash, call, say
from cowhand.testing.people import until
from tests.world import FILES, FIX, MAIN_JOB, OPEN, commit

ISSUE, PULL = 1, 2
BRANCH = "cowhand/1-the-answer-is-wrong"
ASK = call("ask", question="Which answer is right?")
PUSH_MORE = commit("echo more > more.txt") + bash("git push -q")


class Case:
    """`leave` runs with 0.1.0, and `go_on` with today's release."""

    owner = None  # its own, since writes are paced for each. Only an owner with a session outlasts a reinstallation.
    files = FILES
    replies = ()
    owed = ()  # the start of each comment that 0.1.0 had yet to post

    def __init__(self, world, old_database):
        self.world = world
        self.old_database = old_database
        case = type(self).__name__.lower()
        self.name = f"{self.owner or case}/{case}-widgets"
        self.requests = []
        self.refused = None  # GitHub fails the requests that match this

    def reply(self, request):
        self.requests.append(request)
        return self.replies[request.lifetime_step]

    def fault(self, record):
        is_refused = self.refused and re.search(self.refused, f"{record.method} {record.path}")
        return Fault(502) if is_refused and f"/{self.name}/" in record.path else None

    def is_dropped(self, delivery):
        return False

    @property
    def repo(self):
        return self.world.github.names[self.name]

    @property
    def maintainer(self):
        return self.world.person("maintainer", self.repo)

    async def begin(self, body="It should be 42.", labels=("cowhand",)):
        await self.maintainer.open_issue("The answer is wrong", body, labels)

    async def shown(self, words, number=ISSUE):
        return await self.world.shown(number, words, self.repo, seconds=120)

    async def comments(self):
        return [body for number in self.repo.issues for body in await self.maintainer.bot_comments(number)]

    async def has_stored(self, query, **values):
        def look():
            with self.old_database.connect() as connection:
                return connection.execute(text(query), values).first()

        await until(look, 120)

    async def has_failed(self, kind):
        """Waits until 0.1.0 has tried a job of that kind in vain."""
        query = "SELECT key FROM jobs WHERE kind = :kind AND attempts > 1 AND payload LIKE :repository"
        await self.has_stored(query, kind=kind, repository=f"%:{self.repo.id},%")

    async def session(self):
        query = select(sessions).where(sessions.c.name == self.name).order_by(sessions.c.created_at)
        return Session.from_row(await self.world.log.database.read(lambda c: c.execute(query).first()))

    async def results(self):
        events = await self.world.log.get_events((await self.session()).id, types=[e.ToolResult])
        return [each.content for each in events]

    async def file(self, path):
        return await self.world.file(BRANCH, path, self.repo)


class Idle(Case):
    replies = (*MAIN_JOB, PUSH_MORE, say("There is more now."))

    async def leave(self):
        await self.begin()
        await self.shown("Ready for review")

    async def go_on(self):
        await self.maintainer.review(PULL, "More, please.", "REQUEST_CHANGES")
        await self.shown("There is more now.", PULL)
        assert await self.file("more.txt") == "more"
        assert self.requests[0].text.count("It should be 42.") == 1
        await self.maintainer.merge(PULL)
        await self.shown("Merged: #2")
        assert len(await self.maintainer.bot_comments(ISSUE)) == 1


class Held(Case):
    replies = (FIX, OPEN, say("It needs your approval."))

    async def leave(self):
        await self.world.person("outsider", self.repo).open_issue("The answer is wrong", "It should be 42.")
        await self.maintainer.label(ISSUE)
        await self.shown("+    return 42")

    async def go_on(self):
        await self.maintainer.comment(ISSUE, "/cowhand approve")
        await self.shown("Ready for review: #2")
        assert "42" in await self.file("app.py")
        assert (await self.maintainer.get("pulls/2"))["title"] == "Answer 42"
        assert self.requests == []
        assert (await self.comments())[0].startswith("**Continued**")


class Calling(Case):
    """It also needs its server's entry in the vault."""

    files = FILES | {".github/cowhand.yml": "mcp: [tracker]\n"}
    close = call("mcp__tracker__close", number=1)
    replies = (close, say("May I close 1?"), close, say("I have closed it."))

    async def leave(self):
        await self.begin()
        await self.shown("tracker/close")

    async def go_on(self):
        await self.maintainer.comment(ISSUE, "/cowhand approve")
        await self.shown("I have closed it.")
        assert (await self.results())[-1] == "Closed 1."


class Asking(Case):
    """It has also left a note."""

    note = call("memory", command="create", path="tests.md", file_text="Run make test.")
    replies = (note, ASK, call("memory", command="view", path="tests.md"), say("So it is 42."))

    async def leave(self):
        await self.begin()
        await self.shown("A question")

    async def go_on(self):
        await self.maintainer.comment(ISSUE, "The second one.")
        await self.shown("So it is 42.")
        assert "The second one." in self.requests[0].last_text
        assert "Run make test." in (await self.results())[-1]
        assert "Which answer is right?" in (await self.comments())[0]


class Planning(Case):
    replies = (say("I would change the 41."), say("Carried out."))

    async def leave(self):
        await self.begin("/cowhand plan a fix", labels=())
        await self.shown("A plan")

    async def go_on(self):
        await self.maintainer.comment(ISSUE, "/cowhand approve")
        await self.shown("Carried out.")
        assert not (await self.session()).state.planning
        assert "I would change the 41." in (await self.comments())[0]


class UnshownPlan(Planning):
    """Its comment is still in the outbox."""

    owed = ("**A plan.** @maintainer",)

    async def leave(self):
        self.refused = "POST .*/comments$"
        await self.begin("/cowhand plan a fix", labels=())
        await self.has_failed("comment")

    async def go_on(self):
        await self.maintainer.comment(ISSUE, "/cowhand approve")
        await self.shown("Carried out.")


class Stopped(Case):
    """A request from before the stop has yet to be delivered."""

    replies = (ASK, say("I went on."))
    owed = ("This thread was stopped or closed before your request",)

    def is_dropped(self, delivery):
        return "@cowhand hurry" in str(delivery.payload.get("comment"))

    async def leave(self):
        await self.begin()
        await self.shown("A question")
        await self.stop_after_a_request()
        await self.shown("**Stopped**")

    async def stop_after_a_request(self):
        await self.has_stored("SELECT key FROM jobs WHERE kind = 'catch-up' AND result IS NOT NULL")
        await self.maintainer.comment(ISSUE, "@cowhand hurry")
        self.world.clock.offset += 1
        await self.maintainer.comment(ISSUE, "/cowhand stop")

    async def go_on(self):
        assert self.requests == []
        await self.maintainer.comment(ISSUE, "/cowhand retry")
        await self.shown("I went on.")


class StoppedEarly(Stopped):
    """The stop found no session."""

    owner = "stopped"
    replies = (say("I went on."),)

    async def leave(self):
        await self.begin(labels=())
        await self.stop_after_a_request()
        await self.shown("Nothing is running")


class Conflicting(Case):
    merge = bash("git fetch -q && git merge -q -X ours --no-edit origin/main && git push -q")
    replies = (*MAIN_JOB, merge, say("Merged."))

    async def leave(self):
        await self.begin()
        await self.shown("Ready for review")
        await self.maintainer.review(PULL, event="APPROVE")
        await self.world.push("main", {"app.py": "def answer():\n    return 40\n", "other": "x"}, repo=self.repo)
        await self.shown("/cowhand approve", PULL)

    async def go_on(self):
        await self.maintainer.comment(PULL, "/cowhand approve")
        await self.shown("Ready for review", PULL)
        assert await self.file("other") == "x"
        assert (await self.maintainer.bot_comments(PULL))[0] == "**Approved** by maintainer."


class Compacted(Case):
    long_step = call("memory", command="view", path="").but(output_tokens=30_000)
    replies = (long_step, say("That was long."), say("I remember."))

    async def leave(self):
        await self.begin()
        await self.shown("That was long.")

    async def go_on(self):
        await self.maintainer.comment(ISSUE, "@cowhand and now?")
        await self.shown("I remember.")
        assert self.requests[0].body["messages"][0]["content"][0]["type"] == "compaction"


class Failed(Case):
    """Closing its issue is no reason to tell anybody of that failure again."""

    files = FILES | {".github/cowhand.yml": "harness: absent\n"}

    async def leave(self):
        await self.begin()
        await self.shown("**Failed**")

    async def go_on(self):
        position = (await self.session()).position
        await self.maintainer.patch("issues/1", state="closed")

        async def was_heard():
            return (await self.session()).position > position

        await until(was_heard)
        await self.world.quiet()
        assert len(await self.comments()) == 1


class MidTurn(Case):
    """Its command runs on in its sandbox, after a step whose file is only there and in a checkpoint."""

    command = "echo once >> runs.txt; touch waiting; while [ -e waiting ]; do sleep 0.2; done; echo released"
    replies = (bash("echo early > early.txt"), call("bash", command=command, timeout=600), *MAIN_JOB)
    owed = ("**Ready for review: #2**",)

    async def leave(self):
        await self.begin()
        home = self.world.options["home"]
        self.waiting = await until(lambda: next(home.glob("sandboxes/*/sandboxes/*/workspace/*/waiting"), None), 120)
        query = "SELECT id FROM checkpoints JOIN sessions ON id = session_id WHERE name = :name"
        await self.has_stored(query, name=self.name)
        await self.shown("**Working**")

    async def go_on(self):
        assert await self.file("early.txt") == "early"
        result = (await self.results())[1]
        if self.waiting.is_relative_to(self.world.options["home"]):
            assert result.strip() == "released" and await self.file("runs.txt") == "once"
        else:
            assert result.startswith("Outcome unknown")
        assert (await self.comments())[0].startswith("**Ready for review: #2**")


class Unheard(Case):
    """Its delivery is stored, and has not been acted on."""

    owner = "compacted"
    replies = (say("I have heard you."),)
    owed = ("I have heard you.",)

    async def leave(self):
        self.refused = "GET "
        await self.begin()
        await self.has_failed("issues")

    async def go_on(self):
        assert len(self.requests) == 1


class Answering(Case):
    """GitHub has its comment, but 0.1.0 was never told so."""

    replies = (say("It is 42."),)

    def fault(self, record):
        fault = super().fault(record)
        if fault and not self.repo.comments:
            return Fault(502, after_write=True) if record.method == "POST" else None
        return fault

    async def leave(self):
        self.refused = "/comments"
        await self.begin()
        await self.has_failed("comment")

    async def go_on(self):
        assert [body.partition("\n")[0] for body in await self.comments()] == ["It is 42."]


class Opening(Case):
    """The agent waits for its pull request, which is queued."""

    replies = MAIN_JOB
    owed = ("**Ready for review: #2**",)

    async def leave(self):
        self.refused = "POST .*/pulls$"
        await self.begin()
        await self.has_failed("pull")
        await self.shown("**Working**")

    async def go_on(self):
        assert [(pull.title, pull.draft) for pull in self.repo.pulls] == [("Answer 42", False)]


class FollowingUp(Case):
    """It has pushed after the merge, and rests. The pull request for that is queued."""

    replies = (*MAIN_JOB, PUSH_MORE, say("There is more now."))
    owed = ("**Ready for review: #3**",)

    async def leave(self):
        await self.begin()
        await self.shown("Ready for review")
        await self.maintainer.merge(PULL)
        await self.shown("Merged")
        self.refused = "POST .*/pulls$"
        await self.maintainer.comment(ISSUE, "@cowhand more")
        await self.shown("There is more now.")
        await self.has_failed("pull")

    async def go_on(self):
        assert [pull.title for pull in self.repo.pulls] == ["Answer 42", "Follow up on #2"]
        assert self.requests == []


class Readying(Case):
    """Its pull request is green, and the write that takes it out of draft is queued."""

    replies = MAIN_JOB
    owed = ("**Ready for review: #2**",)

    def fault(self, record):
        """The path names no repository, so this case has to come after the others have left draft."""
        return Fault(502) if self.refused and record.path.endswith("/graphql") else None

    async def leave(self):
        self.refused = "/graphql"
        await self.begin()
        await self.shown("#2")
        await self.has_failed("ready")

    async def go_on(self):
        assert not self.repo.pulls[0].draft and self.requests == []
        assert (await self.comments())[0].startswith("**Ready for review: #2**")
