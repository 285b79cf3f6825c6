// The charts of attempts: their memory, and the slots that they ran in.

const TONES = { succeeded: "succeeded", pruned: "pruned", running: "running", interrupted: "flag" };
const toneOf = (attempt) => TONES[attempt.outcome] ?? "failed";
const chosenAttempts = () => run.attempts.filter((attempt) => attempt.trial === state.trial);
const memoryUnit = run.attempts.some((attempt) => attempt.peak > 4096)
  ? { size: 1024, name: "GiB" }
  : { size: 1, name: "MiB" };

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
    y: ages.length ? [...sizes, sizes.at(-1)].map((size) => size / memoryUnit.size) : [],
  };
}

function attemptMarks(attempts, originOf, unit, name, marker) {
  return {
    name,
    marker,
    mode: "markers",
    cliponaxis: false,
    x: attempts.map((attempt) => (originOf(attempt) + attempt.seconds) / unit.size),
    y: attempts.map((attempt) => (attempt.peak ?? 0) / memoryUnit.size),
    customdata: attempts.map((attempt) => attempt.trial),
    hovertext: attempts.map(attemptHover),
    hoverinfo: "text",
  };
}

function troubleMarks(attempts, originOf, unit) {
  const marks = (key, name, marker) =>
    attemptMarks(attempts.filter((attempt) => attempt[key]), originOf, unit, name, { size: 10, ...marker });
  return [
    marks("leak", "leak", { symbol: "triangle-up", color: colour("flag") }),
    marks("oom", "out of memory", { symbol: "x", color: colour("failed") }),
  ];
}

// The cap is left out where it would squash the lines.
function capLine(attempts, end) {
  const y = attempts.some((attempt) => run.cap && attempt.peak > run.cap / 3) ? run.cap / memoryUnit.size : null;
  const line = { color: colour("failed"), width: 1, dash: "dot" };
  return { name: "limit", mode: "lines", hoverinfo: "skip", x: y ? [0, end] : [], y: [y, y], line };
}

const memoryAxis = () => ({ ticksuffix: ` ${memoryUnit.name}`, rangemode: "tozero" });

function drawGrowth() {
  const attempts = chosenAttempts();
  if (!attempts.some((attempt) => attempt.sizes.length)) {
    return sayEmpty("growth", "An attempt's memory is recorded when it ends.");
  }
  attempts.sort((a, b) => a.fold - b.fold);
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
  return plot("growth", [...lines, capLine(attempts, longest / unit.size), ...troubleMarks(attempts, () => 0, unit)], {
    xaxis: { ticksuffix: ` ${unit.name}`, title: titled("since its start"), rangemode: "tozero" },
    yaxis: memoryAxis(),
  });
}

const visibleTimes = () => clockAxis().range.map((time) => time * clock.size);

function visibleAttempts() {
  const [from, to] = visibleTimes();
  return run.attempts.filter(({ start, seconds }) => start <= to && start + seconds >= from);
}

// The two charts of the whole run share their margins and their zoom.
async function plotOnClock(id, traces, layout) {
  const margin = { l: 66, r: 10, t: 10, b: 30 };
  const fresh = await plot(id, traces, { margin, ...pauseMarks(), xaxis: clockAxis(), ...layout }, { buttons: true });
  if (!fresh) return;
  byId(id).on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((key) => key.startsWith("xaxis"))) return;
    state.range = change["xaxis.autorange"] ? null : byId(id).layout.xaxis.range.slice();
    redraw(["memory", "timeline"]);
  });
}

// Plotly makes an element for each marker and each piece of a line, and thousands of those are slow.
// So points that only answer the pointer lie on a line with no width, and each slot's shapes are one piece.
const UNSEEN = { mode: "lines", line: { width: 0 } };

function bySlot(spans, shapeOf) {
  const pieces = run.slots.map(() => ({ x: [], y: [] }));
  for (const span of spans) {
    const { x, y } = shapeOf(span);
    pieces[span.slot].x.push(...x);
    pieces[span.slot].y.push(...y);
  }
  return pieces.filter((piece) => piece.x.length);
}

function drawMemory() {
  const startOf = (attempt) => attempt.start;
  const taken = (attempt) => {
    const { x, y } = memoryLine(attempt, attempt.start, clock);
    return { x: [attempt.start / clock.size, ...x, (attempt.start + attempt.seconds) / clock.size], y: [0, ...y, 0] };
  };
  const others = visibleAttempts().filter((attempt) => attempt.trial !== state.trial && attempt.sizes.length);
  const several = run.trials.length > 1;
  const ends = attemptMarks(run.attempts.filter((attempt) => attempt.peak), startOf, clock, "", {});
  return plotOnClock(
    "memory",
    [
      joined(bySlot(others, taken), {
        name: "other trials",
        line: { color: colour(others.length > 200 ? "faint" : "pruned"), width: 1 },
      }),
      joined(chosenAttempts().filter((attempt) => attempt.sizes.length).map(taken), {
        name: several ? `trial ${state.trial}` : "",
        line: { color: colour("accent"), width: 2 },
      }),
      capLine(run.attempts, run.length / clock.size),
      { ...ends, ...UNSEEN },
      ...troubleMarks(run.attempts, startOf, clock),
    ],
    { yaxis: { ...memoryAxis(), fixedrange: true } },
  );
}

function blocks(spans, name, fillcolor, line = { width: 0 }) {
  const outline = ({ start, seconds, slot }) => {
    const [left, right] = [start / clock.size, (start + seconds) / clock.size];
    return { x: [left, left, right, right, left], y: [-1, 1, 1, -1, -1].map((side) => slot + 0.36 * side) };
  };
  const outlines = line.width ? spans.map(outline) : bySlot(spans, outline);
  return joined(outlines, { name, fill: fillcolor ? "toself" : "none", fillcolor, line: { simplify: false, ...line } });
}

function drawTimeline() {
  const [from, to] = visibleTimes();
  const visible = visibleAttempts();
  const roomy = visible.length < (run.slots.length * byId("timeline").clientWidth) / 6;
  const border = { color: colour("card"), width: roomy ? 0.6 : 0 };
  const group = (tone, name = tone) =>
    blocks(visible.filter((attempt) => toneOf(attempt) === tone), name, colour(tone), border);
  const tracks = run.slots.map((_, slot) => ({ start: 0, seconds: run.length, slot }));
  const targets = {
    ...UNSEEN,
    x: visible.map(({ start, seconds }) => (Math.max(start, from) + Math.min(start + seconds, to)) / 2 / clock.size),
    y: visible.map((attempt) => attempt.slot),
    customdata: visible.map((attempt) => attempt.trial),
    hovertext: visible.map(attemptHover),
    hoverinfo: "text",
  };
  const chosen = run.trials.length > 1 ? chosenAttempts() : [];
  const ticks = tracks.map(({ slot }) => slot).filter((slot) => slot % Math.ceil(tracks.length / 32) === 0);
  return plotOnClock(
    "timeline",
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
}
