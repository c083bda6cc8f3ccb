// Live updates, forms that keep their text when they are refused, the search that goes on by itself, and keys.

import { hasTyping, morph, scrollToEnds } from "./morph.js";

const PAUSE = 150; // milliseconds between looks, most of which cost the panel a few `stat` calls
const HIDDEN_PAUSE = 5000;
const PAGE = 40; // results, before a search waits to be asked for more
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const parsed = (text) => new DOMParser().parseFromString(text, "text/html");

// The cookie only reads. A change needs the token, which is kept where no server on another port can see it.
if (location.hash.startsWith("#token=")) {
  localStorage.token = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.href.split("#")[0]);
}
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.getAttribute("method") === "post") formData.set("token", localStorage.token ?? "");
});

let tag = "";
let shown = "";
let wake = () => {};

async function look() {
  const asked = document.body.dataset.poll || location.href;
  const response = await fetch(asked, { headers: tag ? { "If-None-Match": tag } : {} });
  if (response.status === 304) return "";
  tag = response.headers.get("ETag") ?? "";
  const text = await response.text();
  if (response.status === 401) return "The panel has a new token. Open the address that it printed.";
  if (!response.ok) return parsed(text).querySelector("#problem p")?.textContent ?? `The panel answered ${response.status}.`;
  if (response.redirected) history.replaceState(null, "", response.url); // a new file has been given its id
  if (text === shown) return "";
  shown = text;
  const page = parsed(text);
  for (const part of all("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) morph(part, fresh);
  }
  const count = /^(\(\d+\) )?/;
  document.title = document.title.replace(count, page.title.match(count)[0]);
  return "";
}

async function keepLooking() {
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

function lookNow() {
  tag = shown = "";
  wake();
}

let toastTimer;
function toast(text, isGood) {
  const box = Object.assign(document.getElementById("toast"), { textContent: text, className: isGood ? "good" : "bad" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.textContent = ""), isGood ? 5000 : 15000);
}

const sending = new WeakSet();
async function send(form) {
  if (sending.has(form)) return;
  sending.add(form);
  const request = { method: "POST", headers: { Accept: "application/json" }, body: new URLSearchParams(new FormData(form)) };
  const item = form.closest(".item");
  const rows = all("[data-row]");
  const following = item && rows[rows.indexOf(item.querySelector("[data-row]")) + 1];
  let isDone = false;
  let said = "The panel did not confirm that. See whether it is still running.";
  try {
    const response = await fetch(form.getAttribute("action"), request); // `form.action` is the field of that name
    said = (await response.json()).said;
    isDone = response.ok;
  } catch {}
  sending.delete(form);
  const refusal = form.querySelector(".refusal");
  if (refusal) refusal.textContent = isDone ? "" : said;
  toast(said, isDone);
  if (isDone) {
    form.reset();
    if (form.matches(":popover-open")) form.hidePopover();
    if (item?.matches("[data-leaves]")) item.remove();
    following?.focus({ preventScroll: true });
  }
  lookNow();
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
    link = all(".item", list).length < wanted && list.querySelector("[data-goes-on]");
  }
  const end = list.querySelector("[data-end]");
  if (end && !list.querySelector(".item")) end.textContent = "Nothing in the archive fits.";
}

function step(by) {
  const rows = all("[data-row]");
  const here = document.activeElement.closest(".item")?.querySelector("[data-row]") ?? document.activeElement;
  const row = rows[Math.max(0, Math.min(rows.indexOf(here) + by, rows.length - 1))];
  row?.focus({ preventScroll: true });
  (row?.closest(".item") ?? row)?.scrollIntoView({ block: row.matches("summary") ? "start" : "nearest" });
}

function leave(field) {
  field.blur();
  field.closest(".item")?.querySelector("[data-row]").focus();
}

// No key changes anything by itself: it opens a box, or puts the focus on a button or in a field.
function press(key) {
  const fitting = all("[data-key]").filter((control) => control.dataset.key === key);
  const item = document.activeElement.closest(".item");
  const control = fitting.find((each) => [item, null].includes(each.closest(".item")));
  if (control?.matches("a, [popovertarget]")) control.click();
  else if (control) control.focus();
  else if (key === "/") location.assign("/board#search");
  return control;
}

document.addEventListener("keydown", (event) => {
  const field = event.target.closest("input, textarea, select");
  const isChord = event.ctrlKey || event.metaKey;
  if (event.key === "Enter" && event.repeat && !field) event.preventDefault(); // a held key must not confirm
  else if (field && event.key === "Enter" && isChord) field.form?.requestSubmit();
  else if (field && event.key === "Escape") leave(field);
  else if (field || isChord || event.altKey || document.querySelector(":popover-open")) return;
  else if (event.key === "j" || event.key === "k") step(event.key === "j" ? 1 : -1);
  else if (press(event.key)) event.preventDefault();
});

document.addEventListener("submit", (event) => {
  if (event.target.matches("[data-sends]")) {
    event.preventDefault();
    send(event.target);
  }
});

document.addEventListener("click", (event) => {
  const more = event.target.closest("[data-more]");
  if (more) {
    event.preventDefault();
    searchOn(more);
  } else if (event.target.matches("[data-unpins]")) {
    const item = event.target.closest(".item");
    for (const part of item ? [item] : all(".stale")) part.dataset.pin = "";
    lookNow();
  }
});

document.addEventListener("change", (event) => event.target.matches("[data-filters] select") && event.target.form.requestSubmit());
document.addEventListener("input", (event) => event.target.closest(".gone") && !hasTyping(event.target) && lookNow());
document.addEventListener("toggle", (event) => event.newState === "open" && scrollToEnds(event.target), true);
document.addEventListener("visibilitychange", () => wake());

if (location.hash === "#search") press("/");
scrollToEnds(document);
all("[data-goes-on]").forEach(searchOn);
keepLooking();
