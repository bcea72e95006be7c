"""C and C++, with CMake, Meson or a plain Makefile."""

import re
import shlex

from worker.environment.project import Language, Project
from worker.environment.scripts import make_targets

TEST_SWITCH = re.compile(r"(?i)option\s*\(\s*((?:[a-z0-9]+_)?(?:(?:build|enable|with)_?)?(?:unit_?)?test(?:s|ing)?)\s")
TEST_FILE = r"(?i)test.*\.(c|cc|cpp|cxx)$"


def read(project: Project) -> None:
    for tool in ("c-compiler", "cxx-compiler", "make"):
        project.recipe.need(tool)
    name = re.sub(r"[^\w-]", "_", project.directory, flags=re.ASCII)
    output = f'"$HOME/.build/{name or "root"}"'
    if project.has("CMakeLists.txt"):
        _use_cmake(project, output)
    elif project.has("meson.build"):
        project.recipe.need("meson")
        project.set_up(f"meson setup {output}")
        project.build(f"meson compile -C {output}")
        project.tested_by(f"meson test -C {output}")
    elif target := next((name for name in ("test", "check") if name in make_targets(project.text("Makefile"))), None):
        project.tested_by(f"make {target}")


def _use_cmake(project: Project, output: str) -> None:
    lists = project.text("CMakeLists.txt")
    oldest = re.search(r"cmake_minimum_required\s*\(\s*VERSION\s+(\d+\.\d+)", lists, re.IGNORECASE)
    project.need("cmake", declared=f">={oldest[1]}" if oldest else "")
    switches = TEST_SWITCH.findall(lists)
    # The second lets CMake 4 configure a project that was written for an old one.
    options = [*(f"-D{name}=ON" for name in switches), "-DCMAKE_POLICY_VERSION_MINIMUM=3.5"]
    project.set_up(f"cmake -S . -B {output} {shlex.join(options)}")
    build = f'cmake --build {output} --parallel "$(nproc)"'
    project.build(build)
    if project.matching(TEST_FILE):
        project.tested_by(f"{build} && ctest --test-dir {output} --output-on-failure")


LANGUAGE = Language(
    name="C",
    manifests=r"CMakeLists\.txt|meson\.build|Makefile",
    extensions=("c", "cc", "cpp", "cxx"),
    runners=("ctest",),
    read=read,
    is_workspace=lambda project: True,
)
