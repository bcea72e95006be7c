"""The agent sees images and long files, and people see its checklist and screenshots."""

import base64
import re
import shlex
import shutil

import aiohttp

from cowhand import events as e
from cowhand.testing.model import bash, call, say
from tests.browser import FLAGS
from tests.services import missing
from tests.test_images import opened, picture
from tests.world import FILES, FIX, commit, git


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


async def test_screenshots_from_a_browser_reach_the_pull_request_and_not_its_diff(start):
    if not shutil.which("chromium", path="/usr/bin"):
        missing("chromium")
    world = await start(files=FILES | {"page.html": "<body style='background: red'>"}, private=True, hold="always")

    def shoot(name):
        return bash(f"chromium --headless --no-sandbox {shlex.join(FLAGS)} --screenshot=/tmp/{name}.png page.html")

    body = "![Before](/tmp/before.png) ![After](/tmp/after.png) ![x](http://a.invalid/x.png) `![y](/tmp/after.png)`"
    opening = call("open_pull_request", title="Go blue", body=body)
    fix = commit("sed -i s/red/blue/ page.html")
    issue = await world.work(shoot("before"), fix, shoot("after") + view("/tmp/after.png"), opening, say("Blue."))

    (seen,) = images_in(results_in(world.model.requests[-1])[3])
    assert seen.getpixel((50, 50)) == (0, 0, 255)
    assert await git(world.repo.path, "for-each-ref", "--format=%(refname)") == "refs/heads/main"

    await world.tell(issue, "/cowhand approve")

    posted = (await world.maintainer.get("pulls/2"))["body"]
    shown = dict(re.findall(r"!\[(\w+)\]\((http\S+)\)", posted))
    assert list(shown) == ["Before", "After"] and "`![y](/tmp/after.png)`" in posted
    assert [each["filename"] for each in await world.maintainer.get("pulls/2/files")] == ["page.html"]
    assert len(await world.branches()) == 2

    async def fetch(url, login):
        async with aiohttp.ClientSession() as http:
            response = await http.get(url, headers={"Authorization": f"token {world.github.tokens[login]}"})
            return opened(base64.b64encode(await response.read())).getpixel((50, 50)) if response.ok else None

    assert [await fetch(url, "maintainer") for url in shown.values()] == [(255, 0, 0), (0, 0, 255)]
    assert await fetch(shown["After"], "outsider") is None

    body = f"![Kept]({shown['Before']}) ![Gone](gone.png) ![Unapproved](/tmp/later.png)"
    reworded = call("open_pull_request", title="Go blue", body=body)
    world.script(*[None] * 5, bash("cp /tmp/after.png /tmp/later.png") + reworded)
    await world.tell(2, "/cowhand keep only the first")
    assert "gone.png is left out" in (await world.results(issue))[-1]
    assert "/tmp/later.png is left out" in (await world.results(issue))[-1]
    assert "could not be read" not in await world.status(2)
    assert f"![Kept]({shown['Before']}) (image: Gone)" in (await world.maintainer.get("pulls/2"))["body"]


async def test_where_the_repository_refuses_a_screenshot_the_description_links_to_the_dashboard(start):
    files = FILES | {"logo.png": picture(), ".github/workflows/ci.yml": "on: push"}
    world = await start(files=files, public_url="http://cowhand.example.com")
    await world.quiet()
    del world.repo.installation.permissions["workflows"]  # without it, a commit that lacks the workflows is refused
    world.github.expire_tokens()

    issue = await world.work(FIX, call("open_pull_request", title="Answer 42", body="![The logo](logo.png)"))

    link = f"[The logo](http://cowhand.example.com/sessions/{(await world.session(issue)).id})"
    assert (await world.maintainer.get("pulls/2"))["body"].startswith(link)
    assert "could not be stored" in (await world.results(issue))[1]
