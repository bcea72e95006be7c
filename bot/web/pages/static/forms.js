// Sends forms without leaving the page, so that nothing typed is lost. Every form also works without this.
"use strict";

const byId = (id) => document.getElementById(id);

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template;
}

function setBusy(form, isBusy) {
  form.ariaBusy = isBusy ? "true" : null;
  for (const field of form.elements) {
    if (field.matches("button")) field.ariaDisabled = isBusy ? "true" : null;
  }
}

// Below the buttons, so that nothing moves under the pointer.
function report(form, text, isProblem) {
  const place = (form.isConnected && form.closest(".card")) || byId("steering"); // the stream may have replaced it
  place.querySelector(":scope > .outcome")?.remove();
  if (!text) return;
  const outcome = document.createElement("p");
  outcome.className = `outcome notice ${isProblem ? "bad" : "good"}`;
  outcome.setAttribute("role", isProblem ? "alert" : "status");
  outcome.textContent = text;
  place.append(outcome);
}

async function updateCounts() {
  const counts = parse(await (await fetch(location.href)).text()).content.getElementById("counts");
  if (counts) byId("counts").replaceWith(counts);
}

// What follows a success, by the form's `data-then`.
const then = {
  follow(form, answer) {
    location.assign(answer.headers.get("Location"));
  },
  clear(form, answer, sent) {
    const { text, key } = form.elements;
    if (text.value.startsWith(sent.get("text"))) text.value = text.value.slice(sent.get("text").length);
    key.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
    setBusy(form, false);
  },
  rest(form) {
    form.ariaBusy = null;
    const card = form.closest(".card");
    for (const button of (card ?? form).querySelectorAll("button")) button.ariaDisabled = "true";
    for (const each of card?.querySelectorAll("form") ?? [form]) each.dataset.done = "yes";
    if (card?.isConnected) report(form, "Done.", false);
    if (byId("counts")) updateCounts().catch(() => {});
  },
};

async function send(form) {
  const sent = new URLSearchParams(new FormData(form));
  setBusy(form, true);
  report(form, "");
  let problem;
  try {
    const answer = await fetch(form.action, { method: "POST", body: sent, headers: { Accept: "text/plain" } });
    if (answer.ok) return then[form.dataset.then](form, answer, sent);
    problem = answer.status === 401 ? "You are signed out. Sign in from another tab." : await answer.text();
  } catch {
    problem = "Cowhand did not answer. Try again: it will not be done twice.";
  }
  setBusy(form, false);
  report(form, problem, true);
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.ariaBusy || form.dataset.done) return event.preventDefault();
  if (!form.dataset.then) return setBusy(form, true);
  event.preventDefault();
  send(form);
});

// By the second click of a double click, another button may have moved under the pointer.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
});

// Back can bring a page as it was left: busy, or with a choice that it does not show.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  for (const form of document.querySelectorAll("form[aria-busy]")) setBusy(form, false);
  document.querySelector("form[data-at-once]")?.reset();
});

document.addEventListener("change", (event) => {
  if (event.target.form?.hasAttribute("data-at-once")) event.target.form.requestSubmit();
});
