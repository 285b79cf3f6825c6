// The page itself: the leaderboard's controls, the chosen trial, and the order in which charts are drawn.

const CHARTS = new Map(
  [
    ["progress", drawProgress],
    ["curves", drawCurves],
    ["growth", drawGrowth],
    ...run.axes.map((_, index) => [`axis-${index}`, () => drawParameter(index)]),
    ["memory", drawMemory],
    ["timeline", drawTimeline],
  ].filter(([id]) => byId(id)),
);
const stale = new Set();

function isInView(id) {
  const { top, bottom } = byId(id).getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

// One chart at a time and those in view first, so that the page answers meanwhile.
async function redraw(ids = CHARTS.keys()) {
  for (const id of ids) stale.add(id);
  if (document.body.ariaBusy === "true") return;
  document.body.ariaBusy = "true";
  while (stale.size) {
    await new Promise((resume) => setTimeout(resume));
    const id = [...stale].find(isInView) ?? [...stale][0];
    stale.delete(id);
    try {
      await CHARTS.get(id)();
    } catch (error) {
      console.error(error);
      sayEmpty(id, "This chart could not be drawn.");
    }
  }
  document.body.ariaBusy = "false";
}

function attemptRow(attempt) {
  const outcome = element("td", "", "text");
  outcome.append(element("span", attempt.outcome, `pill ${toneOf(attempt)}`));
  const row = element("tr", "");
  row.append(
    element("td", attempt.fold),
    element("td", attempt.number),
    outcome,
    element("td", attempt.batch ?? ""),
    element("td", formatDuration(attempt.seconds)),
    element("td", attempt.peak ? formatSize(attempt.peak) : ""),
    element("td", [attempt.message, attempt.leak, attempt.metrics].filter(Boolean).join("; "), "prose"),
  );
  return row;
}

function choose(number) {
  const trial = run.trials[number];
  state.trial = number;
  const status = number === run.best && run.trials.length > 1 ? "best" : trial.status;
  byId("trial-title").replaceChildren(`Trial ${number} `, element("span", status, `pill ${trial.status}`));
  byId("trial-params").textContent = [trial.params, trial.reason].filter(Boolean).join(" · ");
  const attempts = chosenAttempts().sort((a, b) => a.fold - b.fold || a.number - b.number);
  byId("attempts").replaceChildren(...attempts.map(attemptRow));
  byId("attempt-count").textContent = `${attempts.length} attempt${attempts.length === 1 ? "" : "s"}`;
  for (const row of board.rows) row.classList.toggle("chosen", Number(row.dataset.trial) === number);
  redraw();
}

const FIRST_ROWS = 10;
const board = { rows: Array.from(byId("board")?.tBodies[0].rows ?? []), limit: FIRST_ROWS };

function showRows() {
  const words = (byId("filter")?.value ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  let matches = 0;
  for (const row of board.rows) {
    const cells = words.length ? Array.from(row.cells, (cell) => cell.textContent) : [];
    const text = `${cells.join(" ")} ${run.trials[row.dataset.trial].params}`.toLowerCase();
    row.hidden = !words.every((word) => text.includes(word)) || ++matches > board.limit;
  }
  const left = matches - board.limit;
  byId("more").hidden = matches <= FIRST_ROWS;
  byId("more").textContent = left > 0 ? `Show ${left > 100 ? `100 of ${left}` : left} more` : "Show fewer";
  byId("more").onclick = () => {
    board.limit = left > 0 ? board.limit + 100 : FIRST_ROWS;
    showRows();
  };
}

// Numbers come before text, and empty cells last, in both directions.
function sortBy(header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentNode.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const keyed = board.rows.map((row) => {
    const cell = row.cells[header.cellIndex];
    const text = (cell.dataset.key ?? cell.textContent).trim();
    return { row, text, kind: text === "" ? 2 : Number.isNaN(Number(text)) ? 1 : 0 };
  });
  keyed.sort((a, b) => a.kind - b.kind || sign * (a.kind ? a.text.localeCompare(b.text) : a.text - b.text));
  board.rows = keyed.map(({ row }) => row);
  byId("board").tBodies[0].append(...board.rows);
  showRows();
}

function wireBoard() {
  for (const header of byId("board").tHead.rows[0].cells) {
    header.replaceChildren(element("button", header.textContent));
    header.onclick = () => sortBy(header);
  }
  byId("board").tBodies[0].onclick = ({ target }) => {
    const row = target.closest("tr");
    if (row) choose(Number(row.dataset.trial));
  };
  byId("filter")?.addEventListener("input", showRows);
  showRows();
}

byId("metric")?.addEventListener("change", ({ target }) => {
  state.metric = target.selectedIndex;
  redraw(["curves"]);
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => redraw());
if (run.trials.length) {
  wireBoard();
  choose(run.chosen);
} else {
  redraw();
}
