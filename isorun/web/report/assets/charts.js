// Decides when each chart is drawn. An element's data-chart attribute names its function in CHARTS.

const CHARTS = {};
const stale = new Set();
const plotlyLoaded = new Promise((resume) => addEventListener("DOMContentLoaded", resume));
let dragging = false;

function isInView(id) {
  const { top, bottom } = byId(id).getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

// Charts in view come first. One out of view is drawn once, and after that only when it is scrolled to.
function nextChart() {
  const due = [...stale].filter((id) => byId(id) && (isInView(id) || !byId(id).hasChildNodes()));
  const urgency = (id) => ("slow" in byId(id).dataset ? 1 : isInView(id) ? 0 : 2);
  return due.sort((a, b) => urgency(a) - urgency(b))[0];
}

// One chart at a time, so that the page answers meanwhile. With `all`, those out of view too.
const forced = new Set();

async function redraw(ids = null, all = true) {
  for (const id of ids ?? Array.from(document.querySelectorAll("[data-chart]"), (chart) => chart.id)) {
    stale.add(id);
    if (all) forced.add(id);
  }
  if (document.body.ariaBusy === "true") return;
  document.body.ariaBusy = "true";
  await plotlyLoaded;
  for (;;) {
    await new Promise((resume) => setTimeout(resume, dragging ? 100 : 0));
    if (dragging) continue;
    const id = nextChart() ?? [...forced].find(byId);
    if (!id) break;
    stale.delete(id);
    forced.delete(id);
    try {
      await source.prepare();
      await CHARTS[byId(id).dataset.chart](id, Number(byId(id).dataset.index));
    } catch (error) {
      // The live page's banner says when the server does not answer, and the old chart stays.
      if (error.name === "NotAnswered" || !byId(id)) continue;
      console.error(error);
      sayEmpty(id, "This chart could not be drawn.");
    }
  }
  document.body.ariaBusy = "false";
}

addEventListener("mousedown", ({ target, button }) => (dragging = !button && Boolean(target.closest?.(".chart"))), true);
for (const event of ["mouseup", "blur"]) addEventListener(event, () => (dragging = false), event === "mouseup");
addEventListener("scroll", () => stale.size && redraw([]), { passive: true });
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => redraw());
