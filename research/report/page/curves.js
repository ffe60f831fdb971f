// Lets the reader pick rows of the table, and draws their curves. `curves.py` gives the data.

const logged = JSON.parse(document.querySelector("#curves-data").textContent);
const [logBox, bandsBox, adder, legend] = ["#log", "#bands", "#add", "#picked"].map((selector) =>
  document.querySelector(selector),
);
const looks = new Map(); // for each picked row, the number of its colour and dash
const checkboxes = new Map();

// A row keeps its look for as long as it is picked.
function pick(places) {
  const used = new Set(looks.values());
  let look = 0;
  for (const place of places.filter((one) => !looks.has(one))) {
    while (used.has(look)) look++;
    looks.set(place, look++);
  }
  redraw();
}

function drop(places) {
  places.forEach((place) => looks.delete(place));
  redraw();
}

function seriesOf(metric) {
  return [...looks].flatMap(([place, look]) => {
    const { name, curves } = logged.rows[place];
    if (!Object.hasOwn(curves, metric)) return [];
    const [steps, mean, ci] = curves[metric];
    return [{ name, look, steps: logged.steps[steps], mean, ci }];
  });
}

function legendEntry([place, look]) {
  const { name } = logged.rows[place];
  const attributes = { type: "button", "aria-label": `Remove ${name}` };
  const button = create("button", attributes, swatch(look), `${name} ×`);
  button.addEventListener("click", () => drop([place]));
  return button;
}

function redraw() {
  checkboxes.forEach((checkbox, place) => {
    checkbox.checked = looks.has(place);
    checkbox.style.accentColor = looks.has(place) ? colourOf(looks.get(place)) : "";
  });
  legend.replaceChildren(...[...looks].map(legendEntry));
  const [isLog, hasBands] = [logBox.checked, bandsBox.checked];
  const shown = panels.map(({ menu: { value } }) => ({
    ...logged.metrics[value],
    series: seriesOf(value),
  }));
  shown.forEach(({ title, quantity, series }, i) => {
    // Panels of one quantity, such as training and validation loss, share a scale.
    const alike = shown.filter((other) => other.quantity === quantity);
    const range = rangeOf(alike.flatMap((other) => other.series), isLog);
    panels[i].chart.draw({ title, series, range, isLog, hasBands });
  });
}

const panels = logged.panels.map((metric) => {
  const options = Object.entries(logged.metrics).map(([name, { title }]) => new Option(title, name));
  const menu = create("select", { "aria-label": "Metric" }, ...options);
  const chart = new Chart();
  menu.value = metric;
  menu.addEventListener("change", redraw);
  document.querySelector("#panels").append(create("div", {}, menu, chart.element));
  return { menu, chart };
});

const places = Object.keys(logged.rows).map(Number);
tableRows.forEach((row, place) => {
  const name = logged.rows[place]?.name;
  const label = name ? `Show the curves of ${name}` : "This row has no curves";
  const checkbox = create("input", { type: "checkbox", title: label, "aria-label": label });
  checkbox.disabled = !name;
  checkbox.addEventListener("change", () => (checkbox.checked ? pick : drop)([place]));
  row.cells[0].prepend(checkbox);
  checkboxes.set(place, checkbox);
  if (name) adder.append(new Option(name, place));
});
adder.addEventListener("change", () => {
  pick([Number(adder.value)]);
  adder.selectedIndex = 0;
});
onClick("#pick-all", () => pick(places));
onClick("#pick-none", () => drop(places));
logBox.checked = logged.log;
for (const box of [logBox, bandsBox]) box.addEventListener("change", redraw);
pick(logged.picked);
onWidthChange(document.querySelector("#panels"), redraw);
