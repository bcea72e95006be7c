"""The plain HTML forms that stand for GitHub's web pages."""

from html import escape

from aiohttp import web
from yarl import URL


def page(title: str, content: str, status: int = 200) -> web.Response:
    heading = f'<!doctype html><html lang="en"><title>{escape(title)}</title><h1>{escape(title)}</h1>'
    return web.Response(text=heading + content, content_type="text/html", status=status)


def form(title: str, action: str, controls: str) -> web.Response:
    return page(title, f'<form method="post" action="{escape(action)}">{controls}</form>')


def problem(title: str, explanation: str, status: int = 422) -> web.Response:
    return page(title, f'<p role="alert">{escape(explanation)}</p>', status)


def redirect(url: str, **query: str | int | None) -> web.Response:
    location = URL(url).update_query({name: value for name, value in query.items() if value is not None})
    return web.Response(status=302, headers={"Location": str(location)})


def is_loopback(url: str) -> bool:
    return URL(url).host in ("127.0.0.1", "::1", "localhost")
