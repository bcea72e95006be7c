"""A small project in each language, with no configuration, through a session."""

import json

import pytest
from aiohttp import web

from cowhand import events as e
from cowhand.testing.model import bash
from tests.packages import TOOLS, open_index, serve_securely
from tests.stories.test_environments import UNITTEST, a_test
from tests.test_environment import recipe, workflow
from tests.world import commit

pytestmark = pytest.mark.slow
anywhere = pytest.mark.parametrize("sandbox", ["bubblewrap", "docker"])


async def work(world, *steps):
    """With time for a toolchain to arrive."""
    world.script(*steps)
    issue = await world.maintainer.open_issue("Try it", labels=["cowhand"])
    await world.rested(issue, seconds=1200)
    (started,) = await world.events(issue, e.SandboxStarted)
    return await world.results(issue), started


def query(service, command):
    return a_test("import subprocess", f"subprocess.run({command!r}, shell=True, check=True)") | workflow(
        UNITTEST, services={"db": service}
    )


# In each, a test wants 42 where the file `answer.*` says 41.
PROJECTS = {
    "python": {
        ".python-version": "3.13",
        "requirements.txt": "h11",
        "answer.py": "ANSWER = 41",
        "test_it.py": "import sys, h11, answer\n"
        "def test_it(): assert sys.version_info[1] == 13 and answer.ANSWER == 42",
    },
    "node": {
        "package.json": json.dumps({"scripts": {"test": "node --test"}, "dependencies": {"once": "1"}}),
        ".nvmrc": "22",
        "answer.js": "require('once'); module.exports = 41",
        "it.test.js": "require('node:test')('it', () => require('assert').equal(require('./answer'), 42))",
    },
    "bun": {
        "package.json": json.dumps({"packageManager": "bun@1.3.0"}),
        "answer.ts": "export default 41",
        "it.test.ts": "import a from './answer'; import {test, expect} from 'bun:test';"
        "test('it', () => expect(a).toBe(42))",
    },
    "go": {
        "go.mod": "module example.com/it\ngo 1.24",
        "answer.go": 'package it\n// int answer() { return 41; }\nimport "C"\n'
        "func Answer() int { return int(C.answer()) }",
        "it_test.go": 'package it\nimport "testing"\nfunc TestIt(t *testing.T) { if Answer() != 42 { t.Fail() } }',
    },
    "rust": {
        "Cargo.toml": "[package]\nname = 'it'\nversion = '0.1.0'\nedition = '2024'\n[lib]\npath = 'answer.rs'",
        "answer.rs": "pub const ANSWER: u8 = 41;\n#[test]\nfn it() { assert_eq!(ANSWER, 6 * 7) }",
    },
    "java": {
        "build.gradle": "plugins { id 'application' }\napplication.mainClass = 'Check'\n"
        "sourceSets.main.java.srcDirs = ['.']",
        ".gitignore": "build\n.gradle",
        "answer.java": "class answer { static int get() { return 41; } }",
        "Check.java": "class Check { public static void main(String[] a) { System.exit(answer.get() - 42); } }",
    }
    | workflow({"name": "Test", "run": "gradle run"}),
    "ruby": {
        "Gemfile": "",
        "answer.rb": "ANSWER = 41",
        "check.rb": "require './answer'; abort unless ANSWER == 42",
    }
    | workflow({"name": "Test", "run": "bundle exec ruby check.rb"}),
    "php": {
        "composer.json": json.dumps({"require": {"php": "^8.1"}, "scripts": {"test": "@php check.php"}}),
        "answer.php": "<?php return 41;",
        "check.php": "<?php exit((require 'answer.php') === 42 ? 0 : 1);",
    },
    "dotnet": {
        "it.csproj": '<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><OutputType>Exe</OutputType>'
        "<TargetFramework>net9.0</TargetFramework><UseAppHost>false</UseAppHost></PropertyGroup></Project>",
        "nuget.config": "<configuration><packageSources><clear/></packageSources></configuration>",
        ".gitignore": "bin\nobj",
        "answer.cs": "var answer = 41; return answer == 6 * 7 ? 0 : 1;",
    }
    | workflow({"name": "Test", "run": "dotnet run"}),
    "c++": {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(it)\nenable_testing()\n"
        "add_executable(it test.cpp answer.c)\nadd_test(NAME it COMMAND it)",
        "answer.c": "int answer(void) { return 41; }",
        "test.cpp": '#include <string>\nextern "C" int answer();'
        'int main() { return std::to_string(answer()) != "42"; }',
    },
}


@anywhere
@pytest.mark.parametrize("language", PROJECTS)
async def test_its_tests_run_and_notice_a_change(start, language, sandbox):
    files = PROJECTS[language]
    passing = {name: text.replace("41", "42") if name.startswith("answer.") else text for name, text in files.items()}
    test = bash(recipe(files).suites[0].command)
    async with open_index() as index:
        world = await start(files=passing, sandbox=sandbox, tool_cache=TOOLS, **index.options)
        steps = test, commit("sed -i s/42/41/ answer.*"), test, bash("git show --stat --format=")
        (before, _, after, committed), started = await work(world, *steps)

    assert (started.untested, started.setup_failed) == (None, False), before
    assert "[exit code" not in before and "[exit code" in after and "1 file changed" in committed


@anywhere
@pytest.mark.parametrize(
    "files",
    [
        query(
            {"image": "postgres:17", "env": {"POSTGRES_USER": "shop", "POSTGRES_PASSWORD": "pw", "POSTGRES_DB": "it"}},
            "psql postgres://shop:pw@localhost/it -c 'create table a ()' -c 'select version()' | grep 'SQL 17'",
        ),
        query(
            {"image": "mysql:9", "env": {"MYSQL_ROOT_PASSWORD": "pw", "MYSQL_DATABASE": "it"}},
            "mysql -h 127.0.0.1 -uroot -ppw it -e 'create table a (b int)'",
        ),
    ],
    ids=["postgres", "mysql"],
)
async def test_a_database_starts_empty_in_each_sandbox(start, files, sandbox):
    async with open_index() as index:
        world = await start(files=files, sandbox=sandbox, tool_cache=TOOLS, **index.options)
        for _ in range(2):
            (result,), started = await work(world, bash(UNITTEST))
            assert "\nOK\n" in result and started.untested is None


@anywhere
async def test_a_library_that_ci_installs_can_be_compiled_against(start, sandbox):
    files = {
        "test.c": "#include <ldap.h>\nint main(void) { return !ldap_err2string(0); }",
        "Makefile": "test:\n\t$(CC) test.c -o /tmp/it -lldap && /tmp/it",
    }
    async with open_index() as index:
        ci = workflow("sudo apt-get install libldap2-dev", "make test")
        world = await start(files=files | ci, sandbox=sandbox, tool_cache=TOOLS, **index.options)
        (result,), started = await work(world, bash("make test"))

    assert "exit code" not in result and started.untested is None


FETCH = """class Fetch { public static void main(String[] url) throws Exception {
    new java.net.URL(url[0]).openStream().transferTo(System.out); } }"""


def pom(name, inside=""):
    about = f"<groupId>a</groupId><artifactId>{name}</artifactId><version>1</version><packaging>pom</packaging>"
    return f"<project><modelVersion>4.0.0</modelVersion>{about}{inside}</project>"


@anywhere
async def test_the_jvm_downloads_during_setup_and_maven_does_for_the_agent(start, sandbox, tmp_path):
    async def answer(request):
        return (
            web.Response(text=pom(request.path.split("/")[2]))
            if request.path.endswith(".pom")
            else web.Response(status=404)
        )

    async with open_index() as index, serve_securely(answer, tmp_path / "ca.pem") as address:
        url = f"https://{address}"
        parent = "<parent><groupId>a</groupId><artifactId>first</artifactId><version>1</version></parent>"
        repositories = f"<repositories><repository><id>central</id><url>{url}</url></repository></repositories>"
        config = f"tools: [openjdk 21, maven 3.9]\nsetup: [java Fetch.java {url}/a/b/1/b.pom, mvn -B validate]"
        files = {"pom.xml": pom("it", parent + repositories), "Fetch.java": FETCH, ".github/cowhand.yml": config}
        options = index.options | {"ca_file": tmp_path / "ca.pem", "tool_cache": TOOLS}
        world = await start(files=files, sandbox=sandbox, **options)
        (result,), started = await work(world, bash("sed -i s/first/second/ pom.xml && mvn -B validate"))

    assert not started.setup_failed and f"Downloaded from central: {url}/a/second/1/second-1.pom" in result
