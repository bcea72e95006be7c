"""The main job with the image's bot and worker as containers, on loopback. scripts/try-image runs this."""

import os
import shutil

import docker

from cowhand.testing import story
from cowhand.testing.people import until
from tests.deployments import as_environment
from tests.services import free_port

IMAGE = "cowhand-trial"


class Containers:
    def __init__(self, world):
        self.world, self.port, self.gateway_port = world, free_port(), free_port()
        self.urls, self.engine = [f"http://127.0.0.1:{self.port}"], docker.from_env()
        self.containers = []

    async def start(self):
        settings = as_environment(self.world.options | {"home": None, "host": "127.0.0.1"})
        shutil.copy(self.world.github.env["COWHAND_PRIVATE_KEY_FILE"], key := self.world.root / "app.pem")
        key.chmod(0o644)
        front = as_environment({"port": self.port, "internal_port": self.gateway_port, "private_key_file": "/app.pem"})
        await self._run("bot", settings | self.world.github.env | front, volumes=[f"{key}:/app.pem:ro"])

        # Only for this trial, on a throwaway engine. In compose.yml sandboxes get an engine of their own.
        socket = os.environ["DOCKER_HOST"].removeprefix("unix://")
        links = {"COWHAND_GATEWAY_URL": f"http://127.0.0.1:{self.gateway_port}", "DOCKER_HOST": "unix:///engine"}
        access = {"volumes": [f"{socket}:/engine"], "group_add": [os.stat(socket).st_gid]}
        await self._run("worker", settings | self.world.model.env | links, **access)

    async def _run(self, command, env, **options):
        container = self.engine.containers.run(
            IMAGE, command, environment=env, network_mode="host", cap_drop=["ALL"], detach=True, **options
        )
        self.containers.append(container)

        def is_ready():
            container.reload()
            assert container.status != "exited", container.logs().decode()
            return b'"event": "ready"' in container.logs()

        await until(is_ready, 120)

    async def stop(self):
        for container in self.containers:
            print(container.logs().decode())
            container.remove(force=True)


async def test_the_image_takes_an_issue_to_a_pull_request(start, cluster):
    world = await start(files=story.SAMPLE, sandbox="docker", **cluster() | {"deployment": Containers})
    world.model.script = story.script

    issue = await world.work(title=story.TITLE, body=story.BODY)

    assert "Passed on" in await world.status(issue, "Ready for review: #2")
    assert [each.exec_run("id -u").output for each in world.cowhand.containers] == [b"1000\n"] * 2
