// A run's page: the chosen trial, its attempts, and the links that lead to it.

let run = null;
const state = { trial: null };

function attemptRow(attempt) {
  const outcome = element("td", "", "text");
  outcome.append(element("span", attempt.outcome, `pill ${toneOf(attempt)}`));
  const row = element("tr");
  const saved = attempt.epoch && `the weights of epoch ${attempt.epoch}`;
  row.append(element("td", attempt.fold), element("td", attempt.number), outcome);
  if (run.logs) {
    const job = { trial: attempt.trial, fold: attempt.fold ?? 0, attempt: attempt.number };
    row.append(element("td", "", "text"));
    row.lastChild.append(Object.assign(element("a", "log"), { href: `${run.logs}?${new URLSearchParams(job)}` }));
  }
  row.append(
    element("td", attempt.batch ?? ""),
    element("td", formatDuration(attempt.seconds)),
    element("td", attempt.peak ? formatSize(attempt.peak) : ""),
    element("td", [attempt.message, attempt.leak, saved, attempt.metrics].filter(Boolean).join("; "), "prose"),
  );
  return row;
}

const NO_TRIAL = { metrics: [], curves: {}, attempts: [] };
const chosenTrialData = (id) => awaited(id, Number.isInteger(state.trial) && run.trials[state.trial] ? source.trial(state.trial) : NO_TRIAL);

CHARTS.attempts = async (id) => {
  const { attempts } = await chosenTrialData(id);
  patch(byId(id), [...attempts].sort((a, b) => a.fold - b.fold || a.number - b.number).map(attemptRow));
  markWideTables();
};

CHARTS.importance = async (id) => {
  const { shares, note } = await awaited(id, source.importance());
  const bars = element("div", "", "shares");
  for (const [name, share] of shares) {
    const [label, bar] = [Object.assign(element("span", name), { title: name }), element("div")];
    bar.appendChild(element("i")).style.width = `${100 * share}%`;
    bars.append(label, bar, element("b", `${Math.round(100 * share)}%`));
  }
  patch(byId(id), [bars, element("p", note, "note")]);
};

function showTrial() {
  const asked = choices.get("trial");
  state.trial = asked === null ? run.chosen : /^\d+$/.test(asked) ? Number(asked) : asked;
  const trial = run.trials[Number.isInteger(state.trial) ? state.trial : -1];
  run.table.chosen = String(state.trial);
  if (!byId("trial")) return;
  const status = trial?.number === run.best && run.count > 1 ? "best" : trial?.status;
  const title = trial
    ? [new Text(`Trial ${trial.number} `), element("span", status, `pill ${trial.status}`)]
    : [new Text(`This run has no trial ${clipped(asked, 20)}`)];
  const about = trial ? [trial.params, trial.reason] : [`It has ${counted(run.count, "trial")}, from number 0.`];
  patch(byId("trial-title"), title);
  patch(byId("trial-params"), [new Text(about.filter(Boolean).join(" · "))]);
  document.title = `${asked !== null && trial ? `Trial ${trial.number} · ` : ""}${run.name} · isorun`;
}

function goToTrial() {
  byId("jump").hidden = true;
  byId("trial").scrollIntoView();
  byId("trial").focus({ preventScroll: true });
}

// An address that names a trial opens on it. After a reload or Back, the browser restores the reader's place.
function goToNamedTrial() {
  const isNew = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  if (isNew && byId("trial") && choices.get("trial") !== null && ["", "#trial"].includes(location.hash)) goToTrial();
}

function choose(number) {
  if (String(number) !== choices.get("trial")) {
    choices.set({ trial: number, "zoom.curves": null, "zoom.growth": null }, true);
  }
  showTrial();
  showRows();
  wipeChangedCharts();
  redraw();
  // The trial's section is often off the screen, so offer a way there.
  byId("jump").textContent = `Trial ${number}: see its curves`;
  byId("jump").hidden = byId("curves").getBoundingClientRect().top < innerHeight - 120 && isInView("curves");
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[data-trial], #jump");
  const row = event.target.closest("#leaderboard tbody tr");
  if (row && byId("trial")) choose(Number(row.dataset.id));
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (link.dataset.trial) choose(Number(link.dataset.trial));
  goToTrial();
});
addEventListener("scroll", () => byId("jump")?.hidden === false && isInView("curves") && (byId("jump").hidden = true));
addEventListener("change", ({ target }) => {
  if (target.id !== "metric") return;
  choices.set({ metric: target.value, "zoom.curves": null, "zoom.folds": null });
  wipeChangedCharts();
});

// This runs before the table is shown, which marks the chosen row.
views.unshift((data) => {
  run = data.leaders ? data : null;
  if (!run) return;
  run.trials = data.points.map(([status, place, score, estimate, ended, unmet], number) => {
    const [params, reason] = data.labels?.[number] ?? [];
    return { number, status, place, score, estimate, ended, unmet, params, reason };
  });
  showTrial();
});
