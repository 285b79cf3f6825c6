// What every page shares: its data, the reader's choices, and DOM helpers.
// The scripts are joined into one, in the order that templates.py gives.
"use strict";

const byId = (id) => document.getElementById(id);

// The reader's choices (trial, metric, sorting, filter, zoom) are kept in the address, so that a link,
// a reload and Back all restore them.
const choices = {
  query: new URLSearchParams(location.search),
  get(name) {
    return this.query.get(name);
  },
  // An empty value removes the choice. With `step`, Back returns to the previous choices.
  set(changes, step = false) {
    for (const [name, value] of Object.entries(changes)) {
      if (value === null || value === "") this.query.delete(name);
      else this.query.set(name, value);
    }
    const search = String(this.query);
    try {
      history[step ? "pushState" : "replaceState"](null, "", `${location.pathname}${search && "?"}${search}`);
    } catch {
      // A sandboxed frame, such as a mail preview, may not change its address.
    }
  },
};

// Where the charts' data comes from. The report holds all of it. live.js replaces these, and fetches it.
const source = {
  complete: (data) => data,
  // Ends when the charts can be drawn. The report's Plotly.js comes after this script.
  prepare: () => new Promise((resume) => (window.Plotly ? resume() : addEventListener("DOMContentLoaded", resume))),
  details: async () => {},
  trial: async (number) => ({ ...run, attempts: run.attempts.filter(({ trial }) => trial === number) }),
  attempts: async () => run.attempts,
  importance: async () => run.importance,
};

// Each is called with the page's data: at the start, after Back, and when the live page has news.
const views = [];

function showPage(withCharts = true) {
  const data = source.complete(JSON.parse(byId("data").textContent));
  for (const show of views) show(data);
  wipeChangedCharts();
  if (withCharts) redraw();
}

function startPage() {
  showPage();
  // Plotly.js has not started yet, so this is a sketch.
  if (byId("progress")) draw(byId("progress"));
  goToNamedTrial();
}

addEventListener("popstate", () => {
  const query = new URLSearchParams(location.search);
  if (String(query) === String(choices.query)) return;
  choices.query = query;
  showPage();
});

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text }, className && { className });
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Makes the children of `old` equal to `nodes`, and changes only what differs. So focus, selected text,
// scroll positions and open <details> survive. Elements marked data-own are filled by a script, and are left alone.
function patch(old, nodes) {
  const focused = document.activeElement;
  const named = new Map(Array.from(old.children, (child) => [child.id, child]));
  const wanted = new Set(nodes.map((node) => node.id));
  for (const child of Array.from(old.children)) if (child.id && !wanted.has(child.id)) child.remove();
  let next = old.firstChild;
  for (const node of nodes) {
    const match = node.id ? named.get(node.id) : next?.id ? null : next;
    const kept = match?.nodeName === node.nodeName ? patchNode(match, node) : node;
    if (kept === next) next = next.nextSibling;
    else old.insertBefore(kept, next);
  }
  while (next) {
    const extra = next;
    next = next.nextSibling;
    extra.remove();
  }
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

function patchNode(old, node) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== node.data) old.data = node.data;
  } else if (!old.hasAttribute("data-own") && !old.isEqualNode(node)) {
    for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
      const value = node.getAttribute(name);
      if (name === "open" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    patch(old, Array.from(node.childNodes));
  }
  return old;
}

// Fills a menu, and returns the option that the address names, or else the first.
function showMenu(id, options) {
  const chosen = options.includes(choices.get(id)) ? choices.get(id) : options[0];
  patch(byId(id), options.map((name) => new Option(name, name)));
  if (byId(id).value !== chosen) byId(id).value = chosen;
  byId(id).hidden = !options.length;
  return chosen;
}

// A phone shows no scroll bar, so a table that is wider than the screen says so.
function markWideTables() {
  for (const box of document.querySelectorAll(".scroll")) {
    box.classList.toggle("wide", box.scrollWidth > box.clientWidth + 1);
  }
}

addEventListener("resize", markWideTables);
addEventListener("toggle", markWideTables, true);
