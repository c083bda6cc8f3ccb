// Reading a change: lines that arrive as they are needed, files marked as read, and comments on lines.

import { commands, goTo, readingLine, rowInView, step } from "./keys.js";
import { all, counted, keep, kept, made, parsed } from "./page.js";

const LINE_REM = 1.232;
const MOST_IN_ADVANCE = 30000; // lines; beyond that, only those that are scrolled to
const AFTER_FIRST_SCREEN = 100; // milliseconds
const LONGEST_QUOTE = 300;
const MOST_NAMED = 3;

const taskHere = () => document.querySelector("[data-task]")?.dataset.task;

// Lines

const near = new IntersectionObserver(
  (entries) => entries.forEach(({ target, isIntersecting }) => isIntersecting && target.closest("details[open]") && load(target)),
  { rootMargin: "1000px" },
);

// It takes the room of its lines, so that the page does not jump when they come.
function watch(link) {
  link.style.minHeight = `${Math.min(link.dataset.lines, 1000) * LINE_REM}rem`;
  near.unobserve(link);
  near.observe(link);
}

const loading = new WeakMap();
function load(link) {
  if (!loading.has(link)) loading.set(link, fetchLines(link));
  return loading.get(link);
}

async function fetchLines(link) {
  const response = await fetch(link.href).catch(() => null);
  const page = parsed(response?.ok ? await response.text() : "");
  const [file, lines] = [link.closest(".file"), page.querySelector(".lines")];
  near.unobserve(link);
  if (!lines) {
    loading.delete(link);
    link.textContent = response?.status === 404 ? "These lines are not of the ticket's newest change." : "These lines did not arrive. Try again.";
    link.style.minHeight = "";
    link.classList.add("failed");
    return;
  }
  lines.style.containIntrinsicHeight = `auto ${lines.firstChild.rows.length * LINE_REM}rem`;
  lines.classList.add("late");
  link.replaceWith(...page.body.children);
  all("[data-lines]", file).forEach(watch);
  placeComments(file);
}

async function loadFiles(link) {
  if (link.ariaBusy || !link.isConnected) return;
  link.ariaBusy = "true";
  const response = await fetch(link.href).catch(() => null);
  const page = parsed(response?.ok ? await response.text() : "");
  link.ariaBusy = null;
  if (!page.querySelector("nav")) return;
  link.parentElement.querySelector("nav").append(...page.querySelector("nav").children);
  link.replaceWith(...all(".file", page));
  prepare();
}

// So that the browser's own search finds what is further down.
let isLoadingAhead = false;
async function loadAhead() {
  if (isLoadingAhead) return;
  isLoadingAhead = true;
  await new Promise((resolve) => setTimeout(resolve, 500));
  for (let link; (link = document.querySelector(".file[open] > [data-lines]:not(.failed)")); ) {
    if (document.getElementsByTagName("tr").length > MOST_IN_ADVANCE) break;
    await load(link);
  }
  isLoadingAhead = false;
}

// Files

const readFiles = () => new Set(kept(`read ${taskHere()}`) ?? []);

function showAsRead(file, isRead) {
  file.querySelector("[data-marks]").ariaPressed = isRead;
  file.open = !isRead;
  if (isRead) delete file.dataset.unopened;
  document.querySelector(`[href="#${file.id}"]`)?.classList.toggle("read", isRead);
}

function toggleRead(file) {
  const read = readFiles();
  const isRead = !read.delete(file.dataset.fingerprint);
  if (isRead) read.add(file.dataset.fingerprint);
  keep(`read ${taskHere()}`, [...read]);
  showAsRead(file, isRead);
  if (file.getBoundingClientRect().top < readingLine()) goTo(file.firstElementChild);
  sayWhatIsUnseen();
  return isRead;
}

function named(files, noun) {
  const names = files.slice(0, MOST_NAMED).map((file) => file.dataset.path);
  return `${counted(files.length, noun)} (${names.join(", ")}${files.length > MOST_NAMED ? ", …" : ""})`;
}

function sayWhatIsUnseen() {
  const [unopened, unshown] = [all("#diff [data-unopened]"), all("#diff [data-unshown]")];
  const comments = commentsOn(taskHere()).length;
  const late = document.querySelector("#diff [data-files]")?.dataset.files;
  const sentences = [
    late && `The page has yet to load ${counted(Number(late), "file")}.`,
    unopened.length && `You have not opened ${named(unopened, "folded file")}.`,
    unshown.length && `The panel cannot show ${named(unshown, "binary file")}.`,
    comments && `You have not sent ${counted(comments, "comment")}.`,
  ];
  const place = document.getElementById("unseen");
  if (place) place.textContent = sentences.filter(Boolean).join(" ");
}

// Comments

const commentsOn = (task) => kept(`comments ${task}`) ?? [];
const whereIs = ({ path, line, isRemoved }) => `${path}, ${isRemoved ? "removed line" : "line"} ${line}`;
const idOf = ({ fingerprint, line, isRemoved }) => `${fingerprint} ${line} ${isRemoved}`;

export function commentsAsNotes(task) {
  return commentsOn(task).map((each) => `On ${whereIs(each)}:\n\n> ${each.code}\n\n${each.text.trim()}`).join("\n\n");
}

export function forgetComments(task) {
  saveComments(task, []);
  all(".remark").forEach((row) => row.remove());
}

function saveComments(task, comments) {
  keep(`comments ${task}`, comments.length ? comments : undefined);
  listComments();
}

function saveComment(task, comment) {
  const comments = new Map(commentsOn(task).map((each) => [idOf(each), each])).set(idOf(comment), comment);
  saveComments(task, [...comments.values()].filter((each) => each.text.trim()));
}

// Beside the notes that they are sent with. One on a file that has changed since is found only here.
function listComments() {
  for (const list of all("[data-comments]")) {
    const items = commentsOn(list.dataset.comments).map((comment) => {
      const remove = made("button", { type: "button", className: "quiet", textContent: "×", ariaLabel: `Delete the comment on ${whereIs(comment)}` });
      remove.onclick = () => {
        saveComment(list.dataset.comments, { ...comment, text: "" });
        all(".remark").forEach((row) => row.dataset.id === idOf(comment) && row.remove());
      };
      const item = made("li");
      item.append(made("span", { textContent: `${whereIs(comment)}: ${comment.text}` }), remove);
      return item;
    });
    const shown = items.map((item) => item.textContent).join("");
    if (shown !== list.textContent) list.replaceChildren(...items);
  }
  sayWhatIsUnseen();
}

function commentBox(row, text = "") {
  if (row.nextElementSibling?.matches(".remark")) return row.nextElementSibling.querySelector("textarea");
  const [{ path, fingerprint }, isRemoved, task] = [row.closest(".file").dataset, row.matches(".removed"), taskHere()];
  const code = row.cells[2].textContent.slice(0, LONGEST_QUOTE);
  const comment = { path, fingerprint, isRemoved, line: Number(row.cells[isRemoved ? 0 : 1].dataset.n), code };
  const field = made("textarea", { value: text, rows: 2, ariaLabel: `Comment on ${whereIs(comment)}`, placeholder: "Your comment. It is sent with your notes." });
  const remark = made("tr", { className: "remark" });
  remark.dataset.id = idOf(comment);
  Object.assign(remark.insertCell(), { colSpan: 3 }).append(field);
  field.oninput = () => saveComment(task, { ...comment, text: field.value });
  // Later, or the lines would move under the click that took the focus.
  field.onblur = () => setTimeout(() => field.value.trim() || document.activeElement === field || remark.remove(), 200);
  row.after(remark);
  return field;
}

function placeComments(file) {
  for (const { fingerprint, isRemoved, line, text } of commentsOn(taskHere())) {
    const cell = `${isRemoved ? ".removed > :first-child" : "tr > :nth-child(2)"}[data-n="${line}"]`;
    const row = fingerprint === file.dataset.fingerprint && file.querySelector(cell)?.parentElement;
    if (row) commentBox(row, text);
  }
}

const canComment = () => Boolean(document.querySelector("#notes [data-comments]"));

// On the line that is selected, or else on the first changed one in view.
commands.c = () => {
  const anchor = getSelection().isCollapsed ? null : getSelection().anchorNode.parentElement;
  const changed = all(".added, .removed", rowInView()?.closest(".file") ?? made("div"));
  const row = anchor?.closest(".diff tr:not(.note, .remark)") ?? changed.find((each) => each.getBoundingClientRect().top > readingLine() + 30);
  if (row && canComment()) commentBox(row).focus();
};

commands.m = () => {
  const file = rowInView()?.closest(".file");
  file?.firstElementChild.focus({ preventScroll: true });
  if (file && toggleRead(file)) step(1);
};

document.addEventListener("click", (event) => {
  const { target } = event;
  const listed = target.closest(".file-list a");
  if (listed) {
    const file = Object.assign(document.getElementById(listed.hash.slice(1)), { open: true });
    goTo(file.firstElementChild);
  } else if (target.matches("[data-lines]")) load(target);
  else if (target.matches("[data-files]")) loadFiles(target);
  else if (target.matches("[data-marks]")) toggleRead(target.closest(".file"));
  else if (target.matches(".diff tr:not(.note) > [data-n]") && canComment()) commentBox(target.parentElement).focus();
  else return;
  event.preventDefault();
});

// A browser also tells of each file that is open from the start.
function noteOpened({ target, newState }) {
  if (newState !== "open" || !target.matches(".file")) return;
  if (target.lastElementChild.matches("[data-lines]")) watch(target.lastElementChild);
  loadAhead();
  if (!("unopened" in target.dataset)) return;
  delete target.dataset.unopened;
  sayWhatIsUnseen();
}

const prepared = new WeakSet();
function prepare() {
  const read = readFiles();
  const hasComments = commentsOn(taskHere()).length > 0;
  for (const file of all(".file").filter((each) => !prepared.has(each))) {
    prepared.add(file);
    if (read.has(file.dataset.fingerprint)) showAsRead(file, true);
    if (hasComments) placeComments(file);
    if (file.open && file.lastElementChild.matches("[data-lines]")) watch(file.lastElementChild);
  }
  all("[data-files]").forEach((link) => setTimeout(loadFiles, AFTER_FIRST_SCREEN, link));
  listComments();
  loadAhead();
}

document.addEventListener("toggle", noteOpened, true);
document.addEventListener("shown", prepare);
document.addEventListener("updated", prepare);
