// What every part of the page's script uses: finding elements, the toast, and what the browser keeps.

export const all = (selector, within = document) => [...within.querySelectorAll(selector)];
export const parsed = (text) => new DOMParser().parseFromString(text, "text/html");
export const made = (tag, properties) => Object.assign(document.createElement(tag), properties);
export const counted = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

// Dropline's sentences put commands between backticks.
export const withCode = (sentence) => sentence.split("`").map((text, at) => (at % 2 ? made("code", { textContent: text }) : text));

// "shown" is told for a whole page, and "updated" after a live update of it.
export const tell = (name) => document.dispatchEvent(new Event(name));

let toastTimer;
export function toast(text, isGood) {
  const box = Object.assign(document.getElementById("toast"), { className: isGood ? "good" : "bad" });
  box.replaceChildren(...withCode(text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.replaceChildren(), isGood ? 5000 : 15000);
}

const PREFIX = "kept ";
const KEPT_MILLISECONDS = 30 * 86400 * 1000;

export function kept(key) {
  try {
    return JSON.parse(localStorage.getItem(PREFIX + key))?.value;
  } catch {
    return undefined;
  }
}

// Without a value, it is forgotten.
export function keep(key, value) {
  try {
    if (value === undefined) localStorage.removeItem(PREFIX + key);
    else localStorage.setItem(PREFIX + key, JSON.stringify({ at: Date.now(), value }));
  } catch {
    toast("The browser has no room to keep this, so a reload would lose it.", false);
  }
}

for (const [key, text] of Object.entries(localStorage)) {
  const at = key.startsWith(PREFIX) && /^\{"at":(\d+)/.exec(text)?.[1];
  if (at && Date.now() - at > KEPT_MILLISECONDS) localStorage.removeItem(key);
}
