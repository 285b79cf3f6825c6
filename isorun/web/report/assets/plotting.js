// What every chart shares: colours, labels, legends and zoom.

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

const clock = () => timeUnit(run.length);

// One diverged trial must not flatten all the others: positive values that span decades get a log axis.
function scaleOf(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return low > 0 && high > 200 * low ? { type: "log", exponentformat: "e", dtick: logTick(low, high) } : {};
}

const logTick = (low, high) => (high > 300 * low ? Math.ceil(Math.log10(high / low) / 6) : undefined);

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

function wipe(chart) {
  if (chart.data) Plotly.purge(chart);
  chart.replaceChildren();
  showLegend(chart, []);
}

function sayEmpty(id, text) {
  wipe(byId(id));
  byId(id).append(element(byId(id).matches("tbody") ? "tr" : "p", "", "empty"));
  byId(id).firstChild.append(byId(id).matches("tbody") ? Object.assign(element("td", text, "text"), { colSpan: 8 }) : text);
}

const GLYPHS = { "circle-open": "○", "diamond-open": "◇", diamond: "◆", x: "✕", "triangle-up": "▲", "triangle-down": "▼" };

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
  byId(`${chart.id}-legend`)?.replaceChildren(...entries);
}

// A zoom is kept as "x0,x1,y0,y1" in the data's own units (seconds for a time), so that it still means the
// same after new data has changed an axis's unit or made it logarithmic.
function zoomOf(key) {
  const ends = (choices.get(`zoom.${key}`) ?? "").split(",").map(parseFloat);
  const range = (at) => (Number.isFinite(ends[at] + ends[at + 1]) ? ends.slice(at, at + 2) : null);
  return { x: range(0), y: range(2) };
}

function zoomed(axis, range, unit) {
  if (axis.type === "log") axis = { ...axis, minorloglabels: "complete" };
  if (!range || (axis.type === "log" && Math.min(...range) <= 0)) return axis;
  if (axis.type === "date") return { ...axis, range: range.map((end) => new Date(end).toISOString().slice(0, -1)) };
  if (axis.type !== "log") return { ...axis, range: range.map((end) => end / unit) };
  // The whole chart's tick for each decade would leave none in a narrow range.
  return { ...axis, range: range.map(Math.log10), dtick: logTick(...range) };
}

function rememberZoom(chart, change) {
  const { key, unit } = chart.zooming;
  const zoom = zoomOf(key);
  const changed = ["x", "y"].filter((name) => Object.keys(change).some((part) => part.startsWith(`${name}axis.`)));
  if (!changed.length) return;
  for (const name of changed) {
    const { type, range } = chart.layout[`${name}axis`];
    const scaled = (end) => Number((type === "log" ? 10 ** end : end * (name === "x" ? unit : 1)).toPrecision(9));
    const value = type === "date" ? (end) => Date.parse(`${end}${end.includes(" ") ? "" : " 00:00"}Z`.replace(" ", "T")) : scaled;
    zoom[name] = change[`${name}axis.autorange`] ? null : range.map(value);
  }
  choices.set({ [`zoom.${key}`]: zoom.x || zoom.y ? String([zoom.x ?? ",", zoom.y ?? ","]) : null });
  redraw([...document.querySelectorAll(".chart")].filter((other) => other.zooming?.key === key).map(({ id }) => id));
}

// A click chooses its trial only after this long, since it may be the first half of a double-click.
const DOUBLE_CLICK = 400;
let pendingClick = null;

function listenTo(chart) {
  chart.on("plotly_relayout", (change) => rememberZoom(chart, change));
  chart.on("plotly_doubleclick", () => clearTimeout(pendingClick));
  chart.on("plotly_click", ({ points: [{ customdata }], event }) => {
    clearTimeout(pendingClick);
    if (Number.isInteger(customdata) && !(event.detail > 1)) {
      pendingClick = setTimeout(() => choose(customdata), DOUBLE_CLICK + 50);
    }
  });
}

// A point's `customdata` is its trial. Charts with the same `zoom` key zoom together; `unit` is the
// number of seconds in one unit of a time axis.
async function plot(id, traces, layout, { buttons = false, zoom = id, unit = 1 } = {}) {
  const chart = byId(id);
  const drawn = traces.filter((trace) => trace.x.length);
  showLegend(chart, drawn);
  if (!window.Plotly) return id === "progress" ? sketch(chart, drawn, layout) : sayEmpty(id, "The charts' script did not load. Reload the page.");
  const fresh = !chart.data;
  if (fresh) chart.replaceChildren();
  chart.zooming = { key: zoom, unit };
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
      xaxis: zoomed({ ...axis, type: "linear", ...layout.xaxis }, zoomOf(zoom).x, unit),
      yaxis: zoomed({ ...axis, type: "linear", ...layout.yaxis }, zoomOf(zoom).y, 1),
    },
    {
      responsive: true,
      displaylogo: false,
      showTips: false,
      doubleClick: "autosize",
      doubleClickDelay: DOUBLE_CLICK,
      modeBarButtons: [["zoom2d", "autoScale2d", "toImage"]],
      ...(!buttons && { displayModeBar: false }),
    },
  );
  if (fresh) listenTo(chart);
  // On the live page a chart's box changes size as panels and slots appear.
  const picture = chart.querySelector(".main-svg");
  const [width, height] = ["width", "height"].map((side) => picture.getAttribute(side));
  if (Math.abs(width - chart.clientWidth) + Math.abs(height - chart.clientHeight) > 2) await Plotly.Plots.resize(chart);
}

// Paper is narrower than the screen, and there is no time to redraw, so the charts are scaled.
function scaleCharts(on) {
  for (const picture of document.querySelectorAll(".main-svg")) {
    if (on) picture.setAttribute("viewBox", `0 0 ${picture.getAttribute("width")} ${picture.getAttribute("height")}`);
    else picture.removeAttribute("viewBox");
  }
}

addEventListener("beforeprint", () => scaleCharts(true));
addEventListener("afterprint", () => scaleCharts(false));

const titled = (text) => ({ text: plain(clipped(text, 30)), font: { size: 12 }, standoff: 8 });

function pauseMarks() {
  const line = { color: colour("muted"), width: 1, dash: "dash" };
  const pauses = run.pauses.slice(0, 100).map(({ at, text }) => ({ x: at / clock().size, text }));
  return {
    shapes: pauses.map(({ x }) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line })),
    annotations: (pauses.length > 5 ? [] : pauses).map(({ x, text }) => ({
      x, y: 1, yref: "paper", yanchor: "top", showarrow: false, bgcolor: colour("card"), text: `paused ${text}`,
    })),
  };
}
