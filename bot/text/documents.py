"""Downloaded bytes as text."""

from bs4 import BeautifulSoup, UnicodeDammit
from markdownify import MarkdownConverter

from bot.text.ci_logs import without_colours
from bot.text.invisible import without_invisible

NOT_CONTENT = ("script", "style", "noscript", "template", "svg", "nav", "img")


def text_of(data: bytes, charset: str | None = None) -> str | None:
    """None if it is not text."""
    text = UnicodeDammit(data, user_encodings=[charset or "utf-8"]).unicode_markup
    if text is None or "\0" in text or data.startswith(b"%PDF-"):
        return None
    return without_colours(text)


def markdown_of(html: bytes, charset: str | None) -> str:
    page = BeautifulSoup(html, "html.parser", from_encoding=charset)
    for element in page(NOT_CONTENT):
        element.decompose()
    converter = MarkdownConverter(heading_style="atx", escape_asterisks=False, escape_underscores=False)
    try:
        text = converter.convert_soup(page)
    except RecursionError:  # elements that are never closed nest without end
        text = page.get_text("\n")
    return without_invisible(text).strip()
