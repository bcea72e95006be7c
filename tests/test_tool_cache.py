import os

from cowhand.config.settings import Settings
from worker.workspace.tool_cache import staging_directory


async def test_the_last_install_to_end_drops_the_packages_that_were_used_longest_ago(tmp_path):
    settings = Settings(tool_cache=tmp_path, tool_cache_mb=1)
    for name, used in {"old": 1, "newest": 3, "new": 2}.items():
        package = tmp_path / "packages" / name
        (package / "bin").mkdir(parents=True)
        (package / "bin" / name).write_bytes(bytes(400_000))
        os.utime(package, (used, used))
    (tmp_path / "staging-abandoned").mkdir()
    (tmp_path / "index").mkdir()
    (tmp_path / "index" / "shard").write_bytes(bytes(400_000))

    async with staging_directory(settings) as in_use:
        async with staging_directory(settings):
            pass
        assert in_use.exists() and (tmp_path / "packages" / "old").exists()

    assert sorted(os.listdir(tmp_path / "packages")) == ["new", "newest"]
    assert sorted(os.listdir(tmp_path)) == ["lock", "packages"]
