// Moves set-up on when something happens elsewhere: a check ends, an owner approves, or Cowhand starts.
"use strict";

async function look() {
  try {
    const fresh = parse(await (await fetch("/")).text()).content;
    if (fresh.getElementById("setup")?.dataset.step !== byId("setup").dataset.step) return location.replace("/");
    const news = fresh.getElementById("news");
    if (news.innerHTML !== byId("news").innerHTML) byId("news").replaceChildren(...news.childNodes);
  } catch {
    // Cowhand is restarting.
  }
  setTimeout(look, 1000);
}

setTimeout(look, 1000);
