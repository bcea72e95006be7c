from tests.sandbox.conftest import sh, until

HOG = "python3 -c \"import time; x = b'x' * ({} << 20); time.sleep({})\""


async def test_memory(site):
    link = await site.start(memory_mb=128)
    result = await link.run(HOG.format(256, 20))
    assert (result.out_of_memory, result.exit_code) == (True, 137)
    together = await link.run(f"for i in 1 2 3; do {HOG.format(60, 20)} & done; wait -n; kill -9 -1; wait")
    assert together.out_of_memory
    reserves_much_and_shares_the_rest = """python3 -c "
import mmap, os, time
reserved, used = mmap.mmap(-1, 1 << 32, mmap.MAP_PRIVATE, prot=0), b'x' * (50 << 20)
os.fork(); os.fork(); time.sleep(0.3)" """
    fine = await link.run(reserves_much_and_shares_the_rest)
    assert (fine.out_of_memory, fine.exit_code) == (False, 0)
    assert not (await link.run("kill -9 $$")).out_of_memory


async def test_processes(site):
    link = await site.start(processes=20)
    server = await sh(link, "sleep 99 & echo $!")
    result = await link.run("for i in $(seq 80); do sleep 99 & done; wait", timeout=30)
    assert "the limit is 20" in result.output and not result.timed_out
    await until(link, "set -- /proc/[0-9]*; [ $# -lt 6 ]")
    await sh(link, f"kill -0 {server}")


async def test_disk(site):
    link = await site.start(disk_mb=8)
    one_file = await link.run("head -c 20M /dev/zero > big")
    assert one_file.out_of_disk and await sh(link, "stat -c %s big; rm big") == f"{8 << 20}\n"
    # What other tests delete can hide this until the next periodic walk.
    many = await link.run("for i in $(seq 8); do head -c 5M /dev/zero > /tmp/f$i; done; sleep 200", timeout=210)
    assert (many.out_of_disk, many.exit_code) == (True, 137)
    for script in ("sleep 0.15; rm /tmp/f*", "head -c 2M /dev/zero > fine"):
        tidying = await link.run(script)
        assert (tidying.out_of_disk, tidying.exit_code) == (False, 0)
