// The charts that only `isorun ui` has: runs side by side, and a model's history.

let pageData = null;
views.unshift((data) => (pageData = data));

function comparedMetric() {
  const name = showMenu("metric", pageData.metrics);
  return [name, pageData.metrics.indexOf(name)];
}

CHARTS.comparedFolds = (id) => {
  const [metric, at] = comparedMetric();
  const traces = pageData.compared.map(({ name, folds }, index) => ({
    name,
    x: folds[at].map((_, fold) => fold),
    y: folds[at],
    mode: "markers",
    marker: { size: 9, color: foldColour(index), opacity: 0.8 },
    hovertext: folds[at].map((value, fold) => hover(name, `fold ${fold}: ${metric} ${value}`)),
    hoverinfo: "text",
  }));
  const scores = traces.flatMap(({ y }) => y);
  if (scores.every((score) => score === null)) return sayEmpty(id, `No job has ended with ${metric}.`);
  const dtick = Math.ceil(Math.max(...traces.map(({ x }) => x.length)) / 10);
  return plot(id, traces, { xaxis: { title: titled("fold"), dtick }, yaxis: scaleOf(scores) });
};

CHARTS.comparedCurves = (id) => {
  const [metric, at] = comparedMetric();
  const traces = pageData.compared.map(({ name, curves }, index) => {
    const { x, y } = meanOverFolds(curves[at]);
    return {
      name, x, y,
      mode: x.length < 4 ? "lines+markers" : "lines",
      line: { color: foldColour(index), width: 2 },
      hovertext: y.map((value, step) => hover(name, `${metric} ${formatNumber(value)} at step ${x[step]}`)),
      hoverinfo: "text",
    };
  });
  if (metric === pageData.judged) return sayEmpty(id, "The verdict's scores have no curves. Choose a reported metric from the menu.");
  if (traces.every(({ x }) => !x.length)) return sayEmpty(id, `None of these has reported ${metric}.`);
  return plot(id, traces, { xaxis: { title: titled("step") }, yaxis: scaleOf(traces.flatMap(({ y }) => y)) });
};

// Times are the server's, as in the table below the chart.
CHARTS.history = (id) => {
  const { history, metric } = pageData;
  const live = history.filter(({ against }) => against !== null);
  const candidates = [...new Set(history.map(({ decision }) => decision))].map((name) => {
    const entries = history.filter(({ decision }) => decision === name);
    return {
      name,
      x: entries.map(({ time }) => time),
      y: entries.map(({ score }) => score),
      mode: "markers",
      marker: { size: 9, color: colour(entries[0].tone) },
      hovertext: entries.map(({ time, score, version }) => hover(`v${version} ${name}`, time, `${metric} ${score}`)),
      hoverinfo: "text",
    };
  });
  const compared = {
    name: "live version",
    x: live.map(({ time }) => time),
    y: live.map(({ against }) => against),
    mode: "lines+markers",
    marker: { symbol: "circle-open", size: 6, color: colour("accent") },
    line: { color: colour("accent"), width: 1 },
    hoverinfo: "x+y",
  };
  const watched = history.filter(({ served }) => served !== null);
  const served = {
    name: "served, on new rows",
    x: watched.map(({ time }) => time),
    y: watched.map(({ served }) => served),
    mode: "lines+markers",
    marker: { symbol: "diamond", size: 6, color: colour("flag") },
    line: { color: colour("flag"), width: 1, dash: "dot" },
    hoverinfo: "x+y",
  };
  const yaxis = { title: titled(metric), ...scaleOf(history.map(({ score }) => score)) };
  // Around a single time, Plotly would count milliseconds.
  const single = history.every(({ time }) => time === history[0].time);
  const xaxis = { type: "date", ...(single && { tickvals: [history[0].time], tickformat: "%Y-%m-%d %H:%M" }) };
  return plot(id, [compared, ...candidates, ...(watched.length ? [served] : [])], { xaxis, yaxis }, { buttons: true });
};
