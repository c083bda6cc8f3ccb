// Make a part of the page like a newer copy of it, without disturbing the person who is using it.
//
//   data-pin      names a commit. Once that changes, the part stays as it is until the person asks for the new one.
//   data-own      is filled by script, and left alone.
//   data-follows  stays scrolled to its end, unless the person has scrolled up.
//
// A part that holds typed text is never removed, and open boxes, focus and scrolling are kept.

const isElement = (node) => node.nodeType === Node.ELEMENT_NODE;
const idOf = (node) => (isElement(node) && node.getAttribute("id")) || "";

export const hasTyping = (node) =>
  isElement(node) && [node, ...node.querySelectorAll("textarea[name]")].some((field) => field.type === "textarea" && field.value.trim());

export function morph(old, fresh) {
  if (!isElement(old)) {
    if (!fresh.data.startsWith(old.data)) old.data = fresh.data;
    else if (fresh.length > old.length) old.appendData(fresh.data.slice(old.length)); // keeps a selection
    return;
  }
  if (old.matches("[data-own]")) return copyAttributes(old, fresh);
  if (old.dataset.pin && old.dataset.pin !== fresh.dataset.pin) return freeze(old, "stale");
  if (old.isEqualNode(fresh)) return;
  const isAtEnd = old.matches("[data-follows]") && old.scrollHeight - old.scrollTop - old.clientHeight < 30;
  copyAttributes(old, fresh);
  if (old.type !== "textarea") morphChildren(old, fresh);
  if (isAtEnd) old.scrollTop = old.scrollHeight;
}

function freeze(part, why) {
  part.classList.add(why);
  for (const button of part.querySelectorAll("[data-approves]")) button.disabled = true;
}

function copyAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "style") continue; // the person's own: a fold, a field's size
    const value = fresh.getAttribute(name);
    if (value === null) old.removeAttribute(name);
    else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
  }
}

// Children are paired by id, and those that have none by their kind and order.
function morphChildren(old, fresh) {
  const spare = new Map();
  const kindOf = (node) => `${node.nodeName} ${idOf(node)}`;
  for (const child of old.childNodes) {
    if (!spare.has(kindOf(child))) spare.set(kindOf(child), []);
    spare.get(kindOf(child)).push(child);
  }
  const pairs = [...fresh.childNodes].map((child) => [spare.get(kindOf(child))?.shift(), child]);
  const kept = new Set([...spare.values()].flat());
  for (const child of kept) {
    if (hasTyping(child)) freeze(child, "gone");
    else child.remove();
  }
  let next = old.firstChild;
  for (const [twin, child] of pairs) {
    // Text gives way to elements, since moving one of those would close its box and take its focus.
    while (next && next !== twin && (kept.has(next) || (twin && isElement(twin) && !isElement(next)))) next = next.nextSibling;
    if (twin) morph(twin, child);
    if (twin && twin === next) next = next.nextSibling;
    else if (twin && isElement(twin) && old.moveBefore) old.moveBefore(twin, next);
    else old.insertBefore(twin ?? child, next);
    if (!twin && isElement(child)) scrollToEnds(child);
  }
}

export function scrollToEnds(within) {
  for (const part of within.querySelectorAll("[data-follows]")) part.scrollTop = part.scrollHeight;
}
