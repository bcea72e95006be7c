"""python -m tests.fetch_tools [--all]: puts what stories install from conda-forge in a channel in .cache/channel."""

import asyncio
import os
import sys
from pathlib import Path

CHANNEL = Path(__file__).parents[1] / ".cache" / "channel"
QUICK = ["redis-server=8.8", "jq=1.8"]
SLOW = [
    "python=3.13 pip",
    "python=3.12 pip",
    "nodejs=22",
    "bun=1.3",
    "go=1.25",
    "rust=1.90",
    "openjdk=21 maven=3.9 gradle=9",
    "ruby=3.4 c-compiler cxx-compiler make pkg-config",
    "php=8.5",
    "dotnet-sdk=9",
    "cmake=4 make c-compiler cxx-compiler",
    "postgresql=17",
    "mysql-server=9 mysql-client=9",
    "openldap=2.6",
]


async def fetch(groups):
    """Each group is solved alone, as one prefix would be."""
    pins = CHANNEL / "pins"
    fetched = pins.read_text().splitlines() if pins.exists() else []
    if not (groups := [group for group in groups if group not in fetched]):
        return
    from rattler import Client, VirtualPackage, solve  # here, so that the tests never load it
    from rattler.index import index_fs
    from rattler.package_streaming import download_to_path

    client = Client.default_client()
    for group in groups:
        for record in await solve(["conda-forge"], group.split(), virtual_packages=VirtualPackage.detect()):
            path = CHANNEL / record.subdir / record.file_name
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                await download_to_path(client, record.url, path.with_suffix(".part"))
                path.with_suffix(".part").rename(path)
    (CHANNEL / "noarch").mkdir(exist_ok=True)
    await index_fs(CHANNEL, write_shards=False)
    pins.write_text("\n".join([*fetched, *groups]))


if __name__ == "__main__":
    asyncio.run(fetch(QUICK + SLOW if "--all" in sys.argv else QUICK))
    os._exit(0)  # py-rattler now and then aborts while Python shuts down
