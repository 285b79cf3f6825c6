// The charts of attempts: their memory, and the slots that they ran in.

const TONES = { succeeded: "succeeded", pruned: "pruned", running: "running", interrupted: "flag" };
const toneOf = (attempt) => TONES[attempt.outcome] ?? "failed";
const ofChosenTrial = (attempts) => attempts.filter((attempt) => attempt.trial === state.trial);
const memoryUnit = () => (run.peak > 4096 ? { size: 1024, name: "GiB" } : { size: 1, name: "MiB" });

function attemptHover(attempt) {
  const { trial, fold, number, outcome, seconds, peak, batch } = attempt;
  return hover(
    `Trial ${trial}${fold === null ? "" : ` fold ${fold}`}${number > 1 ? ` attempt ${number}` : ""}`,
    [outcome, formatDuration(seconds), peak && formatSize(peak), batch && `batch ${batch}`].filter(Boolean).join(", "),
    attempt.message,
    attempt.leak,
  );
}

// The last sample stands for the time up to the attempt's end.
function memoryLine(attempt, origin, unit) {
  const { ages, sizes, seconds } = attempt;
  return {
    x: ages.length ? [...ages, Math.max(seconds, ages.at(-1))].map((age) => (origin + age) / unit.size) : [],
    y: ages.length ? [...sizes, sizes.at(-1)].map((size) => size / memoryUnit().size) : [],
  };
}

function attemptMarks(attempts, originOf, unit, name, marker) {
  return {
    name,
    marker,
    mode: "markers",
    cliponaxis: false,
    x: attempts.map((attempt) => (originOf(attempt) + attempt.seconds) / unit.size),
    y: attempts.map((attempt) => (attempt.peak ?? 0) / memoryUnit().size),
    customdata: attempts.map((attempt) => attempt.trial),
    hovertext: attempts.map(attemptHover),
    hoverinfo: "text",
  };
}

function notableMarks(attempts, originOf, unit) {
  const marks = (key, name, marker) =>
    attemptMarks(attempts.filter((attempt) => attempt[key]), originOf, unit, name, { size: 10, ...marker });
  const unsampled = attempts.filter((attempt) => !attempt.sizes.length && attempt.outcome !== "running");
  return [
    attemptMarks(unsampled, originOf, unit, "too short to sample", { symbol: "diamond-open", size: 7, color: colour("muted") }),
    marks("leak", "leak", { symbol: "triangle-up", color: colour("flag") }),
    marks("oom", "out of memory", { symbol: "x", color: colour("failed") }),
  ];
}

// The cap is left out where it would squash the lines.
function capLine(attempts, end) {
  const y = attempts.some((attempt) => run.cap && attempt.peak > run.cap / 3) ? run.cap / memoryUnit().size : null;
  const line = { color: colour("failed"), width: 1, dash: "dot" };
  return { name: "limit", mode: "lines", hoverinfo: "skip", x: y ? [0, end] : [], y: [y, y], line };
}

const memoryAxis = () => ({ ticksuffix: ` ${memoryUnit().name}`, rangemode: "tozero" });

CHARTS.growth = async (id) => {
  const attempts = [...(await chosenTrialData(id)).attempts].sort((a, b) => a.fold - b.fold);
  if (attempts.every((attempt) => !attempt.sizes.length && attempt.outcome === "running")) {
    return sayEmpty(id, "No memory has been measured yet.");
  }
  const longest = Math.max(...attempts.map((attempt) => attempt.seconds));
  const unit = timeUnit(longest);
  const lines = attempts.map((attempt) => {
    const { x, y } = memoryLine(attempt, 0, unit);
    return {
      x, y,
      name: run.folds && run.folds <= FOLD_COLOURS.length && toneOf(attempt) !== "failed" ? `fold ${attempt.fold}` : "",
      mode: "lines",
      line: { color: foldColour(attempt.fold), width: 2, dash: toneOf(attempt) === "failed" ? "dot" : "solid" },
      hovertext: attemptHover(attempt),
      hoverinfo: "y+text",
    };
  });
  return plot(id, [...lines, capLine(attempts, longest / unit.size), ...notableMarks(attempts, () => 0, unit)], {
    xaxis: { ticksuffix: ` ${unit.name}`, title: titled("since its start"), rangemode: "tozero" },
    yaxis: memoryAxis(),
  }, { unit: unit.size });
};

const visibleTimes = () => zoomOf("clock").x ?? [0, 1.01 * run.length || 1];

function visibleAttempts(attempts) {
  const [from, to] = visibleTimes();
  return attempts.filter(({ start, seconds }) => start <= to && start + seconds >= from);
}

// The two charts of the whole run share their margins and their zoom.
function plotOnClock(id, traces, layout) {
  const margin = { l: 66, r: 10, t: 10, b: 30 };
  const xaxis = { ticksuffix: ` ${clock().name}`, range: visibleTimes().map((time) => time / clock().size) };
  const options = { buttons: true, zoom: "clock", unit: clock().size };
  return plot(id, traces, { margin, ...pauseMarks(), xaxis, ...layout }, options);
}

// Plotly makes an element for each marker and each piece of a line, and thousands of those are slow.
// So points that only answer the pointer lie on a line with no width, and each slot's shapes are one piece.
const UNSEEN = { mode: "lines", line: { width: 0 } };

function bySlot(spans, shapeOf) {
  const pieces = run.slots.map(() => ({ x: [], y: [] }));
  for (const span of spans) {
    const { x, y } = shapeOf(span);
    if (!pieces[span.slot]) continue;
    pieces[span.slot].x.push(...x);
    pieces[span.slot].y.push(...y);
  }
  return pieces.filter((piece) => piece.x.length);
}

CHARTS.memory = async (id) => {
  const attempts = await awaited(id, source.attempts());
  const startOf = (attempt) => attempt.start;
  const taken = (attempt) => {
    const { x, y } = memoryLine(attempt, attempt.start, clock());
    return { x: [attempt.start / clock().size, ...x, (attempt.start + attempt.seconds) / clock().size], y: [0, ...y, 0] };
  };
  const others = visibleAttempts(attempts).filter((attempt) => attempt.trial !== state.trial && attempt.sizes.length);
  const several = run.trials.length > 1;
  const ends = attemptMarks(attempts.filter((attempt) => attempt.peak), startOf, clock(), "", {});
  return plotOnClock(
    id,
    [
      joined(bySlot(others, taken), {
        name: "other trials",
        line: { color: colour(others.length > 200 ? "faint" : "pruned"), width: 1 },
      }),
      joined(ofChosenTrial(attempts).filter((attempt) => attempt.sizes.length).map(taken), {
        name: several ? `trial ${state.trial}` : "",
        line: { color: colour("accent"), width: 2 },
      }),
      capLine(attempts, run.length / clock().size),
      { ...ends, ...UNSEEN },
      ...notableMarks(attempts, startOf, clock()),
    ],
    { yaxis: { ...memoryAxis(), fixedrange: true } },
  );
};

function blocks(spans, name, fillcolor, line = { width: 0 }) {
  const outline = ({ start, seconds, slot }) => {
    const [left, right] = [start / clock().size, (start + seconds) / clock().size];
    return { x: [left, left, right, right, left], y: [-1, 1, 1, -1, -1].map((side) => slot + 0.36 * side) };
  };
  const outlines = line.width ? spans.map(outline) : bySlot(spans, outline);
  return joined(outlines, { name, fill: fillcolor ? "toself" : "none", fillcolor, line: { simplify: false, ...line } });
}

CHARTS.timeline = async (id) => {
  const attempts = await awaited(id, source.attempts());
  const [from, to] = visibleTimes();
  const visible = visibleAttempts(attempts);
  const roomy = visible.length < (run.slots.length * byId(id).clientWidth) / 6;
  const border = { color: colour("card"), width: roomy ? 0.6 : 0 };
  const group = (tone, name = tone) =>
    blocks(visible.filter((attempt) => toneOf(attempt) === tone), name, colour(tone), border);
  const tracks = run.slots.map((_, slot) => ({ start: 0, seconds: run.length, slot }));
  const targets = {
    ...UNSEEN,
    x: visible.map(({ start, seconds }) => (Math.max(start, from) + Math.min(start + seconds, to)) / 2 / clock().size),
    y: visible.map((attempt) => attempt.slot),
    customdata: visible.map((attempt) => attempt.trial),
    hovertext: visible.map(attemptHover),
    hoverinfo: "text",
  };
  const chosen = run.trials.length > 1 ? ofChosenTrial(attempts) : [];
  const ticks = tracks.map(({ slot }) => slot).filter((slot) => slot % Math.ceil(tracks.length / 32) === 0);
  return plotOnClock(
    id,
    [
      blocks(tracks, "idle", colour("rule")),
      ...["succeeded", "pruned", "failed", "running"].map((tone) => group(tone)),
      group("flag", "interrupted"),
      blocks(chosen, `trial ${state.trial}`, null, { color: colour("ink"), width: 1.5 }),
      targets,
    ],
    {
      hoverdistance: 200,
      yaxis: {
        tickvals: ticks,
        ticktext: ticks.map((slot) => plain(run.slots[slot])),
        range: [tracks.length - 0.5, -0.5],
        showgrid: false,
        fixedrange: true,
      },
    },
  );
};
