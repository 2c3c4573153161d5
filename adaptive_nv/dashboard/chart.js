// Small SVG charts, and numbers with SI prefixes.

const PREFIXES = ["p", "n", "µ", "m", "", "k", "M", "G"];
const LONG_TIMES = [[86400, "d"], [3600, "h"], [60, "min"]];

// The multiple of `unit` in which `size` reads best: [factor, name].
export function scaled(size, unit) {
  if (unit === "s") {
    const long = LONG_TIMES.find(([seconds]) => size >= 3 * seconds);
    if (long) return long;
  }
  const power = size > 0 ? Math.min(Math.max(Math.floor(Math.log10(size) / 3), -4), 3) : 0;
  return [1000 ** power, PREFIXES[power + 4] + unit];
}

const fixed = (value, step) =>
  value.toFixed(Math.min(Math.max(-Math.floor(Math.log10(step) + 1e-9), 0), 12)).replace("-", "−");

// A quantity down to the digit of `resolution`; three digits by default.
export function quantity(value, unit, resolution = Math.abs(value) / 100 || 1) {
  const [factor, name] = scaled(Math.max(Math.abs(value), resolution), unit);
  return `${fixed(value / factor, resolution / factor)} ${name}`;
}

export function extent(values, margin = 0) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const room = high > low ? margin * (high - low) : 0.05 * Math.abs(low) || 1;
  return [low - room, high + room];
}

// Round ticks for {range, label, unit, step}, and a title that names their unit.
function axis({ range: [low, high], label, unit, step }, count) {
  const [factor, name] = unit ? scaled(Math.max(-low, high), unit) : [1, ""];
  const rough = (high - low) / factor / count;
  const decade = 10 ** Math.floor(Math.log10(rough));
  step ??= decade * [1, 2, 5, 10].find((multiple) => multiple * decade >= rough);
  const first = Math.ceil(low / factor / step);
  const ticks = Array.from({ length: Math.floor(high / factor / step) - first + 1 }, (_, index) => ({
    value: (first + index) * step * factor,
    text: fixed((first + index) * step, step),
  }));
  return { ticks, title: name ? `${label} (${name})` : label };
}

function add(parent, tag, attributes, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Clears `svg`, draws the axes, and returns the functions that draw on them.
export function chart(svg, x, y) {
  svg.replaceChildren();
  const { width, height } = svg.getBoundingClientRect();
  const vertical = axis(y, height / 36);
  const left = 30 + 6.5 * Math.max(0, ...vertical.ticks.map((tick) => tick.text.length));
  const [top, w, h] = [10, Math.max(width - left - 14, 1), height - 44];
  const horizontal = axis(x, Math.max(w / 90, 5));
  const share = (value, [low, high]) => Math.min(Math.max((value - low) / (high - low), -50), 50);
  const px = (value) => w * share(value, x.range);
  const py = (value) => h * (1 - share(value, y.range));

  const frame = add(svg, "g", { transform: `translate(${left} ${top})` });
  for (const { value, text } of horizontal.ticks) {
    add(frame, "path", { class: "grid", d: `M${px(value)} 0V${h}` });
    add(frame, "text", { x: px(value), y: h + 15, "text-anchor": "middle" }, text);
  }
  for (const { value, text } of vertical.ticks) {
    add(frame, "path", { class: "grid", d: `M0 ${py(value)}H${w}` });
    add(frame, "text", { x: -7, y: py(value) + 4, "text-anchor": "end" }, text);
  }
  add(frame, "text", { x: w / 2, y: h + 30, "text-anchor": "middle" }, horizontal.title);
  const turned = `translate(${11 - left} ${h / 2}) rotate(-90)`;
  add(frame, "text", { transform: turned, "text-anchor": "middle" }, vertical.title);

  // A nested svg clips what is drawn in it.
  const area = add(frame, "svg", { width: w, height: h });
  const points = (xs, ys) => xs.map((value, i) => `${px(value).toFixed(1)} ${py(ys[i]).toFixed(1)}`);
  const draw = (kind, tone, d) => add(area, "path", { class: `${kind} ${tone}`, d });
  return {
    line: (xs, ys, tone = "") => draw("line", tone, `M${points(xs, ys).join("L")}h0`),
    dots: (xs, ys, tone = "") => draw("dots", tone, points(xs, ys).map((point) => `M${point}h0`).join("")),
    band: (xs, lows, highs, tone = "") =>
      draw("band", tone, `M${[...points(xs, lows), ...points(xs, highs).reverse()].join("L")}Z`),
  };
}
