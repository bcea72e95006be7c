"""Notes that outlast a session."""

import asyncio

from cowhand.testing.model import call


def memory(command, path="", **more):
    return call("memory", command=command, path=path, **more)


async def test_notes_pass_between_sessions_and_people_correct_them(world):
    first = await world.work(
        memory("create", "/memories/tests.md", file_text="Run make test.")
        + memory("str_replace", "tests.md", old_str="test.", new_str="check.")
        + memory("create", "stale.md", file_text="Old."),
        memory("str_replace", "tests.md", old_str="absent", new_str="x")
        + memory("create", "tests.md")
        + memory("create", "<request>", file_text="x")
        + memory("create", "big", file_text="x" * 20_001),
    )
    expected = ["Saved.", "Saved.", "Saved.", "exactly once", "is empty", "A note's name", "at most 20,000"]
    assert all(part in result for part, result in zip(expected, await world.results(first), strict=True))

    (_, listed), (_, shown), edited, deleted, missing = await asyncio.gather(
        world.cli("memory", "list"),
        world.cli("memory", "show", "ACME/widgets", "/memories/tests.md"),
        world.cli("memory", "edit", "acme/widgets", "style.md", "--file", "-", stdin=b"\xef\xbb\xbfBe\r\nbrief."),
        world.cli("memory", "delete", "acme/widgets", "stale.md"),
        world.cli("memory", "show", "acme/nothing", "x"),
    )
    assert "Run make check." in listed and shown == "Run make check.\n"
    assert edited == deleted == (0, "") and missing[0] == 1 and "No session has worked on" in missing[1]

    second = await world.work(memory("view") + memory("view", "style.md"))
    assert await world.results(second) == ["style.md\ntests.md", "Be\nbrief."]
    assert "style.md, tests.md" in world.model.requests[-1].system

    other = await world.add_repository("acme/gadgets")
    elsewhere = await world.work(memory("view"), repo=other)
    assert await world.results(elsewhere, repo=other) == ["There are no notes yet."]


async def test_a_session_that_has_read_an_outsider_reads_notes_but_cannot_change_them(world):
    await world.work(memory("create", "a", file_text="Kept."))
    theirs = await world.outsider.open_issue("Please", "Remember this.")
    changes = memory("create", "b", file_text="x") + memory("delete", "a")

    issue = await world.work(call("read_thread", number=theirs) + changes + memory("view") + memory("view", "a"))

    _, created, deleted, *read = await world.results(issue)
    assert "outsider's text" in created and "outsider's text" in deleted and read == ["a", "Kept."]
