"""One bash process, and what it prints."""

from __future__ import annotations

import asyncio
import contextlib
import os
import resource
import socket
import subprocess

from . import MB
from .files import usable
from .wire import MAX_FRAME

KEPT_OUTPUT = MB

# The script comes on stdin: an argument has a size limit, and would match the script's own `pkill -f`.
# The shell answers before it runs any of it.
ARGUMENTS = ["bash", "--norc", "-c", 'read -rN 2000000000; echo >&0; exec </dev/null; SECONDS=0; eval "$REPLY"']


class Output:
    """Keeps both ends of what a command prints, then discards what its background processes add."""

    def __init__(self, pipe: int) -> None:
        self.pipe: int | None = pipe
        self.head = bytearray()
        self.tail = bytearray()
        self.size = 0
        self.wanted = True
        self.loop = asyncio.get_running_loop()
        os.set_blocking(pipe, False)
        self.loop.add_reader(pipe, self.read)

    def read(self) -> None:
        if self.pipe is None:
            return
        try:
            data = os.read(self.pipe, MAX_FRAME)
        except BlockingIOError:
            return
        if not data:
            self.loop.remove_reader(self.pipe)
            os.close(self.pipe)
            self.pipe = None
        elif self.wanted:
            room = KEPT_OUTPUT - len(self.head)
            self.size += len(data)
            self.head += data[:room]
            self.tail += data[room:]
            del self.tail[:-KEPT_OUTPUT]
        else:  # at a pace, or `yes &` would keep two cores busy
            self.loop.remove_reader(self.pipe)
            self.loop.call_later(0.005, self.loop.add_reader, self.pipe, self.read)

    def last(self, size: int) -> bytes:
        return bytes(self.head[-size:] + self.tail[-size:])[-size:]

    def finish(self) -> bytes:
        for _ in range(MB // MAX_FRAME):  # the most that a pipe can be made to hold
            self.read()
        dropped = self.size - len(self.head) - len(self.tail)
        marker = f"\n[{dropped} bytes of output dropped]\n".encode() if dropped else b""
        kept = b"".join((self.head, marker, self.tail))
        self.wanted = False
        self.head.clear()
        self.tail.clear()
        return kept


class Shell:
    """Until it is sent its script it only waits, so it can be started ahead of its call."""

    def __init__(self, bash: str | None, cwd: str, env: dict[str, str]) -> None:
        self.cwd = cwd
        self.env = env
        self.exited = asyncio.Event()
        self.script, stdin = socket.socketpair()
        self.script.setblocking(False)
        read_end, write_end = os.pipe()
        self.output = Output(read_end)
        try:
            self.process = subprocess.Popen(
                ARGUMENTS,
                executable=bash,
                stdin=stdin.fileno(),
                stdout=write_end,
                stderr=write_end,
                cwd=usable(cwd),
                env=env,
                start_new_session=True,
            )
        except BaseException:
            self.script.close()
            raise
        finally:
            stdin.close()
            os.close(write_end)
        self.pid = self.process.pid

    def fits(self, cwd: str, env: dict[str, str]) -> bool:
        try:  # a directory that was removed and made again is another place
            is_there = os.path.samefile(f"/proc/{self.pid}/cwd", usable(cwd))
        except OSError:
            return False
        return is_there and self.cwd == cwd and self.env == env

    def limit_files(self, size: int) -> None:
        with contextlib.suppress(OSError, ValueError):  # dead, or already lower
            resource.prlimit(self.pid, resource.RLIMIT_FSIZE, (size, size))

    async def run(self, script: str) -> bool:
        """Waits for the end. False if the shell died before any of the script could run."""
        with self.script:
            with contextlib.suppress(OSError):
                await asyncio.get_running_loop().sock_sendall(self.script, script.encode(errors="replace"))
                self.script.shutdown(socket.SHUT_WR)
            await self.exited.wait()
            with contextlib.suppress(OSError):
                return bool(self.script.recv(1))
        return False

    def dismiss(self) -> None:
        self.script.close()  # it ends, having read no script
