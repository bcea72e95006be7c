"""Which guides there are, what they import, and which calls bring them up."""

import pytest

from bot.gateway.guides import as_rule, is_nested_guide
from bot.reading import guides
from bot.text.front_matter import as_globs, as_sentence, split_front_matter
from cowhand import events as e
from worker.hands.guides import covers, paths_in


class Files:
    """A repository's default branch."""

    def __init__(self, files):
        self.files = {path: text if isinstance(text, bytes) else text.encode() for path, text in files.items()}
        self.asked = []
        paths = [path.split("/") for path in files]
        self.entries = {"/".join(parts[: depth + 1]): None for parts in paths for depth in range(len(parts))}
        self.listing = {path.lower(): path for path in self.entries}

    async def read_file(self, path):
        self.asked.append(path)
        return self.files.get(path)

    async def list_files(self, directory):
        return [path for path in self.entries if path.rpartition("/")[0] == directory]

    async def instructions(self):
        return await guides.read_instructions(self, self.listing)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"AGENTS.md": "One.", "CLAUDE.md": "@AGENTS.md"}, "One."),
        ({"AGENTS.md": "One.", "CLAUDE.md": "One."}, "One."),
        ({"Claude.md": b"\xef\xbb\xbf@docs/a.md\r\n", "docs/a.md": "One.\r\nTwo."}, "## docs/a.md\nOne.\nTwo."),
        ({"CLAUDE.md": "docs/a.md", "docs/a.md": "Linked."}, "## docs/a.md\nLinked."),
        ({".github/copilot-instructions.md": "One."}, "## .github/copilot-instructions.md\nOne."),
        ({".claude/CLAUDE.md": "@../a.md", "a.md": "One."}, "## a.md\nOne."),
        ({"CLAUDE.md": "See @README.", "README": "One."}, "See @README.\n\n## README\nOne."),
        (
            {"CLAUDE.md": "@d/a.md", "d/a.md": "@./b.md", "d/b.md": "B @a.md @../CLAUDE.md"},
            "## d/b.md\nB @a.md @../CLAUDE.md",
        ),
        ({"CLAUDE.md": "@logo.png\n@gone.md", "logo.png": b"\x89PNG\0"}, ""),
    ],
)
async def test_the_standing_guides_come_with_their_imports_and_nothing_comes_twice(files, expected):
    assert await Files(files).instructions() == expected


async def test_nothing_is_imported_from_code_or_from_outside_the_repository():
    text = "Mail a@b.md, not `@b.md`\n\n```\n@b.md\n```\n<!-- @b.md -->\n\n@../b.md @/b.md @~/b.md @a/../../b.md"
    files = Files({"CLAUDE.md": text, "b.md": "No."})
    assert await files.instructions() == text and files.asked == ["CLAUDE.md"]


async def test_imports_and_length_are_bounded_and_the_model_is_told_what_is_missing():
    chain = Files({"CLAUDE.md": "@0.md"} | {f"{depth}.md": f"Go to @{depth + 1}.md" for depth in range(20)})
    assert (await chain.instructions()).count("Go to") == guides.DEEPEST_IMPORT

    many = Files({"CLAUDE.md": " ".join(f"@person{number}" for number in range(100)) + " @a.md", "a.md": "Found."})
    assert "Found." in await many.instructions() and len(many.asked) == 1 + guides.MOST_IMPORTS

    full = {name: name[0] * guides.LONGEST_GUIDE for name in ("a.md", "b.md", "c.md")}
    assert await Files({"AGENTS.md": full["a.md"]}).instructions() == full["a.md"]
    assert (await Files({"AGENTS.md": full["a.md"] + "b"}).instructions()).startswith(f"{full['a.md']}\n[Cut here.")
    text = await Files(full | {"AGENTS.md": "@a.md @b.md @c.md"}).instructions()
    assert len(text) < guides.LONGEST_TOGETHER and "## c.md\n[Left out for length" in text


async def test_skills_are_listed_by_description_each_once():
    files = Files(
        {
            ".claude/skills/release/SKILL.md": "---\r\nname: release\r\ndescription: Use if: a tag is due\r\n---\r\nA",
            ".claude/skills/by-hand/SKILL.md": "---\ndescription: Deploy\ndisable-model-invocation: true\n---\nB",
            ".claude/skills/README.md": "No skill.",
            ".agents/skills": "../tools/skills",
            "tools/skills/release/SKILL.md": "A copy.",
            "tools/skills/bare/skill.md": "# Bare\nC",
            ".github/skills/perf/SKILL.md": "---\ndescription: >-\n  Measure\n  first.\nlicense: MIT\n---\nD",
        }
    )
    assert await guides.read_skills(files, files.listing) == {
        ".claude/skills/release/SKILL.md": "Use if: a tag is due",
        "tools/skills/bare/skill.md": "# Bare",
        ".github/skills/perf/SKILL.md": "Measure first.",
    }


@pytest.mark.parametrize(
    "written",
    [
        ' "**/*.ts,**/*.tsx"',
        " **/*.ts, **/*.tsx",
        " '**/*.{ts,tsx}'",
        ' ["**/*.ts", "**/*.tsx"]',
        '\n  - "**/*.ts"\n\n  - ./**/*.tsx',
        "\n- '**/*.{ts, tsx}'",
    ],
)
def test_globs_are_read_however_people_write_them(written):
    fields, body = split_front_matter(f"---\napplyTo:{written}\ndescription: 'Types'\n---\nBody\n---\nMore")
    assert as_globs(fields["applyto"]) == ["**/*.ts", "**/*.tsx"]
    assert (as_sentence(fields["description"]), body) == ("Types", "Body\n---\nMore")


def test_a_rule_may_be_for_one_kind_of_session_and_a_dependencys_guide_is_none():
    path, text = ".github/instructions/a.instructions.md", "---\napplyTo: '**'\nexcludeAgent: code-review\n---\nA"
    assert as_rule(path, "", text, is_review=False).globs == ["**"] and not as_rule(path, "", text, is_review=True)
    assert as_rule(path, "", "No fields.", is_review=False).globs == []
    assert as_rule(".claude/rules/a.md", "", "No fields.", is_review=False).globs == ["**"]
    names = ["web/AGENTS.md", "a/b/claude.md", "AGENTS.md", ".claude/CLAUDE.md", "web/node_modules/x/AGENTS.md"]
    assert list(filter(is_nested_guide, names)) == names[:2]


@pytest.mark.parametrize(
    ("command", "output", "expected"),
    [
        ("cat web/src/a.ts", "", "web src ts"),
        ("ls /work/r/web/", "", "web"),
        ("cd ./web && sed -i s/a/b/ src/a.css", "", "web src"),
        ("git diff", "--- a/lib/a.ts\n+++ b/lib/a.ts\n", "ts"),
        ("cat webpack.js ../web/a /web/a; ls", "web/a.ts", ""),
    ],
)
def test_a_call_brings_up_the_guides_of_the_files_that_it_names(command, output, expected):
    known = [
        e.Guide(path="web", version="", directory="web"),
        e.Guide(path="src", version="", directory="web/src"),
        e.Guide(path="ts", version="", globs=["**/*.ts"]),
        e.Guide(path="mistyped", version="", globs=["!", "[z-a]"]),
    ]
    paths = paths_in(e.ToolUse(id="", name="bash", input={"command": command}), output, "/work/r")
    assert [guide.path for guide in known if covers(guide, paths)] == expected.split()
