"""Prompts and posted text live in files of their own, beside the code that uses them."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def quoted(text: str) -> str:
    """Every line is marked, so nothing inside can pass for the text around it."""
    return "\n".join(f"> {line}" for line in text.splitlines() or [""])


class Templates:
    def __init__(self, package: str, directory: str, **filters: Any) -> None:
        self._environment = Environment(
            loader=PackageLoader(package, directory),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            auto_reload=False,
        )
        self._environment.filters.update(quoted=quoted, **filters)
        for name in self._environment.list_templates(["md"]):
            self._environment.get_template(name)

    def __call__(self, template: str, /, **values: Any) -> str:
        return self._environment.get_template(f"{template}.md").render(values).strip()
