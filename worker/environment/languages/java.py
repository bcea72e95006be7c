"""Maven and Gradle."""

import re
import shlex

from worker.environment import versions
from worker.environment.project import Language, Project

TEST_CLASS = r"(^|/)src/test/.*/?(Test\w*|\w+(Tests?|Spec))\.(java|kt|groovy|scala)$"
RELEASE = re.compile(r"(?:compiler\.(?:release|source)|java\.version|<release)>\s*([\d.]+)\s*<")
TOOLCHAIN = re.compile(r"(?:JavaLanguageVersion\.of|jvmToolchain)\((\d+)\)")


def read(project: Project) -> None:
    tests = project.matching(TEST_CLASS)
    # Both tools fetch what runs tests only when there is one to run.
    sample = shlex.quote(tests[0].rpartition("/")[2].partition(".")[0] if tests else "None")
    in_ci = project.test.program if project.test else ""
    if project.has("pom.xml") and not in_ci.startswith("gradle"):
        command = _use_maven(project, sample)
    else:
        command = _use_gradle(project, sample)
    if tests:
        project.tested_by(command)


def _use_maven(project: Project, sample: str) -> str:
    pom = project.text("pom.xml")
    release = RELEASE.search(pom)
    oldest = versions.from_pin("openjdk", release[1]) if release else ""
    project.need("openjdk", ".java-version", declared=f">={oldest}" if oldest else "")
    project.need("maven")
    # A module may need another's jar, and not only its classes.
    goal = "package" if "<modules>" in pom else "test"
    command = shlex.join(["mvn", "-B", goal, *project.test_options(valued=("-pl", "--projects"))])
    lenient = "-Dsurefire.failIfNoSpecifiedTests=false -DfailIfNoTests=false -Dmaven.test.failure.ignore"
    project.set_up(f"{command} -Dtest={sample} {lenient}")
    return command


def _use_gradle(project: Project, sample: str) -> str:
    toolchain = TOOLCHAIN.search(project.text("build.gradle") + project.text("build.gradle.kts"))
    project.need("openjdk", ".java-version", declared=toolchain[1] if toolchain else "")
    has_wrapper = project.has("gradlew") and project.has("gradle/wrapper/gradle-wrapper.jar")
    if not has_wrapper:
        project.need("gradle")
    gradle = "./gradlew" if has_wrapper else "gradle"
    project.set_up(
        f"{gradle} --no-daemon testClasses && ({gradle} --no-daemon test --continue --tests {sample} || true)"
    )
    return f"{gradle} test"


LANGUAGE = Language(
    name="Java",
    manifests=r"pom\.xml|(build|settings)\.gradle(\.kts)?",
    extensions=("java", "kt"),
    runners=("maven", "gradle"),
    read=read,
    is_workspace=lambda project: True,
)
