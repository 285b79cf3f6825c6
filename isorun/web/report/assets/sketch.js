// Plotly.js takes a second or two to start. Until it has, a chart is drawn from the same traces by this plainer pen,
// which knows dots and stepped lines, and cannot zoom or answer the pointer.

const SKETCH_MARGIN = { right: 10, top: 10, bottom: 30 };
const SKETCH_SHAPES = { x: "m-3,-3l6,6m0,-6l-6,6", "triangle-up": "m0,-4l4,7h-8z", "triangle-down": "m0,4l4,-7h-8z" };

function svgElement(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

// Maps `values` to the pixels between `from` and `to`, and has a few round ticks.
function sketchAxis(values, { type, rangemode }, from, to) {
  const [scaled, unscaled] = type === "log" ? [Math.log10, (value) => 10 ** value] : [Number, Number];
  const all = values.map(scaled).concat(rangemode === "tozero" ? [0] : []);
  const [least, most] = [Math.min, Math.max].map((pick) => all.reduce((a, b) => pick(a, b)));
  const margin = 0.06 * (most - least) || 1;
  const [low, high] = [rangemode === "tozero" ? least : least - margin, most + margin];
  const decade = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = Math.max(type === "log" ? 1 : 0, decade * [1, 2, 5, 10].find((size) => (high - low) / (size * decade) <= 6.01));
  const first = Math.ceil(low / step);
  return {
    place: (value) => (from + ((scaled(value) - low) / (high - low)) * (to - from)).toFixed(1),
    ticks: Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => unscaled((first + at) * step)),
  };
}

function sketch(chart, traces, layout) {
  const inMain = traces.filter((trace) => !trace.yaxis);
  if (!inMain.length) return;
  const { right, top, bottom } = SKETCH_MARGIN;
  const [width, height] = [chart.clientWidth, chart.clientHeight];
  const floor = height - bottom;
  const y = sketchAxis(inMain.flatMap((trace) => trace.y), layout.yaxis, floor - layout.yaxis.domain[0] * (floor - top), top);
  const label = (tick) => String(Number(tick.toPrecision(12)));
  const left = 30 + 7 * Math.max(3, ...y.ticks.map((tick) => label(tick).length));
  const x = sketchAxis(traces.flatMap((trace) => trace.x), layout.xaxis, left, width - right);
  const picture = svgElement("svg", { class: "sketch", width, height, fill: colour("muted"), "font-size": 11.5 });
  const add = (...parts) => picture.append(svgElement(...parts));
  for (const tick of x.ticks) {
    add("path", { d: `M${x.place(tick)},${top}V${floor}`, stroke: colour("rule") });
    add("text", { x: x.place(tick), y: floor + 18, "text-anchor": "middle" }, label(tick) + layout.xaxis.ticksuffix);
  }
  for (const tick of y.ticks) {
    add("path", { d: `M${left},${y.place(tick)}H${width - right}`, stroke: colour("rule") });
    add("text", { x: left - 5, y: y.place(tick), dy: 4, "text-anchor": "end" }, label(tick));
  }
  add("text", { transform: `translate(12,${floor / 2}) rotate(-90)`, "text-anchor": "middle" }, clipped(run.metric, 30));
  for (const { x: across, y: up, marker, line, yaxis } of traces) {
    const spots = across.map((value, at) => [x.place(value), yaxis ? floor - 8 : y.place(up[at])]);
    const radius = marker?.size / 2;
    const dot = (spot) => `M${spot}${SKETCH_SHAPES[marker.symbol] ?? `m${-radius},0a${radius},${radius} 0 1 0 0,-.01z`}`;
    const d = marker ? spots.map(dot) : spots.map(([px, py], at) => (at ? `H${px}V${py}` : `M${px},${py}`));
    const ink = (marker ?? line).color;
    const paint = marker && !/open|^x/.test(marker.symbol) ? { fill: ink } : { fill: "none", stroke: ink };
    add("path", { class: marker ? "dots" : "steps", d: d.join(""), ...paint, "stroke-width": line?.width ?? 1, opacity: marker?.opacity ?? 1 });
  }
  chart.replaceChildren(picture);
}
