"""The fields at the top of a guide. People often write them as YAML would refuse: `applyTo: **/*.ts`."""

import re

BLOCK = re.compile(r"\A---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
FIELD = re.compile(r"^([\w-]+):(.*(?:\n(?:[ \t-].*)?$)*)", re.MULTILINE)
LIST_ITEM = re.compile(r"(?:\{[^{}\n]*\}|[^,\n])+")
BRACES = re.compile(r"\{([^{}]*)\}")
MOST_GLOBS = 100


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """The fields as they are written, by their names in lower case, and the rest of the text."""
    if not (block := BLOCK.match(text)):
        return {}, text
    fields = {name.lower(): value.strip() for name, value in FIELD.findall(block[1])}
    return fields, text[block.end() :].strip()


def as_sentence(value: str) -> str:
    line = " ".join(re.sub(r"\A[>|][+-]?\s", "", value).split())
    is_quoted = line.startswith(("'", '"')) and line.endswith(line[0])
    return line[1:-1] if is_quoted else line


def as_globs(value: str) -> list[str]:
    """From a list, or from one string with commas. Braces are expanded."""
    if value.startswith("[") and value.endswith("]"):
        value = value[1:-1]
    items = [item.strip().removeprefix("- ").strip("\"' ").removeprefix("./") for item in LIST_ITEM.findall(value)]
    globs: list[str] = []
    while items and len(globs) < MOST_GLOBS:
        item = items.pop(0)
        if braces := BRACES.search(item):
            choices = [choice.strip() for choice in braces[1].split(",")]
            items[:0] = [item[: braces.start()] + choice + item[braces.end() :] for choice in choices]
        elif item:
            globs.append(item)
    return globs
