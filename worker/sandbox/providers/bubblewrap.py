"""Sandboxes from Linux namespaces and the host's own tools, for a machine with no Docker engine."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from worker.sandbox import launch
from worker.sandbox.provider import WORKSPACE, Resources, SandboxError, SandboxGone, Stream

HOME = "/home/agent"
WRITABLE = {"workspace": WORKSPACE, "home": HOME, "tmp": "/tmp", "shm": "/dev/shm"}
IN_SNAPSHOTS = ("workspace", "home")
GENERATED = {
    "passwd": f"agent:x:1000:1000::{HOME}:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
    "group": "agent:x:1000:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
# The parts of /etc that tools under /usr cannot do without. None holds a secret.
SHARED_ETC = (
    *("alternatives", "ld.so.cache", "os-release", "protocols", "services", "java*", "fonts"),
    *("ssl/certs", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "ca-certificates", "crypto-policies"),
)
ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--new-session"),
    *("--uid", "1000", "--gid", "1000", "--hostname", "sandbox"),
)

T = TypeVar("T")


class BubblewrapProvider:
    name = "bubblewrap"

    def __init__(self, deployment: str, directory: Path) -> None:
        self._root = directory.absolute() / launch.safe_name(deployment)
        self._sandboxes = self._root / "sandboxes"
        self._snapshots = self._root / "snapshots"
        self._children: list[subprocess.Popen[bytes]] = []

    async def check(self) -> None:
        await self.destroy(await self.provision(Resources(image="")))

    async def provision(self, resources: Resources) -> str:
        handle = launch.new_handle()
        starting = asyncio.ensure_future(in_thread(self._start, self._sandboxes / handle, resources))
        try:
            await asyncio.shield(starting)
        except BaseException:
            await asyncio.gather(starting, return_exceptions=True)
            await self.destroy(handle)
            raise
        return handle

    async def connect(self, handle: str) -> Stream:
        try:
            with socket_address(self._directory(handle)) as address:
                return await asyncio.open_unix_connection(address)
        except OSError as error:
            raise SandboxGone(f"The sandbox {handle} is not running.") from error

    async def destroy(self, handle: str) -> None:
        if launch.is_handle(handle):
            await in_thread(remove, self._sandboxes / handle)
        for child in [child for child in self._children if child.poll() is not None]:
            self._children.remove(child)

    async def sandboxes(self) -> dict[str, float]:
        found = {}
        for directory in self._sandboxes.glob("cowhand-*"):
            with contextlib.suppress(FileNotFoundError):  # destroyed meanwhile
                found[directory.name] = directory.stat().st_mtime
                found[directory.name] = (directory / "passwd").stat().st_mtime
        return found

    async def save_snapshot(self, handle: str, key: str) -> None:
        await in_thread(self._save_snapshot, self._directory(handle), key)

    async def snapshots(self) -> dict[str, float]:
        found = {}
        for file in self._snapshots.glob("*/key"):
            with contextlib.suppress(FileNotFoundError):  # dropped meanwhile
                found[file.read_bytes().decode()] = file.stat().st_mtime
        return found

    async def drop_snapshot(self, key: str) -> None:
        await in_thread(lambda: remove(self._withdraw_snapshot(key)))

    def _directory(self, handle: str) -> Path:
        if not launch.is_handle(handle) or not (self._sandboxes / handle).is_dir():
            raise SandboxGone(f"There is no sandbox {handle!r}.")
        return self._sandboxes / handle

    def _start(self, directory: Path, resources: Resources) -> None:
        command = bubblewrap()
        for shared in ("/usr", sys.base_prefix):
            if self._root.resolve().is_relative_to(Path(shared).resolve()):
                raise SandboxError(f"Every sandbox can read {shared}. Move COWHAND_HOME out of it.")
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, inside in WRITABLE.items():
            (directory / name).mkdir(parents=True)
            command += ["--bind", str(directory / name), inside]
        for name, text in GENERATED.items():
            (directory / name).write_text(text)
            command += ["--ro-bind", str(directory / name), f"/etc/{name}"]
        if resources.snapshot is not None:
            self._load_snapshot(resources.snapshot, directory)
        for name, value in {"HOME": HOME, "PATH": search_path()}.items():
            command += ["--setenv", name, value]
        # Last, because Python may live under a path that is writable inside, such as /tmp.
        command += ["--ro-bind", sys.base_prefix, sys.base_prefix]
        command += ["--ro-bind", str(launch.RESIDENT), "/run/resident.py", "--as-pid-1", "--chdir", "/"]
        command += ["--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"]
        self._start_resident(command, directory, resources)

    def _start_resident(self, command: list[str], directory: Path, resources: Resources) -> None:
        # The socket goes in as a descriptor. Where the sandbox could write, it could swap in a symlink.
        with socket.socket(socket.AF_UNIX) as listener, (directory / "info").open("wb") as info:
            with socket_address(directory) as address:
                listener.bind(address)
            settings = launch.resident_settings(
                resources,
                listen=listener.fileno(),
                writable=list(WRITABLE.values()),
                limit_processes_by_user=counts_processes_per_namespace(),
            )
            python = f"{sys.base_prefix}/bin/python{sys.version_info.major}.{sys.version_info.minor}"
            command += ["--info-fd", str(info.fileno()), python, *launch.PYTHON_FLAGS, "/run/resident.py"]
            child = subprocess.Popen(
                [*command, settings],
                env={},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=(listener.fileno(), info.fileno()),
                start_new_session=True,
            )
        self._children.append(child)
        assert child.stdout
        with child.stdout:
            said = b""
            while not said.endswith(launch.READY):
                if not (line := child.stdout.readline()):
                    raise SandboxError(explain(said.decode(errors="replace").strip()))
                said += line
        pid = json.loads((directory / "info").read_text())["child-pid"]
        (directory / "process").write_text(f"{pid} {start_time(pid)}")

    def _save_snapshot(self, directory: Path, key: str) -> None:
        draft = directory / launch.new_handle()  # what a crash leaves here goes with the sandbox
        try:
            draft.mkdir()
            copy_files(directory, draft)
            pid, started = (directory / "process").read_text().split()
            if start_time(int(pid)) != started:
                raise SandboxGone("The sandbox was destroyed while it was being copied.")
            (draft / "key").write_bytes(key.encode())
            self._snapshots.mkdir(exist_ok=True)
            replaced = self._withdraw_snapshot(key)
            try:
                draft.rename(self._snapshots / launch.safe_name(key))
            except OSError:
                if not (self._snapshots / launch.safe_name(key)).exists():  # or another worker saved it first
                    raise
            remove(replaced)
        finally:
            remove(draft)

    def _load_snapshot(self, key: str, directory: Path) -> None:
        snapshot = self._snapshots / launch.safe_name(key)
        with contextlib.suppress(FileNotFoundError), (snapshot / "key").open() as before:
            copy_files(snapshot, directory)
            if os.path.samestat(os.fstat(before.fileno()), (snapshot / "key").stat()):
                return
        raise SandboxError(f"There is no snapshot {key!r}, or it was dropped while being copied.")

    def _withdraw_snapshot(self, key: str) -> Path:
        """Take a snapshot out of use in one step. Until removed, it is listed as a dead sandbox."""
        leftover = self._sandboxes / launch.new_handle()
        with contextlib.suppress(FileNotFoundError):
            (self._snapshots / launch.safe_name(key)).rename(leftover)
        return leftover


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    try:
        return await asyncio.to_thread(work, *arguments)
    except OSError as error:
        raise SandboxError(f"Could not manage the sandbox's files or processes: {error}") from error


def bubblewrap() -> list[str]:
    """The start of a command that sees the host's programs and nothing else of it."""
    if sys.platform != "linux":
        raise SandboxError("bubblewrap needs Linux. On macOS, start Docker and set COWHAND_SANDBOX=docker.")
    program = shutil.which("bwrap")
    if not program:
        raise SandboxError("bubblewrap is not installed. Install it, as with `sudo apt install bubblewrap`.")
    command = [program, *ISOLATION, "--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev"]
    for path in (Path("/bin"), Path("/sbin"), *Path("/").glob("lib*")):
        if path.is_symlink():
            command += ["--symlink", os.readlink(path), str(path)]
        elif path.name in ("bin", "sbin", "lib", "lib32", "lib64"):
            command += ["--ro-bind-try", str(path), str(path)]
    for pattern in SHARED_ETC:
        for path in Path("/etc").glob(pattern):
            command += ["--ro-bind-try", str(path), str(path)]
    return command


def explain(complaint: str) -> str:
    if "Unknown option" in complaint:
        remedy = "Install bubblewrap 0.8 or later, or use Docker."
    elif re.search("Permission denied|not permitted|[Nn]o permissions|namespace", complaint):
        remedy = (
            "It needs user namespaces. Where AppArmor restricts them, as on Ubuntu 24.04, give bwrap a "
            "profile with the `userns` rule. In a container, or where they are off, use Docker."
        )
    else:
        remedy = "Docker is the alternative: set COWHAND_SANDBOX=docker."
    return f"bubblewrap could not start a sandbox ({complaint[-1000:]}). {remedy}"


def search_path() -> str:
    python = [] if sys.base_prefix == "/usr" else [f"{sys.base_prefix}/bin"]
    system = ["/usr/local/bin", "/usr/local/go/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"]
    return ":".join([f"{HOME}/.local/bin", *python, *system])


def counts_processes_per_namespace() -> bool:
    """Before Linux 5.14, RLIMIT_NPROC would count the user's processes on the host as well."""
    return [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]] >= [5, 14]


@contextlib.contextmanager
def socket_address(directory: Path) -> Iterator[str]:
    """A short name for the directory's socket, since an address holds only 107 bytes."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/socket"
    finally:
        os.close(descriptor)


def start_time(pid: int) -> str | None:
    """Tells a living process from a later one with the same id."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] == b"Z" else fields[19].decode()


def copy_files(source: Path, target: Path) -> None:
    """Copies inside a sandbox of its own, so that a symlink swapped in meanwhile leads nowhere."""
    command = [*bubblewrap(), "--cap-add", "CAP_DAC_READ_SEARCH", "--bind", str(target), "/to"]
    for name in IN_SNAPSHOTS:
        command += ["--ro-bind", str(source / name), f"/from/{name}"]
    command += ["/bin/cp", "-a", "--reflink=auto", *(f"/from/{name}" for name in IN_SNAPSHOTS), "/to"]
    copied = subprocess.run(command, env={}, stdin=subprocess.DEVNULL, capture_output=True)
    if copied.returncode:
        raise SandboxError(f"Could not copy a snapshot: {copied.stderr[-1000:].decode(errors='replace')}")


def remove(directory: Path) -> None:
    """End the directory's sandbox, if it has one, and delete it. The kernel kills the rest with PID 1."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, ValueError):
        pid, started = (directory / "process").read_text().split()
        while start_time(int(pid)) == started:
            os.kill(int(pid), signal.SIGKILL)
            time.sleep(0.005)
    # Unlike shutil.rmtree, these cope with any depth, and with read-only directories such as Go's cache.
    for command in (["rm", "-rf"], ["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        if directory.exists():
            subprocess.run([*command, directory], capture_output=True)
    if directory.exists():
        raise SandboxError(f"Could not remove {directory}.")
