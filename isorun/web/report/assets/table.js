// A page's main table (trials, runs or models): sorting, filtering and "Show more". table.py describes its data.

const MORE_ROWS = 100;
const MAX_PICKS = 8;
let table = null;
let printing = false;

const compareValues = (a, b) => (isNumber(a) && isNumber(b) ? a - b : compareText(a, b));
const idOf = (row) => row[table.id_column][0];

// A run that has been deleted is no longer ticked.
function picked() {
  const ids = new Set(table.rows.map(idOf));
  return JSON.parse(choices.get("pick") ?? "[]").filter((name) => ids.has(name));
}

// In both directions: numbers, then scores of unfinished trials, then text, then empty cells.
function sortedRows(rows) {
  const sort = choices.get("sort") ?? "";
  const at = table.columns.findIndex((column) => column.key === sort.replace(/^-/, ""));
  if (at < 0) return rows;
  const sign = sort.startsWith("-") ? -1 : 1;
  const keyed = rows.map((row) => {
    const value = valueOf(row[at]);
    return { row, value, group: value === "" ? 3 : !isNumber(value) ? 2 : row[at][1] === "partial" ? 1 : 0 };
  });
  keyed.sort((a, b) => a.group - b.group || sign * compareValues(a.value, b.value));
  return keyed.map(({ row }) => row);
}

function cellElement([text, style = "", value, link], column, id) {
  const cell = element("td", "", [column.style, Array.isArray(text) ? "" : style].join(" ").trim());
  if (typeof value === "string" && value.length > text.length && text.includes("…")) cell.title = value;
  if (Array.isArray(text)) {
    text.forEach((label, at) => cell.append(at ? " " : "", element("span", label, `pill ${at && style !== "tag" ? "flag" : style}`)));
  } else if (link) {
    cell.append(Object.assign(element("a", text), { href: link, title: text }));
  } else if (column.key === "trial") {
    cell.append(Object.assign(element("button", text), { ariaLabel: `Show trial ${text}` }));
  } else if (column.key === "pick") {
    const box = { type: "checkbox", value: id, ariaLabel: `Compare ${id}` };
    cell.append(Object.assign(element("input"), box));
  } else {
    const [main, spread] = column.style.includes("text") ? [text] : text.split(" ± ");
    cell.append(main, ...(spread ? [element("small", ` ± ${spread}`)] : []));
  }
  return cell;
}

function rowElement(row) {
  const id = idOf(row);
  const line = Object.assign(element("tr", "", id === table.chosen ? "chosen" : ""), { id: `row-${id}` });
  line.dataset.id = id;
  table.columns.forEach((column, at) => column.hidden || line.append(cellElement(row[at], column, id)));
  return line;
}

function headerElement({ key, name, style }) {
  const header = element("th", "", style);
  header.dataset.key = key;
  header.ariaSort = { [key]: "ascending", [`-${key}`]: "descending" }[choices.get("sort")] ?? null;
  header.append(key === "pick" ? name : element("button", name));
  return header;
}

function showRows() {
  const text = choices.get("filter") ?? "";
  const { accepts, problem } = parseFilter(text);
  const folded = new Set(choices.get("folded") === "shown" ? [] : table.folded);
  for (const name of folded.size ? picked() : []) folded.delete(name);
  const matching = table.rows.filter(accepts);
  const rows = sortedRows(matching.filter((row) => !folded.has(idOf(row))));
  const limit = printing ? rows.length : Number(choices.get("rows")) || table.first_rows;
  patch(byId("board").tHead.rows[0], table.columns.filter((column) => !column.hidden).map(headerElement));
  patch(byId("board").tBodies[0], rows.slice(0, limit).map(rowElement));
  if (byId("filter").value !== text) byId("filter").value = text;

  const [all, left] = [counted(table.total - folded.size, table.noun), rows.length - limit];
  const found = rows.length ? `${rows.length.toLocaleString("en")} of ${all}` : `None of ${all}`;
  const count = table.rows.length < table.total
    ? `Loading all ${all}…`
    : problem
    ? `${problem}, so none of ${all} matches.`
    : text.trim() ? `${found} ${rows.length > 1 ? "match" : "matches"}.` : all;
  if (byId("folded")) {
    byId("folded").checked = choices.get("folded") === "shown";
    byId("hidden-matches").textContent = text.trim() && matching.length > rows.length ? ` (${matching.length - rows.length} matching)` : "";
  }
  if (byId("count").textContent !== count) byId("count").textContent = count;
  byId("more").hidden = rows.length <= table.first_rows;
  byId("more").textContent = left <= 0 ? "Show fewer" : `Show ${left > MORE_ROWS ? `${MORE_ROWS} of ${left}` : left} more`;
  byId("more").onclick = () => {
    choices.set({ rows: left > 0 ? limit + MORE_ROWS : null });
    showRows();
    if (left > 0) byId("board").tBodies[0].rows[limit].querySelector("a, button").focus();
    else byId("more").scrollIntoView({ block: "nearest" });
  };
  showPicks();
  markWideTables();
}

function showPicks() {
  if (!byId("compare")) return;
  const names = picked();
  for (const box of byId("board").querySelectorAll("input")) box.checked = names.includes(box.value);
  const fits = names.length >= 2 && names.length <= MAX_PICKS;
  byId("picks").hidden = !names.length;
  byId("compare").disabled = !fits;
  byId("compare").textContent = fits ? `Compare ${names.length} runs` : `Tick from 2 to ${MAX_PICKS} runs to compare`;
  byId("untick").onclick = () => {
    choices.set({ pick: null });
    showRows();
  };
  byId("compare").onclick = () => location.assign(`compare?${new URLSearchParams(names.map((name) => ["run", name]))}`);
}

function setPrinting(on) {
  printing = on;
  if (table) showRows();
}

addEventListener("click", ({ target }) => {
  const key = target.closest("#board th")?.dataset.key;
  if (!key || key === "pick") return;
  choices.set({ sort: choices.get("sort") === key ? `-${key}` : key });
  showRows();
});
addEventListener("input", ({ target }) => {
  if (target.id === "filter") {
    choices.set({ filter: target.value });
    showRows();
  } else if (target.id === "folded") {
    choices.set({ folded: target.checked ? "shown" : null });
    showRows();
  } else if (target.matches("#board input")) {
    const names = picked().filter((name) => name !== target.value).concat(target.checked ? [target.value] : []);
    choices.set({ pick: names.length ? JSON.stringify(names) : null });
    showPicks();
  }
});
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
matchMedia("print").addEventListener("change", ({ matches }) => setPrinting(matches));

views.push((data) => {
  table = byId("board") ? data.table : null;
  if (table) showRows();
  else markWideTables();
});
