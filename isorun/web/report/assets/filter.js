// The table's filter. `units=64` and `memory>1G` compare one column. Any other word may appear anywhere in the row.

const ORDERS = { "<": (order) => order < 0, "<=": (order) => order <= 0, ">": (order) => order > 0, ">=": (order) => order >= 0 };
const SECONDS = { ms: 0.001, s: 1, sec: 1, second: 1, m: 60, min: 60, minute: 60, h: 3600, hr: 3600, hour: 3600, d: 86400, day: 86400 };
const AMOUNT = String.raw`(?:\d+\.?\d*|\.\d+)`;
const OPERATOR = "!=|<=|>=|==?|[<>]";
// People also write a space before a unit, as the table does.
const SPACED_UNIT = new RegExp(String.raw`(?<=[=<>]${AMOUNT}) +(?=(?:[kmgt]i?b?|b|bytes?|(?:${Object.keys(SECONDS).join("|")})s?)(?:\s|$))`, "gi");

// A text that was cut to fit has the whole of it as its value.
const wordsOf = ([text, , key]) => (Array.isArray(text) ? text.join(" ") : `${text} ${typeof key === "string" ? key : ""}`);
const valueOf = ([text, , key]) => key ?? (Array.isArray(text) ? (text[0] ?? "") : text);
const isNumber = (value) => value !== "" && !Number.isNaN(Number(value));
const compareText = new Intl.Collator("en", { numeric: true, sensitivity: "accent" }).compare;

// For each unit of a column: how a typed value becomes a number, or NaN, and what to write instead.
const UNITS = {
  "": { read: Number, example: "a number" },
  version: { read: (text) => Number(text.replace(/^v(?=\d)/i, "")), example: "a version such as v3" },
  bytes: {
    example: "a size such as 512M or 1.5G",
    read(text) {
      const [, amount, unit = " "] = text.toLowerCase().match(`^(${AMOUNT}(?:e\\d+)?) *(?:([kmgt])i?b?|b|bytes?)?$`) ?? [];
      return amount * 1024 ** " kmgt".indexOf(unit);
    },
  },
  seconds: {
    example: "a duration such as 40ms, 90s or 1h30m",
    read(text) {
      let total = 0;
      const rest = text.toLowerCase().replace(new RegExp(`(${AMOUNT}) *([a-z]+) *`, "g"), (_, amount, unit) => {
        total += amount * (SECONDS[unit] ?? SECONDS[unit.replace(/s$/, "")]);
        return "";
      });
      return rest ? Number(text) : total;
    },
  },
};

class FilterProblem extends Error {}

// The columns, and the parameters that every row shares, each with the way to its cell in a row.
function filterFields() {
  const shared = Object.entries(table.shared).map(([name, text]) => ({ key: `param.${name}`, name, unit: "", cell: () => [text] }));
  return [...table.columns.map((column, at) => ({ ...column, cell: (row) => row[at] })), ...shared];
}

// Tells apart columns of one name, such as the objective `loss` and a parameter `loss`.
const fullName = ({ key, name }) => (key.startsWith("param.") ? key : `${table.noun}.${name}`);
const typedNumber = (field, value) => (UNITS[field.unit] ?? UNITS[""]).read(value);

function fieldFor(name, value) {
  const named = filterFields().filter((field) => [field.name, fullName(field)].some((each) => !compareText(each, name)));
  if (!named.length) throw new FilterProblem(`No column is named ${name}`);
  const holdsSuchValues = (field) =>
    table.rows.some((row) => {
      const found = valueOf(field.cell(row));
      return found !== "" && isNumber(found) !== Number.isNaN(typedNumber(field, value));
    });
  let fields = named;
  for (const suits of [holdsSuchValues, (field) => field.name === name || fullName(field) === name]) {
    if (fields.length > 1 && fields.some(suits)) fields = fields.filter(suits);
  }
  if (fields.length > 1 && value !== "") {
    throw new FilterProblem(`Several columns are named ${name} (write ${fields.map(fullName).join(" or ")})`);
  }
  return fields[0];
}

function comparison(name, operator, value) {
  const field = fieldFor(name, value);
  if (value === "") return () => true;
  const number = typedNumber(field, value);
  const values = table.rows.map((row) => valueOf(field.cell(row))).filter((found) => found !== "");
  const numeric = !Number.isNaN(number) && values.some(isNumber);
  // A number is also equal as it is shown, which is rounded. A cell of labels is equal to each of them.
  const shown = ([text]) => (Array.isArray(text) ? text : [text.split(" ± ")[0].replace(/^\((.*?)\)?$/, "$1"), text]);
  const orderOf = (found) => {
    if (numeric) return isNumber(found) ? found - number : NaN;
    return found === "" ? NaN : compareText(field.unit === "date" ? found.slice(0, value.length) : found, value);
  };
  const isEqual = (row) =>
    orderOf(valueOf(field.cell(row))) === 0 ||
    shown(field.cell(row)).some((text) => text && (numeric ? typedNumber(field, text) === number : !compareText(text, value)));
  if (Number.isNaN(number) && values.length && values.every(isNumber) && (operator in ORDERS || !table.rows.some(isEqual))) {
    throw new FilterProblem(`${field.name} needs ${UNITS[field.unit].example} in place of ${value}`);
  }
  if (operator in ORDERS) return (row) => ORDERS[operator](orderOf(valueOf(field.cell(row))));
  return (row) => isEqual(row) === (operator !== "!=");
}

// A filter that cannot be understood has a `problem`, and accepts no row.
function parseFilter(text) {
  const tight = text.replace(new RegExp(`\\s*(${OPERATOR})\\s*`, "g"), "$1").replace(SPACED_UNIT, "");
  try {
    const tests = (tight.match(/(?:"[^"]*"?|[^\s"])+/g) ?? []).map((quoted) => {
      const word = quoted.replaceAll('"', "");
      const parts = word.match(`^(.+?)(${OPERATOR})(.*)$`);
      return parts ? comparison(...parts.slice(1)) : (row) => row.some((cell) => wordsOf(cell).toLowerCase().includes(word.toLowerCase()));
    });
    return { accepts: (row) => tests.every((test) => test(row)) };
  } catch (error) {
    if (!(error instanceof FilterProblem)) throw error;
    return { accepts: () => false, problem: error.message };
  }
}
