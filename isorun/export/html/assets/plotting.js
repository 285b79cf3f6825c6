// What every chart shares. The page's scripts are joined into one, in the order that page.py gives.
"use strict";

const run = JSON.parse(document.getElementById("data").textContent);
const state = { trial: run.chosen, metric: 0, range: null };
const byId = (id) => document.getElementById(id);
const FOLD_COLOURS = ["#3b74e8", "#e8853b", "#1ea887", "#b565d8", "#e0569b", "#33aed1", "#a3a021", "#9b6b4f"];
const TOUCH = matchMedia("(pointer: coarse)").matches;

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const foldColour = (fold) => FOLD_COLOURS[(fold ?? 0) % FOLD_COLOURS.length];

// Plotly reads labels as a subset of HTML, so users' text goes through this.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function clipped(text, limit) {
  const letters = Array.from(text);
  return letters.length > limit ? `${letters.slice(0, limit - 1).join("")}…` : text;
}

// A bold title, then lines short enough for a phone.
function hover(title, ...lines) {
  const wrapped = lines.filter(Boolean).flatMap((line) => line.match(/\S.{0,39}(?=\s|$)|\S{40}/gu) ?? []);
  return [`<b>${plain(title)}</b>`, ...wrapped.slice(0, 12).map(plain)].join("<br>");
}

const formatNumber = (value) => String(Number(value.toPrecision(5)));
const formatSize = (mib) => (mib >= 1024 ? `${(mib / 1024).toFixed(1)} GiB` : `${Math.round(mib)} MiB`);

function timeUnit(seconds) {
  if (seconds > 3 * 3600) return { size: 3600, name: "h" };
  return seconds > 180 ? { size: 60, name: "min" } : { size: 1, name: "s" };
}

function formatDuration(seconds) {
  const unit = timeUnit(seconds);
  return `${Number((seconds / unit.size).toPrecision(3))} ${unit.name}`;
}

const clock = timeUnit(run.length);
const clockAxis = () => ({
  ticksuffix: ` ${clock.name}`,
  range: state.range?.slice() ?? [0, (1.01 * run.length || 1) / clock.size],
});

// One diverged trial must not flatten all the others: positive values that span decades get a log axis.
function scaleOf(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return low > 0 && high > 200 * low ? { type: "log", exponentformat: "e", dtick: logTick(low, high) } : {};
}

const logTick = (low, high) => (high > 30 * low ? Math.ceil(Math.log10(high / low) / 6) : undefined);

// Many lines as one trace, which Plotly draws far faster than a trace for each.
function joined(lines, style) {
  const trace = { x: [], y: [], mode: "lines", hoverinfo: "skip", ...style };
  for (const line of lines) {
    for (const x of line.x) trace.x.push(x);
    for (const y of line.y) trace.y.push(y);
    trace.x.push(null);
    trace.y.push(null);
  }
  return trace;
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function sayEmpty(id, text) {
  Plotly.purge(byId(id));
  byId(id).replaceChildren(element("p", text, "empty"));
  showLegend(byId(id), []);
}

const GLYPHS = { "circle-open": "○", x: "✕", "triangle-up": "▲", "triangle-down": "▼" };

// The traces that have a name. Plotly's own legend takes too much of a phone's screen.
function showLegend(chart, traces) {
  const named = new Map(traces.filter(({ name }) => name).map((trace) => [trace.name, trace]));
  const entries = Array.from(named.values(), ({ name, marker, line, fillcolor }) => {
    const [glyph, color] = marker
      ? [GLYPHS[marker.symbol] ?? "●", marker.color]
      : fillcolor
        ? ["■", fillcolor]
        : [line.dash === "dot" ? "┄" : "━", line.color];
    const entry = element("span", name);
    entry.prepend(element("b", glyph));
    entry.firstChild.style.color = color;
    return entry;
  });
  if (!chart.previousElementSibling?.matches(".legend")) chart.before(element("div", "", "legend"));
  chart.previousElementSibling.replaceChildren(...entries);
}

// A point's `customdata` is its trial, which a click chooses.
async function plot(id, traces, layout, { legend = true, buttons = false } = {}) {
  const chart = byId(id);
  const fresh = !chart.data;
  if (fresh) chart.replaceChildren();
  const drawn = traces.filter((trace) => trace.x.length);
  if (legend) showLegend(chart, drawn);
  const axis = { gridcolor: colour("rule"), zeroline: false, automargin: true, ticklabelstandoff: 4 };
  await Plotly.react(
    chart,
    drawn,
    {
      margin: { l: 44, r: 10, t: 10, b: 30 },
      font: { family: getComputedStyle(document.body).fontFamily, size: 11.5, color: colour("muted") },
      paper_bgcolor: colour("card"),
      plot_bgcolor: colour("card"),
      showlegend: false,
      hovermode: "closest",
      hoverlabel: { align: "left", bgcolor: colour("card"), bordercolor: colour("faint"), font: { color: colour("ink") } },
      modebar: { bgcolor: colour("card"), color: colour("faint"), activecolor: colour("accent") },
      // On a touch screen a drag scrolls the page, until the zoom button is pressed.
      dragmode: TOUCH ? false : "zoom",
      ...layout,
      xaxis: { ...axis, type: "linear", ...layout.xaxis },
      yaxis: { ...axis, type: "linear", ...layout.yaxis },
    },
    {
      responsive: true,
      displaylogo: false,
      showTips: false,
      doubleClick: "autosize",
      modeBarButtons: [["zoom2d", "autoScale2d", "toImage"]],
      ...(!buttons && { displayModeBar: false }),
    },
  );
  if (fresh) {
    chart.on("plotly_click", ({ points }) => Number.isInteger(points[0].customdata) && choose(points[0].customdata));
  }
  return fresh;
}

const titled = (text) => ({ text: plain(clipped(text, 30)), font: { size: 12 }, standoff: 8 });

function pauseMarks() {
  const line = { color: colour("muted"), width: 1, dash: "dash" };
  const pauses = run.pauses.slice(0, 100).map(({ at, text }) => ({ x: at / clock.size, text }));
  return {
    shapes: pauses.map(({ x }) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line })),
    annotations: (pauses.length > 5 ? [] : pauses).map(({ x, text }) => ({
      x, y: 1, yref: "paper", yanchor: "top", showarrow: false, bgcolor: colour("card"), text: `paused ${text}`,
    })),
  };
}
