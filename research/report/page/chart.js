// One panel of learning curves, in SVG. It shows the values at the step under the pointer.
//
// A series is { name, look, steps, mean, ci }, where `ci` is null if there is no interval.

const MARGIN = { left: 52, right: 14, top: 10, bottom: 38 };
const MAX_VALUES_SHOWN = 10;
const DASHES = ["none", "7 3", "2 3", "9 3 2 3", "14 4"];
const COLOUR_COUNT = 7;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const colourOf = (look) => `var(--series-${look % COLOUR_COUNT})`;
const strokeOf = (look) => ({
  style: `stroke: ${colourOf(look)}`,
  "stroke-dasharray": DASHES[look % DASHES.length],
});

function swatch(look) {
  const line = create("svg:path", { class: "line", d: "M0 5H24", ...strokeOf(look) });
  return create("svg:svg", { class: "swatch", width: 24, height: 10 }, line);
}

function formatNumber(value, digits) {
  const rounded = Number(value.toPrecision(digits));
  const isExtreme = rounded !== 0 && (Math.abs(rounded) < 1e-3 || Math.abs(rounded) >= 1e6);
  return (isExtreme ? rounded.toExponential() : String(rounded)).replace(/^-/, "−");
}

// An interval has two digits, and its mean ends at the same one.
function formatValue(mean, ci) {
  const decimals = 1 - Math.floor(Math.log10(ci));
  if (!(ci > 1e-4 * Math.abs(mean))) return formatNumber(mean, ci === null ? 3 : 5);
  if (decimals < 0 || decimals > 6) return `${formatNumber(mean, 3)} ± ${formatNumber(ci, 2)}`;
  return `${mean.toFixed(decimals).replace("-", "−")} ± ${ci.toFixed(decimals)}`;
}

function linearTicks(low, high, count, leastGap = 0) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const gaps = [1, 2, 5, 10].map((factor) => Math.max(factor * power, leastGap));
  const gap = gaps.find((size) => (high - low) / size <= count);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, i) => (first + i) * gap);
}

function logTicks(low, high) {
  const decades = Math.log10(high / low);
  if (decades < 0.7) return linearTicks(low, high, 6);
  const ticks = [];
  for (let e = Math.floor(Math.log10(low)); 10 ** e <= high; e += Math.ceil(decades / 7)) {
    ticks.push(...(decades < 2.5 ? [1, 2, 5] : [1]).map((factor) => factor * 10 ** e));
  }
  return ticks.filter((tick) => low <= tick && tick <= high);
}

// The least and greatest of the values, or [Infinity, -Infinity] if there are none.
const extent = (values) =>
  values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);

// The vertical range that shows these series' means, with a margin. Bands may reach past it.
function rangeOf(series, isLog) {
  const means = series.flatMap((one) => one.mean).filter((v) => v !== null && (!isLog || v > 0));
  const [low, high] = means.length ? extent(means) : [1, 1];
  if (isLog) {
    const margin = (high / low) ** 0.06 * 1.01;
    return [low / margin, high * margin];
  }
  const margin = 0.06 * (high - low || Math.abs(high) || 1);
  return [low - margin, high + margin];
}

function nearestIndex(steps, step) {
  const distance = (i) => Math.abs(steps[i] - step);
  return steps.reduce((best, _, i) => (distance(i) < distance(best) ? i : best), 0);
}

class Chart {
  constructor() {
    this.svg = create("svg:svg", { role: "img" });
    this.values = create("div", { class: "values", role: "status", hidden: "" });
    this.element = create("div", { class: "chart", tabindex: 0 }, this.svg, this.values);
    for (const name of ["pointermove", "pointerdown"]) {
      this.element.addEventListener(name, (event) => this.point(event));
    }
    // A finger's values stay after it lifts, until the reader touches something else.
    this.element.addEventListener("pointerleave", (e) => e.pointerType === "touch" || this.hide());
    this.element.addEventListener("blur", () => this.hide());
    addEventListener("pointerdown", (e) => this.element.contains(e.target) || this.hide());
    this.element.addEventListener("keydown", (event) => this.stepByKey(event));
  }

  draw({ title, series, range, isLog, hasBands }) {
    const width = this.element.clientWidth;
    const height = clamp(0.6 * width, 240, 340);
    const [left, right] = [MARGIN.left, width - MARGIN.right];
    const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
    this.series = series;
    this.steps = [...new Set(series.flatMap((one) => one.steps))].sort((a, b) => a - b);
    const last = this.steps.at(-1) || 1;
    const warp = isLog ? (v) => Math.log(Math.max(v, range[0])) : (v) => v;
    const [low, high] = range.map(warp);
    this.x = (step) => left + (step / last) * (right - left);
    this.stepAt = (x) => ((x - left) / (right - left)) * last;
    // What lies outside the range is drawn at its edge, as zero is on a logarithmic scale.
    this.y = (v) => bottom - clamp((warp(v) - low) / (high - low), 0, 1) * (bottom - top);
    this.box = { top, bottom };

    const text = (x, y, anchor, words) => create("svg:text", { x, y, "text-anchor": anchor }, words);
    const rule = (y) => create("svg:path", { class: "grid", d: `M${left} ${y}H${right}` });
    const parts = [rule(bottom), text((left + right) / 2, height - 3, "middle", "step")];
    for (const tick of isLog ? logTicks(...range) : linearTicks(...range, 7)) {
      const label = text(left - 6, this.y(tick) + 4, "end", formatNumber(tick, 6));
      if (series.length) parts.push(rule(this.y(tick)), label);
    }
    for (const tick of series.length ? linearTicks(0, last, width / 75, 1) : []) {
      parts.push(text(this.x(tick), bottom + 17, "middle", tick.toLocaleString("en")));
    }
    if (!series.length) {
      parts.push(text(width / 2, height / 2, "middle", "No picked row has this curve."));
    }
    if (hasBands) parts.push(...series.filter((one) => one.ci).map((one) => this.band(one)));
    this.cursor = create("svg:g");
    this.svg.replaceChildren(...parts, ...series.map((one) => this.line(one)), this.cursor);
    this.svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    this.svg.setAttribute("aria-label", `${title} against step`);
    this.hide();
  }

  // A series' means, moved by `sign` intervals, as points of an SVG path.
  points({ steps, mean, ci }, sign = 0) {
    const y = (i) => this.y(mean[i] + sign * (ci?.[i] ?? 0));
    return steps.map((step, i) => `${this.x(step).toFixed(1)} ${y(i).toFixed(1)}`);
  }

  line(one) {
    const d = `M${this.points(one).join("L")}h0`;
    return create("svg:path", { class: "line", d, ...strokeOf(one.look) });
  }

  band(one) {
    const d = `M${[...this.points(one, 1), ...this.points(one, -1).reverse()].join("L")}Z`;
    return create("svg:path", { class: "band", d, style: `fill: ${colourOf(one.look)}` });
  }

  point(event) {
    if (!this.steps.length) return;
    const corner = this.element.getBoundingClientRect();
    const index = nearestIndex(this.steps, this.stepAt(event.clientX - corner.left));
    this.show(index, event.clientY - corner.top);
  }

  stepByKey(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move || !this.steps.length) return;
    event.preventDefault();
    this.show(clamp((this.index ?? -1) + move, 0, this.steps.length - 1), 0);
  }

  // Lists the values at one step, highest first. Of many, it lists those nearest the height `y`.
  show(index, y) {
    this.index = index;
    const step = this.steps[index];
    const running = this.series.filter(({ steps }) => steps[0] <= step && step <= steps.at(-1));
    const found = running.map((one) => {
      const i = nearestIndex(one.steps, step);
      return { ...one, step: one.steps[i], mean: one.mean[i], ci: one.ci?.[i] ?? null };
    });
    found.sort((a, b) => Math.abs(this.y(a.mean) - y) - Math.abs(this.y(b.mean) - y));
    const shown = found.slice(0, MAX_VALUES_SHOWN).sort((a, b) => b.mean - a.mean);
    const dots = shown.map((one) => {
      const place = { cx: this.x(one.step), cy: this.y(one.mean), r: 3.5 };
      return create("svg:circle", { ...place, style: `fill: ${colourOf(one.look)}` });
    });
    const d = `M${this.x(step)} ${this.box.top}V${this.box.bottom}`;
    this.cursor.replaceChildren(create("svg:path", { class: "cursor", d }), ...dots);
    const lines = shown.map((one) => {
      const name = one.step === step ? one.name : `${one.name} (step ${one.step})`;
      const value = create("b", {}, formatValue(one.mean, one.ci));
      return create("div", {}, swatch(one.look), create("span", {}, name), value);
    });
    if (shown.length < found.length) lines.push(`and ${found.length - shown.length} more`);
    this.values.replaceChildren(`step ${step.toLocaleString("en")}`, ...lines);
    this.values.hidden = false;
    this.placeValues(this.x(step));
  }

  // The values go beside the cursor if there is room, and else under or over the panel.
  placeValues(x) {
    const style = this.values.style;
    style.left = "0";
    const { offsetWidth: width, offsetHeight: height } = this.values;
    const panel = this.element.getBoundingClientRect();
    const screen = document.documentElement;
    const fits = (at) => panel.left + at >= 0 && panel.left + at + width <= screen.clientWidth;
    const left = [x + 12, x - 12 - width].find(fits);
    const isUnder = panel.bottom + height <= screen.clientHeight || panel.top < height;
    style.left = `${left ?? 0}px`;
    style.top = `${left !== undefined ? this.box.top : isUnder ? panel.height : -height}px`;
  }

  hide() {
    this.index = null;
    this.values.hidden = true;
    this.cursor?.replaceChildren();
  }
}
