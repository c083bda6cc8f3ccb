// The keyboard. While a page or a reply is on its way, keys are held, and then played in order.

import { all, toast } from "./page.js";

const FIELD = "input:not([type=checkbox]), textarea, select";
const held = [];
let waits = 0;
let isPageUnseen = false; // the held keys were typed before this page was there

export async function holdingKeys(work, { leavesPage = false } = {}) {
  waits += 1;
  try {
    return await work();
  } finally {
    waits -= 1;
    isPageUnseen ||= leavesPage;
    while (held.length && !waits) play(held.shift());
    if (!held.length) isPageUnseen = false;
  }
}

export const blockOf = (element) => element.closest(".item, .file") ?? element;
const rowOf = (element) => element.closest(".item, .file")?.querySelector("[data-row]") ?? element;

// Where a row comes to rest when it is scrolled to.
export const readingLine = () => parseFloat(getComputedStyle(document.documentElement).scrollPaddingTop) + 2;

// The row with the focus, if it is in view.
function focusedAmong(rows) {
  const row = rowOf(document.activeElement);
  const { top, bottom } = blockOf(row).getBoundingClientRect();
  return bottom > readingLine() && top < innerHeight ? rows.indexOf(row) : -1;
}

// The last that starts above the reading line.
function passedAmong(rows) {
  const line = readingLine();
  const below = rows.findIndex((row) => blockOf(row).getBoundingClientRect().top > line);
  return (below < 0 ? rows.length : below) - 1;
}

export function rowInView() {
  const rows = all("[data-row]");
  const focused = focusedAmong(rows);
  return rows[focused < 0 ? Math.max(passedAmong(rows), 0) : focused];
}

export function goTo(row) {
  row.focus({ preventScroll: true });
  blockOf(row).scrollIntoView({ block: row.matches("summary") ? "start" : "nearest" });
}

export function step(by) {
  const rows = all("[data-row]");
  const focused = focusedAmong(rows);
  const wanted = focused < 0 ? passedAmong(rows) + Math.max(by, 0) : focused + by;
  if (rows.length) goTo(rows[Math.max(0, Math.min(wanted, rows.length - 1))]);
}

function leave(field) {
  const row = rowOf(field);
  field.blur();
  if (row !== field) row.focus({ preventScroll: true });
}

export const commands = { j: () => step(1), k: () => step(-1) };

// No key changes a task by itself: it opens a box, or puts the focus on a button or in a field.
function press(key) {
  const fitting = all("[data-key]").filter((control) => control.dataset.key === key);
  const item = document.activeElement.closest(".item");
  const control = fitting.find((each) => [item, null].includes(each.closest(".item")));
  if (control?.matches("a, [popovertarget]")) control.click();
  else if (control) control.focus();
  else return commands[key] && (commands[key](), true);
  return true;
}

// Whether the key has been dealt with. If not, it is the browser's.
function take(event) {
  const field = document.activeElement.closest(FIELD);
  const isChord = event.ctrlKey || event.metaKey;
  const box = document.querySelector(":popover-open");
  if (event.key === "Enter" && field) {
    if (isChord && field.form) field.form.requestSubmit();
    else if (isChord) leave(field);
    return isChord || field.matches("#task :is(input, select)");
  }
  if (event.key === "Enter") return event.repeat || document.activeElement.matches("#task input"); // nor may a held key confirm
  if (event.key === "Escape" && field && !box) return (leave(field), true);
  return !(field || isChord || event.altKey || box) && Boolean(press(event.key));
}

// What the browser would have done with a key that was held.
function play(event) {
  if (take(event)) return;
  const target = document.activeElement;
  const isTyping = target.matches(FIELD);
  if (event.key === "Escape") document.querySelector(":popover-open")?.hidePopover();
  else if (event.key === "Backspace") isTyping && document.execCommand("delete");
  else if (event.key !== "Enter") isTyping && document.execCommand("insertText", false, event.key);
  else if (target.matches("textarea")) document.execCommand("insertLineBreak");
  else if (isTyping) target.form?.requestSubmit();
  else if (isPageUnseen && target.matches("[data-approves]")) toast("That key came before this review was shown. Press Enter again to approve it.", false);
  else target.click();
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  const isPlain = !event.ctrlKey && !event.metaKey && !event.altKey;
  const canBeHeld = event.key === "Enter" || (isPlain && (event.key.length === 1 || ["Escape", "Backspace"].includes(event.key)));
  if (waits && canBeHeld) held.push(event);
  if ((waits && canBeHeld) || take(event)) event.preventDefault();
});
