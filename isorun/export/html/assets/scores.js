// The charts of scores: over time, against each parameter, and along a trial's steps.

const scored = run.trials.filter((trial) => trial.score !== null);
const pruned = run.trials.filter((trial) => trial.estimate !== null);
const scoreOf = (trial) => trial.score ?? trial.estimate;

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

const edge = worstDrawn();
const isOffScale = (trial) => edge !== null && (run.maximize ? scoreOf(trial) < edge : scoreOf(trial) > edge);
const heightOf = (trial) => (isOffScale(trial) ? edge : scoreOf(trial));
const DOT = run.trials.length > 200 ? 5 : 8;

const endOf = new Map();
for (const { trial, start, seconds } of run.attempts) {
  endOf.set(trial, Math.max(endOf.get(trial) ?? 0, start + seconds));
}

function trialHover(trial) {
  const score = `${run.metric} ${formatNumber(scoreOf(trial))}${trial.score === null ? " (estimated; pruned)" : ""}`;
  return hover(`Trial ${trial.number}`, score, trial.params);
}

function dots(trials, place, marker, name) {
  const placed = trials.filter((trial) => place(trial) !== null);
  return {
    name,
    mode: "markers",
    x: placed.map(place),
    y: placed.map(heightOf),
    customdata: placed.map((trial) => trial.number),
    hovertext: placed.map(trialHover),
    hoverinfo: "text",
    marker: { size: DOT, ...marker },
  };
}

function trialDots(place) {
  const chosen = [...scored, ...pruned].filter((trial) => trial.number === state.trial);
  const ring = { symbol: "circle-open", size: 15, color: colour("ink"), line: { width: 1.5 } };
  const onScale = (trials) => trials.filter((trial) => !isOffScale(trial));
  const arrow = { symbol: run.maximize ? "triangle-down" : "triangle-up", color: colour("pruned") };
  return [
    dots([...scored, ...pruned].filter(isOffScale), place, arrow, "off the scale"),
    dots(onScale(pruned), place, { symbol: "circle-open", color: colour("pruned"), size: DOT - 1 }, "pruned"),
    dots(onScale(scored), place, { color: colour("succeeded"), opacity: 0.75 }, "succeeded"),
    dots(chosen, place, ring),
  ];
}

function bestSoFar(place) {
  const line = { x: [], y: [] };
  for (const trial of run.maximize === null ? [] : [...scored].sort((a, b) => place(a) - place(b))) {
    const best = line.y.at(-1);
    if (best === undefined || (run.maximize ? heightOf(trial) > best : heightOf(trial) < best)) {
      line.x.push(place(trial));
      line.y.push(heightOf(trial));
    }
  }
  return line.y.length ? { x: [...line.x, run.length / clock.size], y: [...line.y, line.y.at(-1)] } : line;
}

// Failed trials have no score, so they get a strip of their own under the others.
function plotTrials(id, place, extra, layout, options) {
  const failed = run.trials.filter((trial) => trial.status === "failed" && place(trial) !== null);
  const crosses = {
    name: "failed",
    mode: "markers",
    yaxis: "y2",
    x: failed.map(place),
    y: failed.map(() => 0),
    customdata: failed.map((trial) => trial.number),
    hovertext: failed.map((trial) => hover(`Trial ${trial.number} failed`, trial.reason, trial.params)),
    hoverinfo: "text",
    marker: { symbol: "x", size: DOT, color: colour("failed") },
  };
  const axes = {
    xaxis: { ...layout.xaxis, anchor: failed.length ? "y2" : "y" },
    yaxis: { ...layout.yaxis, ...scaleOf([...scored, ...pruned].map(heightOf)), domain: [failed.length ? 0.1 : 0, 1] },
    ...(failed.length && { yaxis2: { domain: [0, 0.09], visible: false, fixedrange: true } }),
  };
  return plot(id, [...trialDots(place), ...extra, crosses], { ...layout, ...axes }, options);
}

function drawProgress() {
  const place = (trial) => (endOf.get(trial.number) ?? 0) / clock.size;
  const line = { shape: "hv", color: colour("accent"), width: 2 };
  const best = { ...bestSoFar(place), name: "best so far", mode: "lines", hoverinfo: "skip", line };
  const xaxis = { ticksuffix: ` ${clock.name}`, rangemode: "tozero" };
  const layout = { ...pauseMarks(), xaxis, yaxis: { title: titled(run.metric) } };
  return plotTrials("progress", place, [best], layout, { buttons: true });
}

function parameterAxis({ labels, log, positions }) {
  if (log) {
    const known = positions.filter((position) => position !== null).sort((a, b) => a - b);
    return { type: "log", exponentformat: "e", dtick: logTick(known[0], known.at(-1)) };
  }
  if (!labels) return { exponentformat: "e" };
  const ticks = labels.map((_, index) => index).filter((index) => index % Math.ceil(labels.length / 12) === 0);
  return {
    tickvals: ticks,
    ticktext: ticks.map((index) => plain(clipped(labels[index], 16))),
    range: [-0.5, labels.length - 0.5],
  };
}

function drawParameter(index) {
  const axis = run.axes[index];
  // Trials with the same choice are spread a little sideways, so that equal scores do not hide each other.
  const nudge = (number) => (axis.labels ? 0.36 * (((number * 0.618034 + 0.5) % 1) - 0.5) : 0);
  const place = ({ number }) => (axis.positions[number] === null ? null : axis.positions[number] + nudge(number));
  return plotTrials(`axis-${index}`, place, [], { xaxis: parameterAxis(axis) }, { legend: false });
}

const OTHER_CURVES = 50;
const points = (line) => ({ x: line.x ?? line.y.map((_, step) => step), y: line.y });

// The trials behind the chosen one: all of them, or the best.
const backdrop = [...scored]
  .sort((a, b) => (run.maximize ? b.score - a.score : a.score - b.score))
  .concat(run.trials.filter((trial) => trial.score === null))
  .slice(0, OTHER_CURVES);

// The mean at the steps that the most folds share.
function meanOverFolds(lines) {
  const steps = new Map();
  for (const { x, y } of lines.map(points)) {
    x.forEach((step, index) => y[index] !== null && steps.set(step, [...(steps.get(step) ?? []), y[index]]));
  }
  const folds = Math.max(...[...steps.values()].map((values) => values.length));
  const x = [...steps.keys()].filter((step) => steps.get(step).length === folds).sort((a, b) => a - b);
  return { x, y: x.map((step) => steps.get(step).reduce((sum, value) => sum + value) / folds) };
}

// The chosen trial's whole curves, and the bulk of the others.
function curveRange(own, others) {
  const sorted = (lines) => lines.flatMap((line) => line.y).filter((y) => y !== null).sort((a, b) => a - b);
  const [mine, rest] = [sorted(own), sorted(others)];
  const scale = scaleOf(mine);
  if (scale.type || !mine.length || !rest.length) return scale;
  const reach = 2 * (mine.at(-1) - mine[0]) || Infinity;
  const low = Math.min(mine[0], Math.max(rest[Math.floor(0.05 * rest.length)], mine[0] - reach));
  const high = Math.max(mine.at(-1), Math.min(rest[Math.floor(0.95 * rest.length)], mine.at(-1) + reach));
  return high > low ? { range: [low - 0.06 * (high - low), high + 0.06 * (high - low)] } : {};
}

function drawCurves() {
  const name = run.metrics[state.metric];
  if (name === undefined) {
    return sayEmpty("curves", "Nothing was reported. Curves come from job.report() or job.callbacks().");
  }
  const lines = run.trials[state.trial].curves[state.metric];
  if (!lines.length) return sayEmpty("curves", `Trial ${state.trial} has not reported ${name}.`);
  const others = backdrop
    .filter((trial) => trial.number !== state.trial)
    .map((trial) => meanOverFolds(trial.curves[state.metric]))
    .filter((line) => line.x.length > 1);
  const own = lines.map(points).map(({ x, y }, index) => {
    const label = run.folds ? `fold ${lines[index].fold}` : `trial ${state.trial}`;
    return {
      x, y,
      name: lines.length <= FOLD_COLOURS.length ? label : "",
      mode: x.length < 4 ? "lines+markers" : "lines",
      line: { color: foldColour(lines[index].fold), width: 2 },
      hovertext: y.map((value, at) => hover(label, `${name} ${value} at step ${x[at]}`)),
      hoverinfo: "text",
    };
  });
  const behind = joined(others, {
    name: run.trials.length > OTHER_CURVES ? `the top ${OTHER_CURVES} trials` : "other trials",
    line: { color: colour("faint"), width: 1 },
    opacity: 0.7,
  });
  return plot("curves", [behind, ...own], {
    xaxis: { title: titled("step") },
    yaxis: curveRange(own, others),
  });
}
