// Keeps the page up to date: asks the server for it again, and patches what has changed.

const POLL = 400;
const IDLE_POLL = 1000;
const SLOW = 1500;
const CHART_REST = 1000;
const TIMEOUT = 30_000;
let version = null;
let lastText = null;
let answeredAt = new Date();

// The charts' data, fetched once for each version of the page.
const fetched = new Map();

function fetchData(name) {
  if (!fetched.has(name)) {
    const answer = fetch(`${location.pathname}/${name}`, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT) })
      .then((response) => (response.ok ? response.json() : Promise.reject()))
      .catch(() => {
        fetched.delete(name);
        chartsOutdated = true;
        throw Object.assign(new Error(name), { name: "NotAnswered" });
      });
    fetched.set(name, answer);
  }
  return fetched.get(name);
}

// The page of a large run comes with only its first rows, so that it shows soon. The other trials follow.
let everyTrial = null;
let isPartial = false;
let created = null;

function withEveryTrial(data) {
  // Another run has taken this name.
  if (data.created !== created) fetched.clear();
  created = data.created;
  isPartial = Boolean(data.leaders) && !data.labels;
  if (!isPartial) return data;
  const { table, labels, axes = [] } = everyTrial?.created === created ? everyTrial : {};
  const idOf = (row) => row[data.table.id_column][0];
  const first = new Set(data.table.rows.map(idOf));
  const fits = JSON.stringify(table?.columns) === JSON.stringify(data.table.columns);
  const rows = data.table.rows.concat(fits ? table.rows.filter((row) => !first.has(idOf(row))) : []);
  return { ...data, labels, axes, table: { ...data.table, rows, total: fits ? rows.length : data.table.total } };
}

async function fetchEveryTrial() {
  const fresh = isPartial ? await fetchData("trials.json") : everyTrial;
  if (fresh === everyTrial) return;
  everyTrial = fresh;
  showPage(false);
}

// Starting Plotly.js holds up everything else, so it waits until the page and its first chart are on the screen.
const plotlyAddress = new URL("plotly.js", document.currentScript.src);
let plotlyLoaded = null;

const painted = () => new Promise((resume) => (document.hidden ? resume() : requestAnimationFrame(() => setTimeout(resume))));
const loadPlotly = () =>
  new Promise((resume) => document.head.append(Object.assign(element("script"), { src: plotlyAddress, onload: resume, onerror: resume })));

async function prepareCharts() {
  if (!plotlyLoaded) await painted();
  await Promise.all([(plotlyLoaded ??= loadPlotly()), fetchEveryTrial().catch(() => {})]);
}

Object.assign(source, {
  complete: withEveryTrial,
  prepare: prepareCharts,
  details: fetchEveryTrial,
  trial: (number) => fetchData(`trial.json?trial=${number}`),
  attempts: () => fetchData("attempts.json"),
  importance: () => fetchData("importance.json"),
});

function showProblem(text) {
  if (byId("problem").textContent !== text) byId("problem").textContent = text;
  byId("problem").hidden = !text;
  byId("page").classList.toggle("outdated", Boolean(text));
}

// A log follows its end. While the reader has scrolled up or selected text, it stands still.
const followedLog = () => document.querySelector("#log[data-follow]");
const scrollToEnd = () => followedLog()?.scrollTo(0, followedLog().scrollHeight);

function isReadingLog() {
  const log = followedLog();
  return Boolean(log) && (log.scrollTop + log.clientHeight < log.scrollHeight - 24 || !getSelection().isCollapsed);
}

for (const event of ["scroll", "selectionchange"]) {
  document.addEventListener(event, () => document.body.classList.toggle("paused", isReadingLog()), true);
}

// Returns whether all of it is shown: the text of a log that is being read is held back.
function showNews(text) {
  const before = byId("data").textContent;
  const first = lastText === null;
  let held = false;
  if (text !== lastText) {
    const news = new DOMParser().parseFromString(text, "text/html");
    const log = news.getElementById("log");
    held = isReadingLog() && log?.dataset.follow === followedLog().dataset.follow;
    followedLog()?.toggleAttribute("data-own", held);
    patch(byId("page"), Array.from(news.getElementById("page").childNodes));
    if (!run) document.title = news.title;
    lastText = held ? "" : text;
    if (!held) scrollToEnd();
  }
  if (first && before === byId("data").textContent) {
    markWideTables();
  } else {
    showPage(false);
    chartsOutdated = true;
  }
  return !held;
}

// Charts cost far more than text, so they rest between drawings: for longer, the longer they took.
let [chartsOutdated, chartsDue] = [false, 0];

async function updateCharts() {
  const began = performance.now();
  if (!chartsOutdated || began < chartsDue || byId("problem").textContent) return;
  [chartsOutdated, chartsDue] = [false, Infinity];
  fetched.clear();
  await fetchEveryTrial().catch(() => {});
  // Once the run has ended, those out of view are drawn too, ready to be printed.
  await redraw(null, !document.querySelector("h1 .running"));
  chartsDue = performance.now() + Math.min(10_000, Math.max(CHART_REST, 4 * (performance.now() - began)));
}

async function update() {
  const headers = version ? { "If-None-Match": version } : {};
  let response, text;
  try {
    response = await fetch(location.href, { headers, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT) });
    text = await response.text();
  } catch {
    version = null;
    const time = answeredAt.toLocaleTimeString();
    return showProblem(`The server has stopped, or cannot be reached. This is the page as it was at ${time}. It carries on when the server can be reached. After a restart, open its new address.`);
  }
  if (response.status >= 400 && !byId("message")) {
    version = null;
    const message = new DOMParser().parseFromString(text, "text/html").getElementById("message")?.textContent;
    return showProblem(`${message ?? text} Below is the page as it was at ${answeredAt.toLocaleTimeString()}.`);
  }
  answeredAt = new Date();
  showProblem("");
  if (response.status !== 304) version = showNews(text) ? response.headers.get("ETag") : null;
}

async function follow() {
  for (let took = 0; ; ) {
    const live = !byId("problem").textContent && document.querySelector("h1 .running");
    // A server that is slow to answer, as on a network disk, is asked less often.
    const pause = took > SLOW ? Math.min(took, 10_000) : live ? POLL : IDLE_POLL;
    await new Promise((resume) => setTimeout(resume, pause));
    if (document.hidden) continue;
    const began = performance.now();
    await update().catch(console.error);
    took = performance.now() - began;
    updateCharts();
  }
}

startPage();
scrollToEnd();
follow();
