// Decides when each chart is drawn. An element's data-chart attribute names its function in CHARTS.

const CHARTS = {};
const stale = new Set();
let dragging = false;

const everyChart = () => Array.from(document.querySelectorAll("[data-chart]"));

function isInView(id) {
  const { top, bottom } = byId(id).getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

// What a chart is a picture of: the page's runs, the heading above it, and the choices that its data-follows names.
function subjectOf(chart) {
  const chosen = { trial: state.trial, metric: choices.get("metric") };
  const followed = (chart.dataset.follows ?? "").split(" ").map((name) => chosen[name]);
  return JSON.stringify([byId("main").dataset.subject, chart.closest("[data-subject]")?.dataset.subject, followed]);
}

// A chart may lag behind the news, but it never shows one thing under the name of another. This must be
// called in the same turn as any change to a heading.
function wipeChangedCharts() {
  const changed = everyChart().filter((chart) => chart.subject !== subjectOf(chart));
  for (const chart of changed) {
    chart.subject = subjectOf(chart);
    wipe(chart);
    onScreen.observe(chart);
  }
  if (changed.length) redraw(changed.map(({ id }) => id));
}

// Charts in view come first. One out of view waits until it is seen, unless it is empty or `forced`.
const forced = new Set();
const onScreen = new IntersectionObserver(() => stale.size && redraw([]));

function nextChart() {
  const due = [...stale].filter((id) => byId(id) && (isInView(id) || forced.has(id) || !byId(id).hasChildNodes()));
  const urgency = (id) => ("slow" in byId(id).dataset ? 1 : isInView(id) ? 0 : 2);
  return due.sort((a, b) => urgency(a) - urgency(b))[0];
}

// A chart's function waits for its data through this, which gives up if the chart has a new subject by then.
async function awaited(id, data) {
  const subject = byId(id).subject;
  const answer = await data;
  if (byId(id)?.subject !== subject) throw Object.assign(new Error(id), { name: "Superseded" });
  return answer;
}

async function draw(chart) {
  try {
    await CHARTS[chart.dataset.chart](chart.id, Number(chart.dataset.index));
  } catch (error) {
    // A chart with a new subject is due again already.
    if (stale.has(chart.id) || !chart.isConnected) return;
    if (error.name !== "NotAnswered") {
      console.error(error);
      sayEmpty(chart.id, "This chart could not be drawn.");
    } else if (!chart.hasChildNodes()) {
      sayEmpty(chart.id, "This cannot be shown until the server answers.");
    }
  }
}

// One chart at a time, so that the page answers meanwhile. With `all`, those out of view too.
async function redraw(ids = null, all = true) {
  for (const id of ids ?? everyChart().map((chart) => chart.id)) {
    stale.add(id);
    if (all) forced.add(id);
  }
  if (document.body.ariaBusy === "true") return;
  document.body.ariaBusy = "true";
  if (everyChart().length) await source.prepare();
  for (;;) {
    await new Promise((resume) => setTimeout(resume, dragging ? 100 : 0));
    if (dragging) continue;
    const id = nextChart();
    if (!id) break;
    stale.delete(id);
    forced.delete(id);
    await draw(byId(id));
  }
  document.body.ariaBusy = "false";
}

addEventListener("mousedown", ({ target, button }) => (dragging = !button && Boolean(target.closest?.(".chart"))), true);
for (const event of ["mouseup", "blur"]) addEventListener(event, () => (dragging = false), event === "mouseup");
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => redraw());
