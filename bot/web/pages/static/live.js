// Keeps a session's page up to date. The server renders and escapes every fragment; the page works without this.
"use strict";

const timeline = byId("timeline");
const clockOffset = timeline.dataset.now - Date.now() / 1000;
const shown = {}; // each part as the server last sent it
let source;

// Stays at the end only for a reader who was there.
function following(change) {
  const end = byId("end");
  const before = end.getBoundingClientRect().bottom;
  change();
  const after = end.getBoundingClientRect().bottom;
  if (before > 0 && before <= innerHeight + 40 && after > Math.max(before, innerHeight)) {
    scrollBy(0, after - Math.max(before, innerHeight - 24));
  }
}

function addRows(html) {
  for (const row of [...parse(html).content.children]) {
    const old = byId(row.id);
    if (!old) {
      timeline.append(row);
    } else if (old.textContent !== row.textContent) {
      const hadFocus = old.contains(document.activeElement);
      row.querySelector("details")?.toggleAttribute("open", old.querySelector("details").open);
      old.replaceWith(row);
      if (hadFocus) row.querySelector("summary")?.focus();
    }
  }
}

function setPart({ id, html }) {
  const part = byId(id);
  const fresh = parse(html);
  const isSame = (shown[id] ?? part.innerHTML).trim() === fresh.innerHTML.trim();
  shown[id] = fresh.innerHTML;
  if (isSame) return;
  for (const old of part.querySelectorAll("form[id] input:not([type=hidden])")) {
    const field = fresh.content.getElementById(old.form.id)?.elements[old.name];
    if (field) field.value = old.value;
  }
  part.replaceChildren(fresh.content);
  showElapsed();
}

function showElapsed() {
  for (const each of document.querySelectorAll("[data-since]")) {
    const seconds = Math.max(0, Math.floor(Date.now() / 1000 + clockOffset - each.dataset.since));
    each.textContent = seconds < 60 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  }
}

function connect() {
  source?.close();
  if (document.hidden) return; // a browser allows only six connections to a server
  const own = (source = new EventSource(`${timeline.dataset.stream}?from=${timeline.dataset.from}`));
  source.onopen = () => (byId("connection").textContent = "Live");
  source.onerror = () => {
    byId("connection").textContent = "Reconnecting…";
    if (own.readyState === EventSource.CLOSED) setTimeout(() => source === own && connect(), 5000);
  };
  source.addEventListener("rows", (event) => {
    timeline.dataset.from = event.lastEventId;
    following(() => addRows(JSON.parse(event.data)));
  });
  source.addEventListener("part", (event) => following(() => setPart(JSON.parse(event.data))));
  source.addEventListener("refused", () => location.reload());
}

if (timeline.dataset.stream) {
  connect();
  document.addEventListener("visibilitychange", connect);
  setInterval(showElapsed, 1000);
}
