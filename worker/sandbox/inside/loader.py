"""Heads an archive (see launch.py), and imports the modules in it straight from memory."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


class Archive:
    def __init__(self, package: str, sources: dict[str, str]) -> None:
        self.package = package
        self.sources = sources

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        return ModuleSpec(name, self, is_package=name == self.package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's usual kind of module will do."""

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.sources[module.__name__], module.__name__, "exec"), vars(module))

    def run(self) -> None:
        sys.meta_path.insert(0, self)
        __import__(f"{self.package}.main", fromlist=["main"]).main(*sys.argv[1:])
