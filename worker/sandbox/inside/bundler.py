"""Packs a repository's unpushed state into a git bundle, and back. Runs in a sandbox, on Python 3.8+.

The bundle has one ref. Its commit has every saved branch, stash and merge head as a parent, and holds:

    state.json    where HEAD and the branches stand, the index's changes, the changed files' modes
    git/...       files of the git directory: a merge or rebase in progress, unpushed LFS objects
    staged/...    the blobs that the index refers to
    nested/...    a bundle like this one for each submodule or nested repository that has work in it

Its first parent holds the changed files, unfiltered, at their own paths so that git can send deltas.
Capturing only reads the repository: all that it writes goes to a scratch one.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator

TYPE_CHECKING = False  # importing typing would slow every step
if TYPE_CHECKING:
    from typing import IO, Any

REF = "refs/cowhand/checkpoint"
NAMED = 5
BEST_COMPRESSION = 20  # files over this many times the limit are not worth reading
GITLINK = "160000"
IN_PROGRESS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")
GIT_STATE = (
    *IN_PROGRESS,
    *("MERGE_MSG", "MERGE_MODE", "SQUASH_MSG", "sequencer", "rebase-merge", "rebase-apply", "info/exclude"),
)
SETTINGS = (
    *("core.fileMode=true", "core.fsmonitor=", "core.hooksPath=/dev/null", "core.protectNTFS=false"),
    *(
        "core.fsync=none",
        "fastimport.unpackLimit=0",
        "lfs.skipDownloadErrors=true",
        "submodule.recurse=false",
    ),
    *("pack.threads=1", "user.name=Cowhand", "user.email=cowhand@localhost"),
)


class GitError(Exception):
    pass


class Repository:
    def __init__(self, directory: str) -> None:
        self.directory = os.path.realpath(directory)

    def path(self, name: str) -> str:
        return os.path.join(self.directory, name)

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        options = [word for setting in SETTINGS for word in ("-c", setting)]
        command = ["git", "-C", self.directory, *options, *arguments]
        # The ceiling keeps git from taking an enclosing repository for one that is broken.
        environment = {**os.environ, "GIT_CEILING_DIRECTORIES": os.path.dirname(self.directory)}
        pipe = subprocess.PIPE
        return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, stderr=pipe)

    def git(self, *arguments: str, feed: str = "", may_fail: bool = False) -> str:
        process = self.start(*arguments)
        output, complaint = process.communicate(os.fsencode(feed))
        if process.returncode and not may_fail:
            raise GitError(f"git {arguments[0]}: {os.fsdecode(complaint).strip()}")
        return os.fsdecode(output)

    def find(self, revision: str) -> str | None:
        return self.git("rev-parse", "--quiet", "--verify", revision, may_fail=True).strip() or None

    def git_directories(self) -> tuple[str, str]:
        """The work tree's own git directory, and the one that it may share with other work trees."""
        if os.path.isdir(self.path(".git")):
            return self.path(".git"), self.path(".git")
        own, common = self.git("rev-parse", "--git-dir", "--git-common-dir").split("\n")[:2]
        return self.path(own), self.path(common)

    def status_of(self, name: str) -> os.stat_result | None:
        """None also for what lies behind a symlink, which git takes as deleted."""
        parent = os.path.dirname(self.path(name))
        try:
            return os.lstat(self.path(name)) if os.path.realpath(parent) == parent else None
        except (FileNotFoundError, NotADirectoryError):
            return None


def files_in(path: str) -> list[str]:
    if os.path.isfile(path):
        return [path]
    return sorted(os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names)


def read_text(path: str) -> str:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return os.fsdecode(file.read())
    return ""


def stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def literal(name: str) -> str:
    return f":(literal){name}"


def printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


class Survey(Repository):
    """What a repository holds beyond `base`, the commits that a restore can count on."""

    def __init__(self, directory: str, base_ref: str, outer: Survey | None = None) -> None:
        super().__init__(directory)
        self.git_directory, self.common_directory = self.git_directories()
        self.refs = dict(
            line.split(" ") for line in self.git("for-each-ref", "--format=%(refname) %(objectname)").split("\n")[:-1]
        )
        self.branches = {name: commit for name, commit in self.refs.items() if name.startswith("refs/heads/")}
        self.kind, self.base = self.find_base(base_ref, outer)
        self.head: str | None = None
        self.branch: str | None = None
        self.index: list[tuple[str, str, int, str]] = []  # mode, blob, stage, path
        self.intended: list[str] = []
        self.files: dict[str, os.stat_result] = {}
        self.deleted: list[str] = []
        self.nested: dict[str, Survey] = {}
        self.left_out: list[str] = []
        for name in sorted({*self.read_status(), *self.hidden_from_status()}):
            try:
                self.examine(name)
            except (PermissionError, GitError):
                self.left_out.append(self.path(name))
        stashed = self.git("log", "-g", "--format=%H %gs", "refs/stash") if "refs/stash" in self.refs else ""
        self.stashes = [line.split(" ", 1) for line in stashed.split("\n")[:-1]]
        self.git_files = {
            os.path.relpath(path, self.git_directory): path
            for name in (*GIT_STATE, *([] if self.base else ["shallow"]))
            for path in files_in(os.path.join(self.git_directory, name))
        }

    def find_base(self, base_ref: str, outer: Survey | None) -> tuple[str, list[str]]:
        if not outer:
            return "clone", [self.refs[base_ref]] if base_ref in self.refs else []
        for commit in outer.base[:1]:
            if self.find(f"{commit}^{{commit}}"):
                return "copy", [commit]  # a linked work tree or a second clone
            name = os.path.relpath(self.directory, outer.directory)
            if (pinned := outer.find(f"{commit}:{name}")) and self.find(f"{pinned}^{{commit}}"):
                pushed = [commit for ref, commit in self.refs.items() if ref.startswith("refs/remotes/origin/")]
                return "submodule", [pinned, *pushed]
        return "unrelated", []

    def read_status(self) -> Iterator[str]:
        options = (
            "-z",
            "-uall",
            "--branch",
            "--no-ahead-behind",
            "--no-renames",
            "--ignore-submodules=dirty",
        )
        for record in self.git("status", "--porcelain=v2", *options).split("\0")[:-1]:
            kind, rest = record.split(" ", 1)
            if kind == "#":
                header, value = rest.split(" ", 1)
                if header == "branch.oid" and value != "(initial)":
                    self.head = value
                elif header == "branch.head" and value != "(detached)":
                    self.branch = f"refs/heads/{value}"
            elif kind == "1":
                change, _, _, mode, _, _, blob, name = rest.split(" ", 7)
                if change[0] != ".":
                    self.index.append((mode, blob, 0, name))
                if change[1] == "A":
                    self.intended.append(name)
                yield name
            elif kind == "u":
                *fields, name = rest.split(" ", 9)
                stages = [(fields[1 + stage], fields[5 + stage], stage, name) for stage in (1, 2, 3)]
                self.index += [("0", "0" * 40, 0, name), *(entry for entry in stages if int(entry[0]))]
                yield name
            else:
                yield rest.rstrip("/")
        if self.branch and self.branches.get(self.branch) != self.head:
            sys.exit("The branch moved while it was being read.")

    def hidden_from_status(self) -> list[str]:
        """Submodules, whose own commits may be unpushed, and files marked assume-unchanged."""
        entries = "\0" + self.git("ls-files", "-z", "--stage", "-v")
        return re.findall(rf"\0(?:. {GITLINK}|[a-z] )[^\t]*\t([^\0]*)", entries)

    def examine(self, name: str) -> None:
        status = self.status_of(name)
        if not status:
            self.deleted.append(name)
        elif stat.S_ISREG(status.st_mode) and not os.access(self.path(name), os.R_OK):
            raise PermissionError
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            self.files[name] = status
        elif os.path.lexists(self.path(f"{name}/.git")):
            nested = Survey(self.path(name), "", self)
            self.left_out += nested.left_out
            if nested.has_work():
                self.nested[name] = nested
        elif not self.git("ls-files", "--stage", "--", literal(name)).startswith(GITLINK):
            self.deleted.append(name)  # a file that became a directory

    def has_work(self) -> bool:
        if self.kind != "submodule" or self.head != self.base[0]:
            return True
        changes = (self.index, self.files, self.deleted, self.nested, self.stashes)
        return any(changes) or bool(self.git("rev-list", "-1", "--branches", "--not", *self.base))

    def state(self) -> dict[str, Any]:
        plain = ("head", "branch", "branches", "stashes", "index", "intended", "deleted")
        return {
            **{name: getattr(self, name) for name in plain},
            "modes": {name: status.st_mode for name, status in self.files.items()},
            "nested": [(name, nested.kind) for name, nested in self.nested.items()],
        }

    def fingerprint(self) -> str:
        stamps = [
            *map(stamp, self.files.values()),
            *(stamp(os.stat(path)) for path in self.git_files.values()),
        ]
        nested = [each.fingerprint() for each in self.nested.values()]
        config = read_text(os.path.join(self.common_directory, "config"))
        return hashlib.sha256(repr((self.state(), stamps, nested, config, self.left_out)).encode()).hexdigest()

    def tips(self) -> list[str]:
        in_progress = [read_text(self.git_files[name]) for name in IN_PROGRESS if name in self.git_files]
        stashes = [commit for commit, _ in self.stashes]
        commits = [self.head, *self.branches.values(), *stashes, *" ".join(in_progress).split()]
        return list(dict.fromkeys(filter(None, commits)))

    def staged_blobs(self) -> dict[str, str]:
        return {blob: name for mode, blob, _, name in self.index if int(mode) and mode != GITLINK}

    def unpushed_blobs(self) -> list[tuple[str, int, str]]:
        revisions = "".join(f"{each}\n" for each in (*self.tips(), *(f"^{commit}" for commit in self.base)))
        objects = self.git("rev-list", "--objects", "--stdin", feed=revisions)
        objects += "".join(f"{blob} {name.splitlines()[0]}\n" for blob, name in self.staged_blobs().items())
        listed = self.git("cat-file", "--batch-check=%(objecttype) %(objectname) %(objectsize) %(rest)", feed=objects)
        return [(blob, int(size), name) for blob, size, name in re.findall(r"(?m)^blob (\w+) (\d+) (.*)", listed)]

    def unpushed_lfs_objects(self) -> dict[str, tuple[str, str]]:
        """For each, by its name in the git directory: its path, and the file whose content it is."""
        found = {}
        if os.path.isdir(os.path.join(self.common_directory, "lfs/objects")):
            small = {blob: name for blob, size, name in self.unpushed_blobs() if size < 1024}
            texts = self.git("cat-file", "--batch", feed="".join(f"{blob}\n" for blob in small))
            for blob, oid in re.findall(r"(\w{40}) blob \d+\nversion \S+\noid sha256:([0-9a-f]{64})", texts):
                name = f"lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}"
                if os.path.isfile(path := os.path.join(self.common_directory, name)):
                    found[name] = path, small.get(blob, name)
        return found

    def sizes(self) -> dict[str, int]:
        sizes = [(size, name) for _, size, name in self.unpushed_blobs()]
        sizes += [(os.path.getsize(path), name) for path, name in self.unpushed_lfs_objects().values()]
        sizes += [(status.st_size, name) for name, status in self.files.items()]
        for prefix, nested in self.nested.items():
            sizes += [(size, f"{prefix}/{name}") for name, size in nested.sizes().items()]
        return {name: size for size, name in sorted(sizes)}

    def bundle(self, directory: str, limit: int) -> str | None:
        """Write the bundle under `directory` and return its path, or None if it is over the limit."""
        if sum(status.st_size for status in self.files.values()) > BEST_COMPRESSION * limit:
            return None
        attachments = {f"git/{name}": path for name, path in self.git_files.items()}
        attachments.update({f"git/{name}": path for name, (path, _) in self.unpushed_lfs_objects().items()})
        for number, nested in enumerate(self.nested.values()):
            if not (path := nested.bundle(f"{directory}/{number}", limit)):
                return None
            attachments[f"nested/{number}"] = path
        scratch = scratch_repository(directory, self.common_directory)
        importer = scratch.start("fast-import", "--quiet", "--done")
        assert importer.stdin
        with contextlib.suppress(BrokenPipeError):
            importer.stdin.writelines(self.import_stream(attachments))
        complaint = importer.communicate()[1]
        if importer.returncode:
            raise GitError(f"git fast-import: {os.fsdecode(complaint)}")
        with scratch.start("bundle", "create", "-", REF, *(f"^{commit}" for commit in self.base)) as packer:
            assert packer.stdout and packer.stderr
            with open(scratch.path("bundle"), "wb") as file:
                file.writelines(chunks(packer.stdout, limit + 1))
                if file.tell() > limit:
                    packer.kill()
                    return None
            if packer.wait():
                raise GitError(f"git bundle: {os.fsdecode(packer.stderr.read())}")
        return scratch.path("bundle")

    def import_stream(self, attachments: dict[str, str]) -> Iterator[bytes]:
        def commit(mark: int, parents: Iterable[str]) -> bytes:
            head = f"commit {REF}\nmark :{mark}\ncommitter Cowhand <cowhand@localhost> 0 +0000\ndata 0\n"
            return (head + "".join(f"merge {parent}\n" for parent in parents) + "deleteall\n").encode()

        yield commit(1, [self.head] if self.head else [])
        for name, status in self.files.items():
            if stat.S_ISLNK(status.st_mode):
                yield inline(name, os.fsencode(os.readlink(self.path(name))))
            else:
                yield from inline_file(name, self.path(name))
        yield commit(2, self.tips())
        config = self.git("config", "--local", "-z", "--get-regexp", r"^(branch|remote)\.", may_fail=True)
        settings = [entry.partition("\n")[::2] for entry in config.split("\0")[:-1]]
        yield inline("state.json", json.dumps({**self.state(), "config": settings}).encode())
        for blob in self.staged_blobs():
            yield f"M 100644 {blob} staged/{blob}\n".encode()
        for name, path in attachments.items():
            yield from inline_file(name, path)
        yield b"done\n"


def scratch_repository(directory: str, borrowing_from: str) -> Repository:
    os.makedirs(f"{directory}/refs")
    write(f"{directory}/HEAD", [b"ref: refs/heads/none\n"])
    write(f"{directory}/objects/info/alternates", [os.fsencode(f"{borrowing_from}/objects\n")])
    if shallow := read_text(f"{borrowing_from}/shallow"):
        write(f"{directory}/shallow", [shallow.encode()])
    return Repository(directory)


def chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    while size and (chunk := file.read(min(size, 1 << 20))):
        size -= len(chunk)
        yield chunk


def inline(name: str, content: bytes, size: int | None = None) -> bytes:
    quoted = re.sub(rb'["\\\x00-\x1f]', lambda match: b"\\%03o" % match[0][0], os.fsencode(name))
    return b'M 100644 inline "%s"\ndata %d\n%s' % (quoted, len(content) if size is None else size, content)


def inline_file(name: str, path: str) -> Iterator[bytes]:
    try:
        file = open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")  # noqa: SIM115
    except FileNotFoundError:  # deleted since the survey, which the next fingerprint will show
        return
    with file:
        size = os.fstat(file.fileno()).st_size
        yield inline(name, b"", size)
        yield from chunks(file, size)
        if file.tell() != size:
            sys.exit(f"{printable(name)} shrank while it was being read.")


def write(path: str, content: Iterable[bytes]) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.writelines(content)


class Restoration(Repository):
    def __init__(self, directory: str, bundle: str) -> None:
        super().__init__(directory)
        self.git_directory, _ = self.git_directories()
        commit = self.git("bundle", "unbundle", bundle).split()[0]
        self.attachments = self.blobs_of(commit)
        self.files = self.blobs_of(f"{commit}^")
        self.reader = self.start("cat-file", "--batch")
        self.state = json.loads(b"".join(self.content(self.attachments["state.json"])))

    def blobs_of(self, commit: str) -> dict[str, str]:
        entries = [entry.split("\t", 1) for entry in self.git("ls-tree", "-rz", commit).split("\0")[:-1]]
        return {name: fields.split()[2] for fields, name in entries}

    def content(self, blob: str) -> Iterator[bytes]:
        assert self.reader.stdin and self.reader.stdout
        os.write(self.reader.stdin.fileno(), f"{blob}\n".encode())
        yield from chunks(self.reader.stdout, int(self.reader.stdout.readline().split()[2]))
        self.reader.stdout.read(1)

    def apply(self) -> list[str]:
        """Returns what could not be restored."""
        for name, blob in self.attachments.items():
            if name.startswith("git/"):  # first, since checking out needs the LFS objects
                write(os.path.join(self.git_directory, name[len("git/") :]), self.content(blob))
        self.git("read-tree", "--reset", "-u", self.state["head"] or self.git("mktree").strip())
        self.restore_refs()
        entries = [f"{mode} {blob} {stage}\t{name}\0" for mode, blob, stage, name in self.state["index"]]
        self.git("update-index", "-z", "--index-info", feed="".join(entries))
        self.restore_files()
        problems = []
        for number, (name, kind) in enumerate(self.state["nested"]):
            bundle = os.path.join(self.git_directory, f"cowhand-nested-{number}.bundle")
            write(bundle, self.content(self.attachments[f"nested/{number}"]))
            try:
                problems += self.restore_nested(name, kind, bundle)
                os.unlink(bundle)
            except GitError as error:
                problems.append(f"{self.path(name)}, kept as {bundle} ({str(error)[:300]})")
        if intended := [literal(name) for name in self.state["intended"] if name in self.files]:
            self.git("add", "-fN", "--pathspec-from-file=-", "--pathspec-file-nul", feed="\0".join(intended))
        self.git("update-index", "-q", "--unmerged", "--refresh", may_fail=True)
        self.reader.communicate()
        return problems

    def restore_refs(self) -> None:
        branches = self.state["branches"]
        existing = self.git("for-each-ref", "--format=%(refname)", "refs/heads").split("\n")[:-1]
        self.git("update-ref", "--stdin", feed="".join(f"delete {ref}\n" for ref in {*existing} - {*branches}))
        self.git("update-ref", "--stdin", feed="".join(f"update {ref} {branches[ref]}\n" for ref in branches))
        if self.state["branch"]:
            self.git("symbolic-ref", "HEAD", self.state["branch"])
        else:
            self.git("update-ref", "--no-deref", "HEAD", self.state["head"])
        for commit, message in reversed(self.state["stashes"]):
            self.git("update-ref", "--create-reflog", "-m", message or "stash", "refs/stash", commit)
        remotes = self.git("remote").split("\n")
        for key, value in self.state["config"]:
            section, _, name = key.rpartition(".")[0].partition(".")
            if section == "branch" or name not in remotes:  # the new clone knows best where origin is
                self.git("config", "--replace-all", key, value)

    def restore_files(self) -> None:
        for name in (*self.state["deleted"], *self.state["modes"]):
            self.remove(name)
        for name, blob in self.files.items():
            mode = self.state["modes"][name]
            if stat.S_ISLNK(mode):
                os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
                os.symlink(b"".join(self.content(blob)), os.fsencode(self.path(name)))
            else:
                write(self.path(name), self.content(blob))
                os.chmod(self.path(name), stat.S_IMODE(mode))
        for name in self.git("ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]:
            if name not in self.files and not name.endswith("/"):  # made by setup, deleted by the agent
                self.remove(name)

    def remove(self, name: str) -> None:
        status = self.status_of(name)
        if status and stat.S_ISDIR(status.st_mode):
            subprocess.run(["rm", "-rf", self.path(name)], check=True)
        elif status:
            os.unlink(self.path(name))
        with contextlib.suppress(OSError):
            os.removedirs(os.path.dirname(self.path(name)))

    def restore_nested(self, name: str, kind: str, bundle: str) -> list[str]:
        nested = Repository(self.path(name))
        if not os.path.lexists(nested.path(".git")):
            if kind == "submodule":
                # The index may pin a commit that only the bundle has, so the checkout may fail.
                self.git("submodule", "update", "--init", "--no-fetch", "--", literal(name), may_fail=True)
            else:
                self.git("init", "--quiet", "--", nested.directory)
            if kind == "copy":
                write(
                    nested.path(".git/objects/info/alternates"),
                    [os.fsencode(f"{self.git_directory}/objects\n")],
                )
        elif kind == "submodule":
            nested.git("fetch", "--quiet", "origin", may_fail=True)  # a snapshot's copy may be behind
        return Restoration(nested.directory, bundle).apply()


def capture(directory: str, scratch: str, default_branch: str, unless: str, limit: str) -> dict[str, Any]:
    os.environ["GIT_OPTIONAL_LOCKS"] = "0"
    survey = Survey(directory, f"refs/remotes/origin/{default_branch}")
    fingerprint = survey.fingerprint()
    if fingerprint == unless:
        return {}
    if os.path.exists(scratch):  # from an attempt that failed
        subprocess.run(["rm", "-rf", scratch], check=True)
    if survey.bundle(scratch, int(limit)):
        return {"fingerprint": fingerprint, "left_out": [printable(name) for name in survey.left_out[:NAMED]]}
    largest = sorted(survey.sizes().items(), key=lambda item: -item[1])[:NAMED]
    return {"fingerprint": fingerprint, "largest": [(printable(name), size) for name, size in largest]}


def restore(directory: str, bundle: str) -> dict[str, Any]:
    return {"left_out": [printable(problem) for problem in Restoration(directory, bundle).apply()[:NAMED]]}


if __name__ == "__main__":
    try:
        action, *arguments = sys.argv[1:]
        if report := capture(*arguments) if action == "capture" else restore(*arguments):
            print(json.dumps(report))
    except (GitError, OSError) as error:
        sys.exit(printable(str(error)))
