"""The agent sees images and long files, and people see its checklist and screenshots."""

import re

from cowhand import events as e
from cowhand.testing.model import bash, call
from tests.test_images import opened, picture
from tests.world import FILES


def view(path, **more):
    return call("str_replace_based_edit_tool", command="view", path=path, **more)


def results_in(request):
    blocks = [block for message in request.body["messages"] for block in message["content"]]
    return [block["content"] for block in blocks if block["type"] == "tool_result"]


def images_in(result):
    return [opened(block["source"]["data"]) for block in result if block["type"] == "image"]


async def test_the_editor_shows_images_and_pages_long_files(start):
    lines = [f"line {number} of a long file" for number in range(1, 1501)]
    files = {"long.txt": "\n".join(lines), "Logo.PNG": picture("blue", kind="jpeg"), "pointer.png": "version 1"}
    world = await start(files=FILES | files)

    def next_page(request):
        return view("long.txt", view_range=[int(re.search(r"view_range \[(\d+), -1", request.last_text)[1]), -1])

    await world.work(view("long.txt"), next_page, view("Logo.PNG") + view("pointer.png") + view("gone.png"))

    first, second, logo, pointer, gone = results_in(world.model.requests[-1])
    assert "The file goes on to line 1500" in first and "<sandbox>" in first
    assert re.findall(r"\t(line .*)", f"{first}\n{second}") == lines and "recall" not in first + second
    (image,) = images_in(logo)
    assert image.getpixel((1, 1))[2] > 200
    assert "is not a PNG" in pointer and "No such file" in gone


async def test_the_status_comment_shows_the_checklist_in_place_of_the_last_command(world):
    steps = ["Find the cause", "Tell @outsider\n![x](http://a.invalid/x.png)", "Test it"]
    world.script(call("checklist", steps=steps, done=4), call("checklist", steps=steps, done=1) + bash("sleep 60"))

    issue = await world.maintainer.open_issue("Long", labels=["cowhand"])

    status = await world.status(issue, "> - [x] Find the cause\n> - [ ] Tell ")
    assert status.startswith("**Working.**") and "> - [ ] Test it" in status
    assert "sleep" not in status and "@outsider" not in status and "![x](" not in status
    assert "only 3 steps" in (await world.results(issue))[0]
    assert [each.done for each in await world.events(issue, e.Checklist)] == [1]
    await world.maintainer.comment(issue, "/cowhand stop")
    assert "> - [ ] Test it" in await world.status(issue, "**Stopped**")
