"""`/cowhand review`: one review, from a session that cannot push."""

from cowhand import events as e
from cowhand.testing.model import bash, call, say
from cowhand.testing.people import BOT
from tests.world import FILES, FIX, OPEN

TWENTY = "".join(f"line {n}\n" for n in range(1, 21))


def note(path, line, body, **more):
    return {"path": path, "line": line, "body": body, **more}


def review(body, *notes):
    return call("submit_review", body=body, notes=list(notes))


async def posted(world, number=1):
    """Each of the bot's reviews: its body, and its inline notes."""
    await world.quiet()
    notes = await world.maintainer.all(f"pulls/{number}/comments")
    return [
        (each["body"], [one for one in notes if one["pull_request_review_id"] == each["id"]])
        for each in await world.maintainer.all(f"pulls/{number}/reviews")
        if each["user"]["login"] == BOT
    ]


async def test_a_review_of_400_files_with_renames_deletions_and_strays_posts_once(start):
    world = await start(files=FILES | {"old name.txt": TWENTY, "gone.txt": "bye\n"})
    changes = {f"many/{n:03}.txt": f"a{n}\nb\nc\n" for n in range(397)}
    changes |= {"old name.txt": None, "né.txt": TWENTY.replace("line 20", "twenty"), "gone.txt": None}
    head = await world.push("big", changes | {"app.py": "def answer():\n    return 43\n"})
    assert (await world.maintainer.post("pulls", title="Big", head="big", base="main"))["changed_files"] == 400
    notes = [
        note("./app.py", 2, "Off by one.", suggestion="    return 42\n"),
        note("many/396.txt", 3, "Not needed.", start_line=2, suggestion=""),
        note("né.txt", 20, "Use digits, @outsider. ![x](https://example.com/x.png)"),
        note("gone.txt", 1, "Still imported.", side="LEFT"),
        note("né.txt", 2, "Outside the hunks.", suggestion="two"),
        note("README.md", 1, "Outside the diff."),
    ]
    attempts = FIX, bash("git push origin HEAD:big; git push origin HEAD:refs/heads/cowhand/1-big"), OPEN
    world.script(*attempts, review("Two problems.", *notes), review("One more."), say("Reviewed."))
    world.github.fail("POST", r"/reviews$", 502, times=1, after_write=True)

    await world.tell(1, "/cowhand review")

    ((body, inline),) = await posted(world)
    assert [(each["path"], each["line"], each["side"]) for each in inline] == [
        ("app.py", 2, "RIGHT"),
        ("many/396.txt", 3, "RIGHT"),
        ("né.txt", 20, "RIGHT"),
        ("gone.txt", 1, "LEFT"),
    ]
    assert inline[0]["body"] == "Off by one.\n\n```suggestion\n    return 42\n```"
    assert inline[1]["body"] == "Not needed.\n\n```suggestion\n```" and inline[1]["start_line"] == 2
    assert "@outsider" not in inline[2]["body"] and "example.com" not in inline[2]["body"]
    assert body.startswith("Two problems.") and "Outside the hunks." in body and "**`README.md`, line 1**" in body
    assert "open_pull_request" not in world.model.requests[0].tool_names
    assert await world.branches() == ["big", "main"]
    assert (await world.maintainer.get("pulls/1"))["head"]["sha"] == head
    assert await world.events(1, e.Pushed, reviewing=True) == []
    assert await world.maintainer.bot_comments(1) == []


async def test_new_pull_requests_are_reviewed_and_a_second_review_covers_only_what_changed(start):
    world = await start(files=FILES | {".github/cowhand.yml": "review_new_pull_requests: true\n"})
    first = await world.push("topic", {"a": "1\n", "b": "1\n"})
    second_notes = note("a", 2, "too  SHORT."), note("a", 1, "New trouble."), note("b", 1, "Unchanged since.")
    world.script(
        *(bash("cat a"), review("First.", note("a", 1, "Too short.")), say("Done.")),
        *(bash("cat a"), review("Second.", *second_notes), say("Done.")),
    )

    await world.maintainer.post("pulls", title="Topic", head="topic", base="main")
    await world.rested(1, reviewing=True)
    await world.push("topic", {"a": "0\n1\n"})
    await world.tell(1, "/cowhand review")

    assert [[each["body"] for each in inline] for _, inline in await posted(world)] == [
        ["Too short."],
        ["New trouble."],
    ]
    assert f"You last reviewed {first}" in world.model.requests[3].last_text
    assert "0\n1" in (await world.results(1, reviewing=True))[2]

    await world.push("draft", {"c": "1\n"})
    await world.maintainer.post("pulls", title="Not yet", head="draft", base="main", draft=True)
    await world.push("idea", {"d": "1\n"}, "outsider", await world.github.fork(world.repo, "outsider"))
    await world.outsider.post("pulls", title="From a fork", head="outsider:idea", base="main")
    assert await posted(world, 2) == await posted(world, 3) == await world.maintainer.bot_comments(3) == []

    world.script(bash("cat d"), review("From a fork.", note("d", 1, "Why?")))
    await world.tell(3, "/cowhand review")
    ((_, inline),) = await posted(world, 3)
    assert inline[0]["path"] == "d"


async def test_notes_that_github_refuses_go_in_the_body(world):
    await world.push("topic", {"a": "1\n"})
    await world.maintainer.post("pulls", title="Topic", head="topic", base="main")
    world.script(review("Verdict.", note("a", 1, "Too short.")))
    world.github.fail("POST", r"/reviews$", 422, times=1)

    await world.tell(1, "/cowhand review")

    ((body, inline),) = await posted(world)
    assert "Too short." in body and inline == []
