// Live updates, and going from page to page without a reload, so that no key is lost and a list keeps its place.

import { blockOf, commands, holdingKeys } from "./keys.js";
import { morph, scrollToEnds } from "./morph.js";
import { all, parsed, tell } from "./page.js";

const PAUSE = 150; // milliseconds between looks, most of which cost the panel a few `stat` calls
const HIDDEN_PAUSE = 5000;
const LONGEST_WAIT = 20000;
const PAGES_KEPT = 12;
export const NEW_TOKEN = "The panel has a new token. Open the address that it printed. What you typed is kept.";

const address = () => location.pathname + location.search;
const left = new Map(); // the pages to go back to, by their entry in the history
let here = { entry: history.state?.entry ?? Math.random(), address: address() };
let tag = "";
let shown = "";
let wake = () => {};

async function look() {
  const asked = here;
  const response = await fetch(document.body.dataset.poll || address(), { headers: tag ? { "If-None-Match": tag } : {} });
  const text = await response.text();
  if (response.status === 304 || asked !== here) return "";
  tag = response.ok ? (response.headers.get("ETag") ?? "") : "";
  if (response.status === 401) return NEW_TOKEN;
  if (!response.ok) return parsed(text).querySelector("#problem p")?.textContent ?? `The panel answered ${response.status}.`;
  if (response.redirected) {
    history.replaceState(history.state, "", response.url); // a new file has been given its id
    here.address = address();
  }
  if (text !== shown) update(parsed((shown = text)));
  return "";
}

function update(page) {
  const rows = all("[data-row]");
  const focused = rows.findIndex((row) => blockOf(row).contains(document.activeElement));
  for (const part of all("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) morph(part, fresh);
  }
  if (focused >= 0 && !rows[focused].isConnected) {
    const nearest = [...rows.slice(focused), ...rows.slice(0, focused).reverse()];
    nearest.find((row) => row.isConnected)?.focus({ preventScroll: true });
  }
  const count = /^(\(\d+\) )?/;
  document.title = document.title.replace(count, page.title.match(count)[0]);
  tell("updated");
}

export async function keepLooking() {
  for (let taken = 0; ; ) {
    // However large the home is, one page keeps the panel busy for half of the time at most.
    await new Promise((resolve) => setTimeout((wake = resolve), document.hidden ? HIDDEN_PAUSE : Math.max(PAUSE, taken)));
    const began = performance.now();
    const trouble = await look().catch(() => "The panel does not answer, so this page may be out of date.");
    const banner = document.getElementById("offline");
    if (banner.textContent !== trouble) Object.assign(banner, { textContent: trouble, hidden: !trouble });
    taken = performance.now() - began;
  }
}

export function lookNow() {
  tag = shown = "";
  wake();
}

const partsOf = (page) => ({
  main: page.getElementById("main"),
  header: page.querySelector("header.top"),
  title: page.title,
  poll: page.body.dataset.poll,
});

function setAside() {
  left.delete(here.entry);
  left.set(here.entry, { ...partsOf(document), scroll: scrollY, focus: document.activeElement });
  if (left.size > PAGES_KEPT) left.delete(left.keys().next().value);
}

function show({ main, header, title, poll, scroll, focus }) {
  here = { entry: history.state?.entry ?? Math.random(), address: address() };
  document.getElementById("main").replaceWith(main);
  document.querySelector("header.top").replaceWith(header);
  document.title = title;
  document.body.dataset.poll = poll;
  (focus?.isConnected ? focus : (main.querySelector("[autofocus]:not([popover] *)") ?? main)).focus({ preventScroll: true });
  scrollTo(0, scroll ?? 0);
  scrollToEnds(main);
  tell("shown");
}

// `focus` is a selector. With `replaces`, going back skips the page that is left.
export function visit(url, { replaces = false, focus = "" } = {}) {
  const go = async () => {
    const asked = (visit.latest = {});
    const response = await fetch(url, { signal: AbortSignal.timeout(LONGEST_WAIT) }).catch(() => null);
    const text = (await response?.text()) ?? "";
    const page = parsed(text);
    if (asked !== visit.latest) return;
    if (!page.querySelector("header.top")) return location.assign(url); // the browser shows what is wrong
    history.replaceState({ entry: here.entry }, "");
    setAside();
    history[replaces ? "replaceState" : "pushState"]({ entry: Math.random() }, "", response.url);
    [tag, shown] = [response.ok ? (response.headers.get("ETag") ?? "") : "", text];
    show({ ...partsOf(page), focus: focus && page.querySelector(focus) });
  };
  return holdingKeys(go, { leavesPage: true });
}

addEventListener("popstate", () => {
  if (address() === here.address) return;
  const page = left.get(history.state?.entry);
  if (!page) return location.reload();
  visit.latest = null;
  setAside();
  show(page);
  lookNow();
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (event.target.matches("[data-unpins]")) {
    const item = event.target.closest(".item");
    for (const part of all("[data-pin]", item ?? document).concat(item ?? [])) part.dataset.pin = "";
    lookNow();
  }
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  if (link.origin !== location.origin || link.hash || link.matches("[data-more], [target], [href*='part=']")) return;
  event.preventDefault();
  // A row that is clicked is the place to come back to, in a browser that gives a link no focus too.
  link.closest(".item")?.querySelector("[data-row]").focus({ preventScroll: true });
  visit(link.href);
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[data-filters]")) return;
  event.preventDefault();
  const chosen = document.activeElement.matches("select") ? `[data-filters] [name=${document.activeElement.name}]` : "";
  visit(`${location.pathname}?${new URLSearchParams(new FormData(form))}`, { focus: chosen });
});

document.addEventListener("change", (event) => event.target.matches("[data-filters] select") && event.target.form.requestSubmit());
document.addEventListener("toggle", (event) => event.newState === "open" && scrollToEnds(event.target), true);
document.addEventListener("visibilitychange", () => wake());
commands["/"] = () => visit("/board", { focus: "[type=search]" });
