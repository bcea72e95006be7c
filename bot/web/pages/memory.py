"""The notes that sessions leave for later ones."""

from urllib.parse import urlencode

from aiohttp import web

from bot.intake.steering import clean
from bot.web.pages.render import Problem, redirect
from bot.web.pages.visit import Routes, Visit
from cowhand.store.memory import Note, NoteConflict, delete_note, note_path, read_notes, write_note


async def _chosen(visit: Visit, key: str) -> dict[str, str]:
    repositories = await visit.repositories()
    if key and key not in repositories:
        raise Problem(404, "There is no such repository, or you do not have write access to it.")
    return repositories


async def list_notes(visit: Visit) -> web.Response:
    repositories = await _chosen(visit, key := visit.request.query.get("repository", ""))
    key = key or next(iter(repositories), "")
    stored = await visit.site.log.database.read(lambda c: read_notes(c, key))
    notes = [note for note in stored.values() if await visit.may_read(note.sources)]
    return visit.page("memory", repositories=repositories, key=key, notes=notes)


async def change_note(visit: Visit) -> web.Response:
    key, path = visit.form.get("repository") or "?", note_path(visit.form.get("path", "").replace("\0", ""))
    name = (await _chosen(visit, key))[key]
    await visit.require_instructor(key)  # later sessions read it as guidance
    database, version = visit.site.log.database, visit.form.get("version") or None
    old = (await database.read(lambda c: read_notes(c, key))).get(path)
    if old and not await visit.may_read(old.sources):
        raise Problem(409, "That name is taken by a note that draws on a repository which you may not read.")
    try:
        if "delete" in visit.form:
            await database.write(lambda c: delete_note(c, key, path, version))
        else:
            note = Note(path, clean(visit.form.get("text", "")))
            await database.write(lambda c: write_note(c, key, name, note, version))
    except NoteConflict as conflict:
        raise Problem(409, str(conflict)) from None
    return redirect(f"/memory?{urlencode({'repository': key})}")


ROUTES: Routes = [("GET", "/memory", list_notes), ("POST", "/memory", change_note)]
