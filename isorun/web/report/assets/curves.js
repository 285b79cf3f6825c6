// Learning curves: the chosen trial's folds, over the means of the leading trials.

const points = (line) => ({ x: line.x ?? line.y.map((_, step) => step), y: line.y });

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

CHARTS.curves = async (id) => {
  const number = state.trial;
  const { metrics, curves } = await chosenTrialData(id);
  const name = showMenu("metric", metrics);
  if (name === undefined) {
    return sayEmpty(id, "Nothing was reported. Curves come from job.report() or job.callbacks().");
  }
  const linesOf = (trial) => curves[trial]?.[metrics.indexOf(name)] ?? [];
  const lines = linesOf(number);
  if (!lines.length) return sayEmpty(id, `Trial ${number} has not reported ${name}.`);
  const others = run.leaders
    .filter((trial) => trial !== number)
    .map((trial) => meanOverFolds(linesOf(trial)))
    .filter((line) => line.x.length > 1);
  const own = lines.map(points).map(({ x, y }, index) => {
    const label = run.folds ? `fold ${lines[index].fold}` : `trial ${number}`;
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
    name: run.trials.length > run.leaders.length ? `the top ${run.leaders.length} trials` : "other trials",
    line: { color: colour("faint"), width: 1 },
    opacity: 0.7,
  });
  return plot(id, [behind, ...own], {
    xaxis: { title: titled("step") },
    yaxis: curveRange(own, others),
  });
};
