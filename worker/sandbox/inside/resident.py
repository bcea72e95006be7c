"""A sandbox's first process. It runs commands, edits files and carries connections for one worker at a time.

It is sent into any image as it stands, so it is one file, needs only the standard library and runs on
Python 3.8. The worker imports the wire format from here.
"""

from __future__ import annotations

import asyncio
import codecs
import collections
import contextlib
import io
import itertools
import json
import os
import re
import resource
import shutil
import signal
import socket
import stat
import struct
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

if TYPE_CHECKING:
    Result = tuple[dict[str, Any], bytes]
    Reply = tuple[dict[str, Any], Iterable[bytes]]

WORKSPACE = "/workspace"
MB = 1 << 20
VERSION = 2  # a sandbox outlives an upgrade of its workers

# The wire: many flow-controlled channels on one stream. A request is a channel that the worker
# opens, and a loopback connection is one that the resident opens.

HEADER = struct.Struct("!BQI")  # kind, channel, length
NUMBER = struct.Struct("!I")
OPEN, DATA, CREDIT, END, CLOSE = range(5)
MAX_FRAME = 64 * 1024
WINDOW = 512 * 1024
MAX_UNSENT = 32 * MB
MAX_TUNNELS = 64


class ProtocolError(Exception):
    pass


class Channel:
    """A byte stream each way. A sender may be at most WINDOW bytes ahead of its reader."""

    def __init__(self, wire: Wire, number: int) -> None:
        self.wire = wire
        self.number = number
        self.inbox = bytearray()
        self.may_send = self.may_receive = WINDOW
        self.uncredited = 0
        self.sent_end = self.received_end = self.closed = False
        self.changed = asyncio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        while not (self.closed or condition()):
            self.changed.clear()
            await self.changed.wait()

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            await self.until(lambda: self.may_send)
            await self.wire.drain()
            if self.closed:
                raise ConnectionResetError("the channel is closed")
            size = min(len(rest), self.may_send, MAX_FRAME)
            self.may_send -= size
            self.wire.send(DATA, self.number, bytes(rest[:size]))
            rest = rest[size:]

    async def receive(self, most: int = MAX_FRAME) -> bytes:
        """The next bytes, or none once the other side has ended."""
        await self.until(lambda: self.inbox or self.received_end)
        if not (self.inbox or self.received_end):
            raise ConnectionResetError("the channel is closed")
        data = bytes(self.inbox[:most])
        del self.inbox[:most]
        self.uncredited += len(data)
        if self.uncredited >= WINDOW // 4 and not self.closed:
            self.wire.send(CREDIT, self.number, NUMBER.pack(self.uncredited))
            self.may_receive += self.uncredited
            self.uncredited = 0
        return data

    async def read(self, size: int) -> bytes:
        """`size` bytes, or fewer if the other side ends first."""
        buffer = io.BytesIO()
        while buffer.tell() < size and (data := await self.receive(size - buffer.tell())):
            buffer.write(data)
        return buffer.getvalue()

    async def send_fields(self, fields: dict[str, Any]) -> None:
        encoded = json.dumps(fields).encode()
        await self.send(NUMBER.pack(len(encoded)) + encoded)

    async def read_fields(self, limit: int) -> dict[str, Any]:
        try:
            (size,) = NUMBER.unpack(await self.read(NUMBER.size))
            fields = json.loads(await self.read(size)) if size <= limit else None
        except (struct.error, ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise ProtocolError("a malformed or oversized message")
        return fields

    def end(self) -> None:
        if not self.closed:
            self.wire.send(END, self.number)
        self.sent_end = True
        self.changed.set()

    def close(self) -> None:
        if not self.closed:
            self.wire.send(CLOSE, self.number)
            self.take(CLOSE, b"")

    def take(self, kind: int, payload: bytes) -> None:
        if kind == DATA and len(payload) <= self.may_receive and not self.received_end:
            self.may_receive -= len(payload)
            self.inbox += payload
        elif kind == CREDIT and len(payload) == NUMBER.size:
            self.may_send += NUMBER.unpack(payload)[0]
        elif kind == END:
            self.received_end = True
        elif kind == CLOSE:
            self.closed = True
            del self.wire.channels[self.number]
        else:
            raise ProtocolError("a frame that its channel does not allow")
        self.changed.set()

    async def splice(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Carry a connection both ways until both have ended or either breaks."""

        async def outward() -> None:
            try:
                while data := await reader.read(MAX_FRAME):
                    await self.send(data)
                self.end()
            except OSError:
                self.close()

        writer.transport.set_write_buffer_limits(0)  # so that nothing is unsent after drain()
        sending = asyncio.ensure_future(outward())
        try:
            with contextlib.suppress(OSError):
                while data := await self.receive():
                    writer.write(data)
                    await writer.drain()
                writer.write_eof()
                await self.until(lambda: self.sent_end)
        finally:
            sending.cancel()
            writer.close()
            if writer.transport.get_write_buffer_size():
                writer.transport.abort()
            self.close()


class Wire:
    """One end of the stream. The worker numbers its channels from 1 and the resident from 2, in twos."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, first: int) -> None:
        self.reader = reader
        self.writer = writer
        self.parity = first % 2
        self.numbers = itertools.count(first, 2)
        self.channels: dict[int, Channel] = {}
        self.outbox = bytearray()
        self.draining = asyncio.Lock()
        self.closed = False

    def open(self, purpose: str) -> Channel:
        if self.closed:
            raise ConnectionResetError("the stream is closed")
        number = next(self.numbers)
        self.channels[number] = Channel(self, number)
        self.send(OPEN, number, purpose.encode())
        return self.channels[number]

    def send(self, kind: int, number: int, payload: bytes = b"") -> None:
        if not self.outbox:  # the frames of a small message leave in one write
            asyncio.get_running_loop().call_soon(self.flush)
        self.outbox += HEADER.pack(kind, number, len(payload)) + payload
        if len(self.outbox) >= MAX_FRAME:
            self.flush()

    def flush(self) -> None:
        if self.outbox and not self.writer.is_closing():
            self.writer.write(bytes(self.outbox))
        self.outbox.clear()

    async def drain(self) -> None:
        async with self.draining:  # Python 3.8 allows one waiter
            await self.writer.drain()

    async def serve(self, accept: Callable[[Channel, bytes], None]) -> None:
        """Deliver frames until the stream breaks (OSError, EOFError) or the peer breaks a rule."""
        for count in itertools.count(1):
            kind, number, length = HEADER.unpack(await self.reader.readexactly(HEADER.size))
            if kind > CLOSE or length > MAX_FRAME:
                raise ProtocolError("a malformed or oversized frame")
            payload = await self.reader.readexactly(length)
            if self.closed:
                return
            if kind == OPEN:
                if number % 2 == self.parity or number in self.channels:
                    raise ProtocolError("a channel number that is not the sender's to use")
                self.channels[number] = Channel(self, number)
                accept(self.channels[number], payload)
            elif number in self.channels:  # otherwise it crossed our CLOSE
                self.channels[number].take(kind, payload)
            if count % 32 == 0:
                if self.writer.transport.get_write_buffer_size() > MAX_UNSENT:
                    raise ProtocolError("frames, while reading none")
                await asyncio.sleep(0)  # reading what is already buffered never yields

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.writer.transport.abort()
            for channel in list(self.channels.values()):
                channel.take(CLOSE, b"")


# Files

MAX_EDITABLE = 16 * MB
MAX_VIEW = 256 * 1024
MAX_LINE = 16 * 1024
MAX_LISTING = 1000


class Refusal(Exception):
    """A request that cannot be met. The text says what to do instead."""


def open_regular(path: str) -> BinaryIO:
    if not stat.S_ISREG(os.stat(path).st_mode):  # opening a FIFO would block
        raise Refusal(f"{path} is not a regular file. Use bash to work with it.")
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Write a file whole or not at all, through symlinks, keeping its mode and owner."""
    path = os.path.realpath(path)
    old = os.stat(path) if os.path.lexists(path) else None
    if old and not stat.S_ISREG(old.st_mode):
        raise Refusal(f"{path} exists and is not a regular file. Choose another path.")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = os.path.join(os.path.dirname(path), f".cowhand-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb") as file:
            if old:
                with contextlib.suppress(OSError):
                    os.chown(draft, old.st_uid, old.st_gid)
                os.chmod(draft, stat.S_IMODE(old.st_mode))
            yield file
        os.replace(draft, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def open_text(path: str) -> BinaryIO:
    file = open_regular(path)
    if b"\0" in file.read(8000):
        file.close()
        raise Refusal(f"{path} is a binary file. Use bash (file, od, a script) to work with it.")
    file.seek(0)
    return file


def read_editable(path: str) -> bytes:
    with open_text(path) as file:
        content = file.read(MAX_EDITABLE + 1)
    if len(content) > MAX_EDITABLE:
        raise Refusal(f"{path} is over {MAX_EDITABLE // MB} MB. Use bash (sed, a script) to change it.")
    return content


def text_argument(arguments: dict[str, Any], name: str) -> bytes:
    value = arguments.get(name)
    if not isinstance(value, str):
        raise Refusal(f"`{arguments['command']}` needs `{name}`, a string.")
    return value.encode(errors="replace")


def numbered(file: BinaryIO, first: int, last: int) -> str:
    shown: list[str] = []
    size = number = 0
    while number != last and (line := file.readline(MAX_LINE)):
        number += 1
        rest, cut = line, False
        while not rest.endswith(b"\n") and (rest := file.readline(MB)):
            cut = True
        if number < first:
            continue
        if size > MAX_VIEW:
            shown.append(f"[The file goes on. Use view_range to see it from line {number}.]")
            break
        text = line.decode("utf-8-sig" if number == 1 else "utf-8", "backslashreplace").rstrip("\r\n")
        shown.append(f"{number:6}\t{text}{' [line cut]' if cut else ''}")
        size += len(shown[-1])
    if number and not shown:
        raise Refusal(f"view_range starts at line {first}, but the file has {number} lines.")
    return "\n".join(shown) or "[The file is empty.]"


def listing(directory: str, depth: int) -> Iterator[str]:
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        if not entry.name.startswith("."):
            is_directory = entry.is_dir(follow_symlinks=False)
            yield entry.name + "/" * is_directory
            if is_directory and depth > 1 and entry.name != "node_modules":
                with contextlib.suppress(OSError):
                    yield from (f"{entry.name}/{name}" for name in listing(entry.path, depth - 1))


def view(path: str, arguments: dict[str, Any]) -> str:
    if os.path.isdir(path):
        names = list(itertools.islice(listing(path, 2), MAX_LISTING + 1))
        if len(names) > MAX_LISTING:
            names[-1] = "[There is more. View a subdirectory, or use bash.]"
        return "\n".join([f"{path}, two levels deep, without hidden files:", *names])
    span = arguments.get("view_range") or [1, -1]
    is_pair = isinstance(span, list) and [type(number) for number in span] == [int, int]
    if not is_pair or span[0] < 1 or (span[1] < span[0] and span[1] != -1):
        raise Refusal("view_range must be [first, last], counted from 1, with -1 for the end of the file.")
    with open_text(path) as file:
        return numbered(file, *span)


def create(path: str, arguments: dict[str, Any]) -> str:
    content = text_argument(arguments, "file_text")
    verb = "Overwrote" if os.path.exists(path) else "Created"
    with replacing(path) as file:
        file.write(content)
    return f"{verb} {path}."


def ending_near(content: bytes, offset: int) -> bytes:
    newline = content.find(b"\n", offset)
    if newline < 0:
        newline = content.rfind(b"\n")
    return b"\r\n" if newline > 0 and content[newline - 1 : newline] == b"\r" else b"\n"


def with_endings(text: bytes, usual: bytes, replaced: bytes = b"") -> bytes:
    """Lines that were already in `replaced` keep their endings, and new ones get the usual one."""
    if b"\r" in text:
        return text
    kept = {line.rstrip(b"\r"): line + b"\n" for line in replaced.split(b"\n")[:-1]}
    *lines, last = text.split(b"\n")
    return b"".join(kept.get(line, line + usual) for line in lines) + last


def splice_file(path: str, content: bytes, start: int, end: int, new: bytes) -> str:
    edited = content[:start] + new + content[end:]
    with replacing(path) as file:
        file.write(edited)
    line = content.count(b"\n", 0, start) + 1
    excerpt = numbered(io.BytesIO(edited), max(1, line - 3), line + min(new.count(b"\n"), 40) + 3)
    return f"Edited {path}:\n{excerpt}"


def str_replace(path: str, arguments: dict[str, Any]) -> str:
    old = text_argument(arguments, "old_str")
    new = b"" if arguments.get("new_str") is None else text_argument(arguments, "new_str")
    if not old:
        raise Refusal("old_str is empty. Use `insert` to add text, or `create` to write a whole file.")
    content = read_editable(path)
    any_ending = rb"(?:\r\n|(?<!\r)\n)"
    pattern = re.compile(any_ending.join(map(re.escape, re.split(rb"(?<!\r)\n", old))))
    match = pattern.search(content)
    if not match:
        raise Refusal(
            f"old_str is not in {path}. View the file and copy the text exactly, with its tabs and spaces "
            "and without line numbers. Bytes shown as \\xNN are not UTF-8 and cannot be matched."
        )
    if again := pattern.search(content, match.start() + 1):
        first, second = (content.count(b"\n", 0, found.start()) + 1 for found in (match, again))
        raise Refusal(
            f"old_str is in {path} more than once, first at lines {first} and {second}. "
            "Include more of the text around it."
        )
    if b"\r" not in old:  # whoever types a CR means the endings as typed
        new = with_endings(new, ending_near(content, match.start()), match.group())
    return splice_file(path, content, match.start(), match.end(), new)


def insert(path: str, arguments: dict[str, Any]) -> str:
    text = text_argument(arguments, "insert_text")
    content = read_editable(path)
    start = len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0
    lines = io.BytesIO(content[start:]).readlines()
    after = arguments.get("insert_line")
    if type(after) is not int or not 0 <= after <= len(lines):
        raise Refusal(f"insert_line must be from 0 (before the first line) to {len(lines)} (after the last).")
    offset = start + sum(map(len, lines[:after]))
    if after and not lines[after - 1].endswith(b"\n"):
        text = b"\n" + text
    elif not text.endswith(b"\n"):
        text += b"\n"
    return splice_file(path, content, offset, offset, with_endings(text, ending_near(content, offset)))


def edit(arguments: dict[str, Any], cwd: str) -> Result:
    commands = {command.__name__: command for command in (view, create, str_replace, insert)}
    try:
        if str(arguments.get("command")) not in commands:
            raise Refusal(f"`command` must be one of: {', '.join(commands)}.")
        path = os.path.join(cwd, os.path.expanduser(text_argument(arguments, "path").decode()))
        return {"is_error": False}, commands[arguments["command"]](path, arguments).encode(errors="replace")
    except FileNotFoundError:
        problem = f"{path} does not exist. Relative paths start from {cwd}. Use `create` for a new file."
    except (Refusal, OSError, ValueError) as error:
        problem = str(error)
    return {"is_error": True}, problem.encode(errors="replace")


# Processes and limits

SPARE_PROCESSES = 32  # the kernel's limit is this much higher, so that the resident can act first
WATCH_SECONDS = 0.1
WALK_SECONDS = 10
PAGE = resource.getpagesize()


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    threads: int
    memory: int


def read_proc(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def process_ids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def processes() -> list[Process]:
    """What commands started. The resident and Docker's relay have their parent outside, shown as 0."""
    found = []
    for pid in process_ids():
        fields = read_proc(pid, "stat").rpartition(b")")[2].split()
        if fields and fields[1] != b"0" and not (fields[0] == b"Z" and fields[17] == b"1"):
            found.append(Process(pid, int(fields[1]), int(fields[3]), int(fields[17]), int(fields[21]) * PAGE))
    return found


def own_memory(process: Process) -> int:
    """Resident memory less mapped files, with shared pages divided among their users."""
    sizes = re.findall(rb"(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+)", read_proc(process.pid, "smaps_rollup"))
    if len(sizes) == 3:
        return sum(map(int, sizes)) * 1024
    pages = read_proc(process.pid, "statm").split()  # afresh, since it may have ended meanwhile
    return int(pages[1]) * PAGE if pages else 0


def kill(pid: int, how: int = signal.SIGKILL) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, how)


def kill_session(session: int) -> None:
    """Kill a session and its descendants. All are stopped first, so that none forks or is orphaned."""
    if session <= 1:  # caught between fork and setsid; to kill(), -1 means everyone
        return
    kill(-session, signal.SIGSTOP)
    doomed: set[int] = set()
    for _ in range(100):
        found = {each.pid for each in processes() if each.session == session or each.parent in doomed}
        if found <= doomed:
            break
        for pid in found - doomed:
            kill(pid, signal.SIGSTOP)
        doomed |= found
    for pid in (-session, *doomed):
        kill(pid)


def outside_of(sessions: Iterable[int]) -> list[Process]:
    """The processes that are neither in those sessions nor descended from them."""
    others = processes()
    inside = set(sessions)
    while True:
        found = {each.pid for each in others if each.session in inside or each.parent in inside}
        if not found:
            return others
        inside |= found
        others = [each for each in others if each.pid not in found]


def files_under(roots: Iterable[str]) -> Iterator[os.stat_result]:
    pending = list(roots)
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    if entry.path not in ("/proc", "/sys", "/dev"):
                        yield entry.stat(follow_symlinks=False)
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(entry.path)


def deleted_open_files() -> Iterator[os.stat_result]:
    for pid in process_ids():
        with contextlib.suppress(OSError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                status = os.stat(f"/proc/{pid}/fd/{name}")
                if status.st_nlink == 0:
                    yield status


class Limits:
    """Enforces what the kernel does not, and counts the breaches so that commands can report them."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.memory: int = settings["memory_mb"] * MB
        self.processes: int = settings["processes"]
        self.disk: int = settings["disk_mb"] * MB
        self.writable: list[str] = settings["writable"]
        self.counts: collections.Counter[str] = collections.Counter()
        self.busy = asyncio.Event()
        self.idle_shell = 0
        self.measuring = asyncio.Lock()
        self.started = time.time()
        self.disk_used = self.disk_growth = 0
        self.disk_tolerated = self.disk  # more after a breach, so that a command that only tidies up may run
        self.disk_free = self.free_space()
        self.next_walk = time.monotonic() + WALK_SECONDS
        self.cgroup_events: int | None = None
        for name in ("memory.events", "memory/memory.oom_control"):
            with contextlib.suppress(OSError):
                self.cgroup_events = os.open(f"/sys/fs/cgroup/{name}", os.O_RDONLY)

    def breaches(self) -> collections.Counter[str]:
        events = b"" if self.cgroup_events is None else os.pread(self.cgroup_events, 4096, 0)
        by_kernel = sum(map(int, re.findall(rb"oom_kill (\d+)", events)))
        return self.counts + collections.Counter(memory=by_kernel)

    async def watch(self, check: Callable[[], Awaitable[None]]) -> None:
        while await self.busy.wait():
            await asyncio.sleep(WATCH_SECONDS)
            with contextlib.suppress(OSError, RuntimeError):  # out of descriptors or threads for now
                await check()

    async def check_processes(self) -> None:
        if len(process_ids()) > 2 * (self.processes + SPARE_PROCESSES):
            self.counts["processes"] += 1
            kill(-1)  # the one kill that a fork bomb cannot outrun
            return
        running = processes()
        if all(process.pid == self.idle_shell for process in running):
            self.busy.clear()
        threads: collections.Counter[int] = collections.Counter()
        for process in running:
            threads[process.session] += process.threads
        if sum(threads.values()) > self.processes:
            self.counts["processes"] += 1
            kill_session(threads.most_common(1)[0][0])
        elif sum(process.memory for process in running) > self.memory:
            sizes = sorted((own_memory(process), process.pid) for process in running)
            while sum(size for size, _ in sizes) > self.memory:
                self.counts["memory"] += 1
                kill(sizes.pop()[1])

    def free_space(self) -> int:
        status = os.statvfs(WORKSPACE if os.path.isdir(WORKSPACE) else "/")
        return status.f_bfree * status.f_frsize

    def written(self) -> int:
        files = itertools.chain(files_under(self.writable), deleted_open_files())
        return sum({each.st_ino: each.st_blocks * 512 for each in files if each.st_ctime > self.started}.values())

    async def check_disk(self, when_due: bool = True) -> None:
        """Walking is dear, so it waits until the whole file system has lost as much as we have left.

        What others delete can hide that loss, so a walk also falls due from time to time.
        """
        free = self.free_space()
        self.disk_growth += max(0, self.disk_free - free)
        self.disk_free = free
        due = when_due and time.monotonic() > self.next_walk
        if not due and self.disk_growth <= max(self.disk - self.disk_used, MB):
            return
        async with self.measuring:
            loop, growth, began = asyncio.get_running_loop(), self.disk_growth, time.monotonic()
            self.disk_used = await loop.run_in_executor(None, self.written)
            self.next_walk = began + max(WALK_SECONDS, 200 * (time.monotonic() - began))
            self.disk_growth -= min(growth, self.disk_growth)
            if self.disk_used <= self.disk_tolerated:
                self.disk_tolerated = max(self.disk, min(self.disk_tolerated, self.disk_used + MB))
                return
            self.counts["disk"] += 1
            for session in {process.session for process in processes()}:
                kill_session(session)
            # They wrote on during the walk, and a last write may still land.
            self.disk_tolerated = max(self.disk_used, await loop.run_in_executor(None, self.written)) + MB


# Commands

KEPT_OUTPUT = MB
KEPT_RESULTS = 16 * MB
ENDING_SECONDS = 3  # for killed processes to go, and free their ports

# The script comes on stdin: an argument has a size limit, and would match the script's own `pkill -f`.
# The shell answers before it runs any of it.
SHELL = ["bash", "--norc", "-c", 'read -rN 2000000000; echo >&0; exec </dev/null; SECONDS=0; eval "$REPLY"']
QUIET = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
}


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

    def finish(self) -> bytes:
        for _ in range(MB // MAX_FRAME):  # the most that a pipe can be made to hold
            self.read()
        dropped = self.size - len(self.head) - len(self.tail)
        marker = f"\n[{dropped} bytes of output dropped]\n".encode() if dropped else b""
        kept = b"".join((self.head, marker, self.tail))
        self.wanted, self.head, self.tail = False, bytearray(), bytearray()
        return kept


class Command:
    """A fresh shell. Until it is sent its script it only waits, so it can be started ahead of its call."""

    def __init__(self, process: subprocess.Popen[bytes], script: socket.socket, output: Output, place: object) -> None:
        self.process, self.script, self.output, self.place = process, script, output, place
        self.call_id: str | None = None
        self.exited = asyncio.Event()
        self.stopped_by = ""

    def fits(self, cwd: str, env: dict[str, str]) -> bool:
        try:  # a directory that was removed and made again is another place
            is_there = os.path.samefile(f"/proc/{self.process.pid}/cwd", usable(cwd))
        except OSError:
            return False
        return is_there and self.place == (cwd, env) and not self.stopped_by

    async def run(self, call_id: str | None, script: str, timeout: float) -> bool:
        """Waits for the end. False if the shell died, unasked, before any of the script could run."""
        loop = asyncio.get_running_loop()
        self.call_id = call_id
        deadline = loop.call_later(timeout, self.stop, "timeout")
        answer = b""
        with self.script:
            with contextlib.suppress(OSError):
                await loop.sock_sendall(self.script, script.encode(errors="replace"))
                self.script.shutdown(socket.SHUT_WR)
            await self.exited.wait()
            deadline.cancel()
            with contextlib.suppress(OSError):
                answer = self.script.recv(1)
        return bool(answer or self.stopped_by)

    def stop(self, cause: str) -> None:
        self.stopped_by = self.stopped_by or cause
        kill_session(self.process.pid)


class Resident:
    def __init__(self, settings: dict[str, Any], oom_score: int | None) -> None:
        self.limits = Limits(settings)
        self.oom_score = oom_score
        launch_only = ("COWHAND_RESIDENT", "HOSTNAME", "LC_CTYPE", "OLDPWD", "PWD", "SHLVL", "_")
        inherited = {name: value for name, value in os.environ.items() if name not in launch_only}
        self.environment = {"LANG": "C.UTF-8", **inherited, **QUIET}
        self.bash = shutil.which("bash")  # now, because a command's `env` may change PATH
        self.worker: Wire | None = None
        self.epoch = float("-inf")
        self.last_request = time.monotonic()
        self.ports: set[int] = set()
        self.tunnels = asyncio.Semaphore(MAX_TUNNELS)
        self.commands: dict[int, Command] = {}
        self.running: set[Command] = set()
        self.spare: Command | None = None
        self.calls: dict[str, asyncio.Future[Result] | None] = {}  # None: forgotten
        self.remembered: collections.deque[tuple[str, int]] = collections.deque()
        self.remembered_size = 0
        self.editor = ThreadPoolExecutor(1)
        self.tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.ensure_future(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        wire = Wire(reader, writer, first=2)
        with contextlib.closing(wire), contextlib.suppress(OSError, EOFError, ProtocolError):
            await wire.serve(lambda channel, name: self.start(self.answer(channel, name.decode())))

    async def answer(self, channel: Channel, name: str) -> None:
        with contextlib.closing(channel), contextlib.suppress(ConnectionError):
            try:
                request = await channel.read_fields(limit=256 * MB)
                if name != "hello" and channel.wire is not self.worker:
                    raise Refusal("another worker holds this sandbox")
                self.last_request = time.monotonic()
                fields, body = await getattr(self, f"on_{name}")(channel, **request)
            except Exception as error:
                fields, body = {"error": str(error)[:1000] or repr(error)}, []
            await channel.send_fields(fields)
            for chunk in body:
                await channel.send(chunk)
            channel.end()

    async def on_hello(self, channel: Channel, epoch: int, ports: list[int]) -> Reply:
        if epoch < self.epoch:
            return {"accepted": False}, []
        if self.worker:
            self.worker.close()
        self.worker, self.epoch = channel.wire, epoch
        for port in set(ports) - self.ports:
            listener = socket.create_server(("127.0.0.1", port))
            self.ports.add(port)
            await asyncio.start_server(self.tunnel, sock=listener, backlog=1024)
        return {"accepted": True, "version": VERSION}, []

    async def on_ping(self, channel: Channel) -> Reply:
        return {}, []

    async def on_run(self, channel: Channel, **request: Any) -> Reply:
        return await self.once(request["call_id"], lambda: self.run(**request))

    async def on_edit(self, channel: Channel, call_id: str, arguments: dict[str, Any], cwd: str) -> Reply:
        loop = asyncio.get_running_loop()
        return await self.once(call_id, lambda: loop.run_in_executor(self.editor, edit, arguments, usable(cwd)))

    async def on_interrupt(self, channel: Channel, call_id: str | None) -> Reply:
        await asyncio.sleep(0)  # a command sent just before this is one turn of the loop from starting
        for command in self.running:
            if call_id in (None, command.call_id):
                command.stop("interrupt")
        return {}, []

    async def on_count_processes(self, channel: Channel) -> Reply:
        return {"count": len(outside_of(self.commands))}, []

    async def on_end_processes(self, channel: Channel) -> Reply:
        deadline = time.monotonic() + ENDING_SECONDS
        while (left := outside_of(self.commands)) and time.monotonic() < deadline:
            for session in {process.session for process in left}:
                kill_session(session)
            await asyncio.sleep(0.002)
        return {}, []

    async def on_read(self, channel: Channel, path: str, limit: int) -> Reply:
        def chunks(file: BinaryIO) -> Iterator[bytes]:
            with file:
                yield from iter(lambda: file.read(MAX_FRAME), b"")

        path = os.path.join(WORKSPACE, path)
        if os.path.getsize(path) > limit:
            raise Refusal(f"{path} is over the limit of {limit} bytes")
        return {}, chunks(open_regular(path))

    async def on_write(self, channel: Channel, path: str) -> Reply:
        with replacing(os.path.join(WORKSPACE, path)) as file:
            while data := await channel.receive():
                file.write(data)
        return {}, []

    async def tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            async with self.tunnels:
                if self.worker:
                    port = writer.get_extra_info("sockname")[1]
                    await self.worker.open(str(port)).splice(reader, writer)

    async def once(self, call_id: str | None, work: Callable[[], Awaitable[Result]]) -> Reply:
        if call_id is None:
            fields, body = await work()
        elif call_id not in self.calls:
            self.calls[call_id] = first = asyncio.ensure_future(work())
            fields, body = await first
            self.remember(call_id, len(body) + 1024)
        elif earlier := self.calls[call_id]:
            fields, body = await earlier
        else:
            fields, body = {"forgotten": True}, b""
        return fields, [body]

    def remember(self, call_id: str, size: int) -> None:
        self.remembered.append((call_id, size))
        self.remembered_size += size
        while self.remembered_size > KEPT_RESULTS:
            oldest, size = self.remembered.popleft()
            self.calls[oldest] = None
            self.remembered_size -= size

    async def run(self, call_id: str | None, script: str, cwd: str, env: dict[str, str], timeout: float) -> Result:
        loop = asyncio.get_running_loop()
        breaches_before = self.limits.breaches()
        self.limits.busy.set()
        command = self.take_spare(cwd, env) if call_id else None
        if not (command and await self.run_in(command, call_id, script, timeout)):
            self.limits.busy.set()  # the watch may have found nothing running meanwhile
            command = self.start_shell(cwd, env)
            await self.run_in(command, call_id, script, timeout)
        process, text = command.process, command.output.finish()
        with contextlib.suppress(OSError, RuntimeError):
            await self.limits.check_disk(when_due=False)
        if call_id:
            loop.call_later(0.001, self.make_spare, cwd, env)  # once the result is on its way
        breaches = self.limits.breaches() - breaches_before
        if breaches["processes"]:
            text += b"\n[Processes were killed: the limit is %d, with threads.]\n" % self.limits.processes
        return {
            "exit_code": process.returncode,
            "timed_out": command.stopped_by == "timeout",
            "interrupted": command.stopped_by == "interrupt",
            "out_of_memory": breaches["memory"] > 0,
            "out_of_disk": breaches["disk"] > 0 or process.returncode == 128 + signal.SIGXFSZ,
        }, text

    async def run_in(self, command: Command, call_id: str | None, script: str, timeout: float) -> bool:
        """An interrupt has to find the call even between its shell's death and the start of another."""
        self.running.add(command)
        try:
            return await command.run(call_id, script, timeout)
        finally:
            self.running.remove(command)

    def start_shell(self, cwd: str, env: dict[str, str]) -> Command:
        ours, theirs = socket.socketpair()
        read_end, write_end = os.pipe()
        output = Output(read_end)
        try:
            process = self.spawn(theirs.fileno(), write_end, usable(cwd), env)
        except BaseException:
            ours.close()
            raise
        finally:
            theirs.close()
            os.close(write_end)
        ours.setblocking(False)
        self.commands[process.pid] = Command(process, ours, output, (cwd, env))
        return self.commands[process.pid]

    def make_spare(self, cwd: str, env: dict[str, str]) -> None:
        """Starting bash is a third of a quick command's time, so the next one starts while the model thinks."""
        if self.spare is None:
            with contextlib.suppress(OSError):
                self.spare = self.start_shell(cwd, env)
                self.limits.idle_shell = self.spare.process.pid

    def take_spare(self, cwd: str, env: dict[str, str]) -> Command | None:
        spare, self.spare, self.limits.idle_shell = self.spare, None, 0
        if spare and not spare.exited.is_set():
            kill(spare.process.pid, signal.SIGCONT)  # an earlier command may have stopped it
        if spare and not spare.fits(cwd, env):
            spare.script.close()  # it ends, having read no script
            return None
        return spare

    def spawn(self, stdin: int, stdout: int, cwd: str, env: dict[str, str]) -> subprocess.Popen[bytes]:
        self.set_oom_score(b"1000")  # for the child to inherit, so that the kernel spares the resident
        try:
            return subprocess.Popen(
                SHELL,
                executable=self.bash,
                stdin=stdin,
                stdout=stdout,
                stderr=stdout,
                cwd=cwd,
                env={**self.environment, **env},
                start_new_session=True,
            )
        finally:
            self.set_oom_score(b"0")

    def set_oom_score(self, score: bytes) -> None:
        if self.oom_score is not None:
            with contextlib.suppress(OSError):
                os.write(self.oom_score, score)

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG):
                if command := self.commands.pop(child.si_pid, None):
                    command.process.returncode = child.si_status + (0 if child.si_code == os.CLD_EXITED else 128)
                    command.exited.set()


def usable(cwd: str) -> str:
    with contextlib.suppress(OSError):
        os.makedirs(WORKSPACE, exist_ok=True)
    choices = (os.path.join(WORKSPACE, cwd), WORKSPACE, "/")
    return next(path for path in choices if os.path.isdir(path) and os.access(path, os.X_OK))


def protect_self() -> None:
    """Keep commands from tracing the resident and, on Docker, from killing the relay."""
    set_dumpable, drop_capability, cap_kill, cap_setpcap = 4, 24, 5, 8
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        prctl(set_dumpable, 0, 0, 0, 0)
        prctl(drop_capability, cap_kill, 0, 0, 0)
        prctl(drop_capability, cap_setpcap, 0, 0, 0)
    # PID 1 receives only the signals that it handles, and commands would inherit any that it ignores.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def set_rlimits(settings: dict[str, Any]) -> None:
    limits = {resource.RLIMIT_FSIZE: settings["disk_mb"] * MB, resource.RLIMIT_CORE: 0}
    if settings.get("limit_processes_by_user"):
        limits[resource.RLIMIT_NPROC] = settings["processes"] + SPARE_PROCESSES
    for kind, value in limits.items():
        with contextlib.suppress(ValueError):  # already lower
            resource.setrlimit(kind, (value, value))


async def main(settings: dict[str, Any]) -> None:
    if os.getpid() != 1:
        sys.exit("The resident kills and reaps every process that it sees, so it runs only as PID 1.")
    try:
        oom_score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
    except OSError:
        oom_score = None
    protect_self()
    set_rlimits(settings)
    os.umask(0o022)
    resident = Resident(settings, oom_score)
    asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, resident.reap)
    resident.start(resident.limits.watch(resident.limits.check_processes))
    resident.start(resident.limits.watch(resident.limits.check_disk))
    if isinstance(settings["listen"], int):
        # start_unix_server would look the socket's path up, and that is not in the sandbox.
        await asyncio.start_server(resident.serve, sock=socket.socket(fileno=settings["listen"]))
    else:
        await asyncio.start_unix_server(resident.serve, "\0" + settings["listen"])
    print("ready", flush=True)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    while (left := resident.last_request + settings["abandoned_seconds"] - time.monotonic()) > 0:
        await asyncio.sleep(left)
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
