// Where the page's script starts: the token, and the search of the archive that goes on by itself.

import "./forms.js";
import { keepLooking } from "./live.js";
import { scrollToEnds } from "./morph.js";
import { all, parsed, tell } from "./page.js";

const PAGE = 40; // results, before a search waits to be asked for more

// The cookie only reads. A change needs the token, which is kept where no server on another port can see it.
function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  localStorage.token = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.href.split("#")[0]);
}

// Once the worker's token reaches the panel, that takes the cookie back. A browser with no workers keeps it.
async function startWorker() {
  if (!localStorage.token || !navigator.serviceWorker) return;
  await (await caches.open("panel")).put("/token", new Response(localStorage.token));
  await navigator.serviceWorker.register("/static/worker.js", { scope: "/" });
}

// The panel searches for a moment at a time, and says where it stopped.
async function searchOn(link) {
  const list = link.parentElement;
  const wanted = all(".item", list).length + PAGE;
  if (link.ariaBusy) return;
  while (link) {
    link.ariaBusy = "true";
    const page = parsed(await fetch(link.href).then((response) => response.text(), () => ""));
    const found = page.getElementById("found");
    if (!found) return (link.ariaBusy = null);
    link.replaceWith(...found.childNodes);
    tell("updated");
    link = list.isConnected && all(".item", list).length < wanted && list.querySelector("[data-goes-on]");
  }
  const end = list.querySelector("[data-end]");
  if (end && !list.querySelector(".item")) end.textContent = "Nothing in the archive fits.";
}

document.addEventListener("click", (event) => {
  const more = event.target.closest("[data-more]");
  if (!more) return;
  event.preventDefault();
  searchOn(more);
});
document.addEventListener("shown", () => all("[data-goes-on]").forEach(searchOn));

takeToken();
startWorker().catch(() => {});
scrollToEnds(document);
tell("shown");
keepLooking();
