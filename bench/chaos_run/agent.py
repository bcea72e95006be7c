"""The scripted model. It knows only what its request says, and after any trouble it looks before it acts."""

import re
import secrets
import time
from collections import Counter, defaultdict

from aiohttp import web

from cowhand.testing.model import bash, call, say
from worker.prompts import prompt
from worker.workspace.sandbox import PROXY_PORT

LOOK = 'echo "STATE [$(ls | xargs)] $(git status --porcelain | wc -l)"'
TAKE_WHAT_WAS_PUSHED = "git pull -q --no-edit 2>&1 | tail -1"


def ask_for(*names):
    return " ".join(f"Please add {name}.txt." for name in names)


class Agent:
    """Each command tells a server outside its sandbox that it runs, and appends, so a second run shows."""

    def __init__(self):
        self.runs = Counter()
        self.times = defaultdict(list)  # at which each task's commands ran
        self.host = ""
        self.witness = web.Application()
        self.witness.router.add_get("/{task}/{command}", self._count)

    async def _count(self, request):
        self.runs[request.match_info["command"]] += 1
        self.times[int(request.match_info["task"])].append(time.time())
        return web.Response()

    def _run(self, request, command):
        task = re.search(r"Please add first(\d+)", request.text)[1]
        tell = rf"printf 'GET http://{self.host}/{task}/{secrets.token_hex(8)} HTTP/1.1\r\nHost: {self.host}\r\n\r\n'"
        return bash(f"({tell} >&3; read -t 5 <&3) 3<>/dev/tcp/127.0.0.1/{PROXY_PORT}\n{command}\n{LOOK}")

    def reply(self, request):
        return self._decide(request).but(delay=0.3)

    def _decide(self, request):
        last = "\n".join(request.last_results)
        states = re.findall(r"^STATE \[(.*)\] (\d+)$", request.text, re.MULTILINE)
        files, changes = states[-1] if states else ("", "0")
        missing = [name for name in re.findall(r"Please add (\w+\.txt)", request.text) if name not in files.split()]
        if "The push failed" in last:
            return self._run(request, TAKE_WHAT_WAS_PUSHED)
        is_delivered = re.match(r"Pull request #|.*This is queued", last) or prompt("held") in last
        if is_delivered and "may be missing" not in last and not missing:
            return say("Everything is added.")
        if not re.search(r"^STATE ", last, re.MULTILINE):
            return self._run(request, "")
        if missing and missing[0].startswith("edited"):
            return call("str_replace_based_edit_tool", command="create", path=missing[0], file_text=f"{missing[0]}\n")
        if missing:
            return self._run(request, f"echo {missing[0]} >> {missing[0]}; sleep 0.5")
        if int(changes):
            return self._run(request, "git add -A && git commit -qm 'Add files'")
        return call("open_pull_request", title="Add files", body="As asked.")
