"""Several sessions in one world, each with a script of its own."""

import asyncio
import re

from cowhand.testing.model import call, in_order


def case_of(request):
    return re.search(r"case:(\w+)", request.text)[1]


def attempts(*replies):
    """A new reply for each request, even one that repeats the last. The final reply is given from then on."""
    left = list(replies)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]


def cheap_step(number):
    """A call that needs no sandbox, and never has the same result twice."""
    return call("memory", command="view", path=f"note-{number}")


async def work_on_each(world, **scripts):
    """Opens an issue for each script or list of replies, and returns their numbers once all have rested."""
    scripts = {name: in_order(*each) if isinstance(each, list) else each for name, each in scripts.items()}
    world.model.script = lambda request: scripts[case_of(request)](request)
    issues = {name: await world.maintainer.open_issue(name, f"case:{name}", labels=["cowhand"]) for name in scripts}
    await asyncio.gather(*map(world.rested, issues.values()))
    return issues


def requests_of(world, name):
    return [each for each in world.model.requests if case_of(each) == name]
