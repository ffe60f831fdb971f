// The table: sorting, and keeping the rows' names in view while it scrolls sideways.

const table = document.querySelector("#table table");
const tableRows = [...table.tBodies[0].rows];
const headers = [...table.tHead.rows[0].cells];
const cellsOf = new Map(tableRows.map((row) => [row, [...row.cells]]));
const keyCount = headers.filter((header) => header.classList.contains("key")).length;

// A minus sign counts only where it is not a hyphen, as it is in "resnet-20".
const NUMBER = /((?:(?<![\w.])-)?(?:\d+\.?\d*(?:e[+-]?\d+)?|\binf\b))/;
const toNumber = (text) => Number(text.replace("inf", "Infinity"));

// A cell as a list of numbers and pieces of text, or null if it has no value.
function sortKey(cell) {
  const number = cell.dataset.n;
  if (number !== undefined) return number === "" ? null : [toNumber(number)];
  if (["", "-"].includes(cell.textContent)) return null;
  const pieces = cell.textContent.split(NUMBER);
  return pieces.map((piece, i) => (i % 2 ? toNumber(piece) : piece)).filter((p) => p !== "");
}

// Numbers come before text.
function compareKeys(a, b) {
  for (let i = 0; i < Math.min(a.length, b.length); i++) {
    const [x, y] = [a[i], b[i]];
    if (typeof x !== typeof y) return typeof x === "number" ? -1 : 1;
    if (x !== y) return typeof x === "number" ? (x > y) - (x < y) : x.localeCompare(y);
  }
  return a.length - b.length;
}

// Cells with no value come last in both directions.
function sortedRows(column, sign) {
  const keyed = tableRows.map((row) => [sortKey(cellsOf.get(row)[column]), row]);
  keyed.sort(([a], [b]) => (a && b ? sign * compareKeys(a, b) : !a - !b));
  return keyed.map(([, row]) => row);
}

// Clicks go from ascending to descending, and back to the table's own order.
const sortButtons = headers.map((header) => header.querySelector("button"));
sortButtons.forEach((button, column) => {
  button.addEventListener("click", () => {
    const order = { ascending: "descending", descending: "" }[button.dataset.order] ?? "ascending";
    sortButtons.forEach((other) => delete other.dataset.order);
    table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
    if (order) {
      button.dataset.order = order;
      button.closest("th").setAttribute("aria-sort", order);
    }
    const rows = order ? sortedRows(column, order === "ascending" ? 1 : -1) : tableRows;
    table.tBodies[0].append(...rows);
  });
});

// Replaces the key columns by one column that wraps, or puts them back.
function mergeKeyColumns(isMerged) {
  if (isMerged === table.classList.contains("merged")) return;
  table.classList.toggle("merged", isMerged);
  for (const row of table.rows) {
    const isHeader = row.parentNode === table.tHead;
    const keys = (isHeader ? headers : cellsOf.get(row)).slice(0, keyCount);
    const checkbox = row.querySelector("input");
    if (isMerged) {
      const cell = create(isHeader ? "th" : "td", { class: "name" });
      const values = keys.map((key) => key.textContent).filter((text) => text !== "-");
      cell.append(...(isHeader ? sortButtons.slice(0, keyCount) : [values.join(", ")]));
      row.prepend(cell);
    } else {
      row.cells[0].remove();
      if (isHeader) keys.forEach((key, column) => key.append(sortButtons[column]));
    }
    if (checkbox) row.cells[0].prepend(checkbox);
  }
}

// Each key column sticks just right of the one before, if together they leave room for numbers.
const stickyRules = document.head.appendChild(create("style"));
function pinRowNames() {
  mergeKeyColumns(false);
  const widths = headers.slice(0, keyCount).map((header) => header.getBoundingClientRect().width);
  const leftOf = (column) => widths.slice(0, column).reduce((sum, width) => sum + width, 0);
  const room = table.parentNode.clientWidth;
  stickyRules.textContent = widths
    .map((_, column) => `#table .key:nth-child(${column + 1}) { left: ${leftOf(column)}px; }`)
    .join("\n");
  mergeKeyColumns(table.offsetWidth > room && leftOf(keyCount) > 0.5 * room);
}
onWidthChange(table.parentNode, pinRowNames);
