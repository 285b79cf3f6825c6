// The charts of scores: over time, against each parameter, and against each other.

const scoreOf = (trial) => trial.score ?? trial.estimate;
// The complete and the pruned trials that have a score, and the result of worstDrawn.
let [scored, pruned, edge] = [[], [], null];

views.push(() => {
  const trials = run?.trials ?? [];
  scored = trials.filter((trial) => trial.score !== null);
  pruned = trials.filter((trial) => trial.estimate !== null);
  edge = trials.length ? worstDrawn() : null;
});

// Scores far worse than the rest are drawn at this edge, so that they do not flatten the chart.
function worstDrawn() {
  const sign = run.maximize ? 1 : -1;
  const scores = [...scored, ...pruned].map(scoreOf);
  if (run.maximize === null || scores.length < 8 || scaleOf(scores).type) return null;
  const merits = scores.map((score) => sign * score).sort((a, b) => a - b);
  const [quartile, top] = [merits[Math.floor(merits.length / 4)], merits.at(-1)];
  const inside = merits.find((merit) => merit >= quartile - 2 * (top - quartile));
  return inside > merits[0] && inside < top ? sign * (inside - 0.15 * (top - inside)) : null;
}

const isOffScale = (trial) => edge !== null && (run.maximize ? scoreOf(trial) < edge : scoreOf(trial) > edge);
const heightOf = (trial) => (isOffScale(trial) ? edge : scoreOf(trial));
const dotSize = () => (run.trials.length > 200 ? 5 : 8);

function trialHover(trial) {
  const score = `${run.metric} ${formatNumber(scoreOf(trial))}${trial.score === null ? " (estimated; pruned)" : ""}`;
  return hover(`Trial ${trial.number}`, score, trial.params);
}

// Plotly takes seconds to draw 10,000 points, so past this many it gets the best and an even sample.
const [MAX_DOTS, BEST_DOTS] = [2000, 500];

const isDrawn = ({ number, place }) =>
  run.count <= MAX_DOTS ||
  place < BEST_DOTS ||
  number === state.trial ||
  (number * 0.618034) % 1 < (MAX_DOTS - BEST_DOTS) / run.count;

function dots(trials, place, marker, name) {
  const placed = trials.filter((trial) => place(trial) !== null && isDrawn(trial));
  return {
    name,
    mode: "markers",
    x: placed.map(place),
    y: placed.map(heightOf),
    customdata: placed.map((trial) => trial.number),
    hovertext: window.Plotly && placed.map(trialHover),
    hoverinfo: "text",
    marker: { size: dotSize(), ...marker },
  };
}

const ring = () => ({ symbol: "circle-open", size: 15, color: colour("ink"), line: { width: 1.5 } });

function trialDots(place) {
  const chosen = [...scored, ...pruned].filter((trial) => trial.number === state.trial);
  const onScale = (trials) => trials.filter((trial) => !isOffScale(trial));
  const arrow = { symbol: run.maximize ? "triangle-down" : "triangle-up", color: colour("pruned") };
  return [
    dots([...scored, ...pruned].filter(isOffScale), place, arrow, "off the scale"),
    dots(onScale(pruned), place, { symbol: "circle-open", color: colour("pruned"), size: dotSize() - 1 }, "pruned"),
    dots(onScale(scored).filter(({ unmet }) => unmet), place, { symbol: "circle-open", color: colour("flag") }, "misses a requirement"),
    dots(onScale(scored).filter(({ unmet }) => !unmet), place, { color: colour("succeeded"), opacity: 0.75 }, "succeeded"),
    dots(chosen, place, ring()),
  ];
}

function bestSoFar(place) {
  const line = { x: [], y: [] };
  for (const trial of run.maximize === null ? [] : scored.filter(({ unmet }) => !unmet).sort((a, b) => place(a) - place(b))) {
    const best = line.y.at(-1);
    if (best === undefined || (run.maximize ? heightOf(trial) > best : heightOf(trial) < best)) {
      line.x.push(place(trial));
      line.y.push(heightOf(trial));
    }
  }
  return line.y.length ? { x: [...line.x, run.length / clock().size], y: [...line.y, line.y.at(-1)] } : line;
}

// Failed trials have no score, so they get a strip of their own under the others.
function plotTrials(id, place, extra, layout, options) {
  const failed = run.trials.filter((trial) => trial.status === "failed" && place(trial) !== null && isDrawn(trial));
  const crosses = {
    name: "failed",
    mode: "markers",
    yaxis: "y2",
    x: failed.map(place),
    y: failed.map(() => 0),
    customdata: failed.map((trial) => trial.number),
    hovertext: failed.map((trial) => hover(`Trial ${trial.number} failed`, trial.reason, trial.params)),
    hoverinfo: "text",
    marker: { symbol: "x", size: dotSize(), color: colour("failed") },
  };
  const axes = {
    xaxis: { ...layout.xaxis, anchor: failed.length ? "y2" : "y" },
    yaxis: { ...layout.yaxis, ...scaleOf([...scored, ...pruned].map(heightOf)), domain: [failed.length ? 0.1 : 0, 1] },
    ...(failed.length && { yaxis2: { domain: [0, 0.09], visible: false, fixedrange: true } }),
  };
  return plot(id, [...trialDots(place), ...extra, crosses], { ...layout, ...axes }, options);
}

CHARTS.progress = (id) => {
  const place = (trial) => trial.ended / clock().size;
  const line = { shape: "hv", color: colour("accent"), width: 2 };
  const best = { ...bestSoFar(place), name: "best so far", mode: "lines", hoverinfo: "skip", line };
  const xaxis = { ticksuffix: ` ${clock().name}`, rangemode: "tozero" };
  const layout = { ...pauseMarks(), xaxis, yaxis: { title: titled(run.metric) } };
  return plotTrials(id, place, [best], layout, { buttons: true, unit: clock().size });
};

function parameterAxis({ labels, log, positions }) {
  if (log) {
    const known = positions.filter((position) => position !== null).sort((a, b) => a - b);
    return { type: "log", exponentformat: "e", dtick: logTick(known[0], known.at(-1)) };
  }
  if (!labels) return { exponentformat: "e" };
  const ticks = labels.map((_, index) => index).filter((index) => index % Math.ceil(labels.length / 12) === 0);
  return {
    tickvals: ticks,
    ticktext: ticks.map((index) => plain(labels[index])),
    range: [-0.5, labels.length - 0.5],
  };
}

CHARTS.parameter = async (id) => {
  await awaited(id, source.details());
  const axis = run.axes.find(({ name }) => name === byId(id).closest("[data-subject]").dataset.subject);
  if (!axis) return sayEmpty(id, "This chart comes with the next update.");
  // Trials with the same choice are spread a little sideways, so that equal scores do not hide each other.
  const nudge = (number) => (axis.labels ? 0.36 * (((number * 0.618034 + 0.5) % 1) - 0.5) : 0);
  const place = ({ number }) => ((axis.positions[number] ?? null) === null ? null : axis.positions[number] + nudge(number));
  return plotTrials(id, place, [], { xaxis: parameterAxis(axis) });
};

// With several objectives: the first against another. No trial beats one on the front on all of them.
CHARTS.front = (id, index) => {
  const { metrics, values, trials: front } = run.front;
  const known = run.trials.filter(({ number }) => values[number]);
  const [across, up] = [(trial) => values[trial.number][index], (trial) => values[trial.number][0]];
  const label = ({ number, params }) =>
    hover(`Trial ${number}`, ...metrics.map((name, at) => `${name} ${formatNumber(values[number][at])}`), params);
  const marks = (trials, name, marker) => ({
    name, marker, mode: "markers", hoverinfo: "text",
    x: trials.map(across), y: trials.map(up), hovertext: trials.map(label),
    customdata: trials.map((trial) => trial.number),
  });
  const leading = known.filter((trial) => front.includes(trial.number)).sort((a, b) => across(a) - across(b));
  const rest = known.filter((trial) => !front.includes(trial.number));
  const line = metrics.length === 2 && { mode: "lines+markers", line: { color: colour("accent"), width: 1 } };
  return plot(
    id,
    [
      marks(rest.filter((trial) => trial.unmet), "misses a requirement", { symbol: "circle-open", color: colour("flag") }),
      marks(rest.filter((trial) => !trial.unmet), "beaten", { size: dotSize(), color: colour("pruned"), opacity: 0.75 }),
      { ...marks(leading, "front", { symbol: "diamond", size: 9, color: colour("accent") }), ...line },
      marks(known.filter((trial) => trial.number === state.trial), "", ring()),
    ],
    {
      xaxis: { title: titled(metrics[index]), ...scaleOf(known.map(across)) },
      yaxis: { title: titled(metrics[0]), ...scaleOf(known.map(up)) },
    },
    { buttons: true },
  );
};
