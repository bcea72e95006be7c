// Keeps a session's page up to date. The server renders and escapes every fragment; the page works without this.
"use strict";

const byId = (id) => document.getElementById(id);
const timeline = byId("timeline");
let source;

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template;
}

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
  const fresh = parse(html);
  if (fresh.innerHTML.trim() !== byId(id).innerHTML.trim()) byId(id).replaceChildren(fresh.content);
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

async function submit(event) {
  const form = event.target;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  let problem = "";
  try {
    const body = new URLSearchParams(new FormData(form));
    const answer = await fetch(form.action, { method: "POST", body, headers: { Accept: "text/plain" } });
    if (answer.ok) form.reset();
    else problem = answer.status === 401 ? "You are signed out. Sign in from another tab." : await answer.text();
  } catch {
    problem = "Cowhand did not answer. Try again.";
  }
  form.ariaBusy = null;
  Object.assign(byId("problem"), { textContent: problem, hidden: !problem });
}

if (timeline.dataset.stream) {
  connect();
  document.addEventListener("visibilitychange", connect);
  byId("main").addEventListener("submit", submit);
  byId("send").addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("send").requestSubmit();
  });
}
