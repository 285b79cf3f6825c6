// A page's main table (trials, runs or models): sorting, filtering and "Show more". table.py describes its data.

const MORE_ROWS = 100;
const OPERATORS = {
  "=": (order) => order === 0, "!=": (order) => order !== 0,
  "<": (order) => order < 0, "<=": (order) => order <= 0,
  ">": (order) => order > 0, ">=": (order) => order >= 0,
};
let table = null;
let printing = false;

const textOf = ([text]) => (Array.isArray(text) ? text.join(" ") : text);
const valueOf = ([text, , key]) => key ?? (Array.isArray(text) ? text[0] : text);
const isNumber = (value) => value !== "" && !Number.isNaN(Number(value));
const compareText = new Intl.Collator("en", { numeric: true, sensitivity: "accent" }).compare;
const compareValues = (a, b) => (isNumber(a) && isNumber(b) ? a - b : compareText(a, b));
const picked = () => JSON.parse(choices.get("pick") ?? "[]");

// `units=64` and `val_loss<0.5` compare one column. Any other word may appear anywhere in the row.
function parseFilter(text) {
  const words = text.replace(/\s*(!=|<=|>=|[=<>])\s*/g, "$1").match(/(?:"[^"]*"?|[^\s"])+/g) ?? [];
  const unknown = [];
  const tests = words.map((quoted) => {
    const word = quoted.replaceAll('"', "");
    const [, name, operator, value] = word.match(/^(.+?)(!=|<=|>=|[=<>])(.*)$/) ?? [];
    if (!name) return (row) => row.some((cell) => textOf(cell).toLowerCase().includes(word.toLowerCase()));
    const holds = (found) =>
      value === "" || (found !== "" && OPERATORS[operator](compareValues(found, value)));
    const isNamed = (other) => compareText(other, name) === 0;
    const exact = table.columns.findIndex((column) => column.name === name);
    const at = exact < 0 ? table.columns.findIndex((column) => isNamed(column.name)) : exact;
    if (at >= 0) {
      // Equality also accepts a number as it is shown, which is rounded.
      const shown = (cell) => operator === "=" && holds(textOf(cell).split(" ± ")[0]);
      return (row) => holds(valueOf(row[at])) || shown(row[at]);
    }
    const shared = Object.entries(table.shared).find(([other]) => isNamed(other));
    if (!shared) unknown.push(name);
    return () => shared && holds(shared[1]);
  });
  return { accepts: (row) => tests.every((test) => test(row)), unknown };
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

function cellElement([text, style = "", , link], column, id) {
  const cell = element("td", "", [column.style, Array.isArray(text) ? "" : style].join(" ").trim());
  if (Array.isArray(text)) {
    text.forEach((label, at) => cell.append(at ? " " : "", element("span", label, `pill ${at ? "flag" : style}`)));
  } else if (link) {
    cell.append(Object.assign(element("a", text), { href: link }));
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
  const id = row[table.id_column][0];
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
  const { accepts, unknown } = parseFilter(text);
  const rows = sortedRows(table.rows.filter(accepts));
  const limit = printing ? rows.length : Number(choices.get("rows")) || table.first_rows;
  patch(byId("board").tHead.rows[0], table.columns.filter((column) => !column.hidden).map(headerElement));
  patch(byId("board").tBodies[0], rows.slice(0, limit).map(rowElement));
  if (byId("filter").value !== text) byId("filter").value = text;

  const [all, left] = [counted(table.total, table.noun), rows.length - limit];
  const found = rows.length ? `${rows.length.toLocaleString("en")} of ${all}` : `None of ${all}`;
  const count = table.rows.length < table.total
    ? `Loading all ${all}…`
    : unknown.length
    ? `No column is named ${unknown[0]}, so none of ${all} matches.`
    : text.trim() ? `${found} ${rows.length > 1 ? "match" : "matches"}.` : all;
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
  byId("compare").disabled = names.length < 2;
  byId("compare").textContent = names.length < 2 ? "Tick runs to compare" : `Compare ${names.length} runs`;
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
