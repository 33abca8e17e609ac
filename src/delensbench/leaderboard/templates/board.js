// The address is the only record of the view: a control writes to it, and the page is drawn from it.
// Without this script the page shows every table, in rank order.
const form = document.getElementById("controls");
const all = (parent, selector) => [...parent.querySelectorAll(selector)];
const entryRows = (parent) => all(parent, "tr[data-verification]");
const boards = all(document, "[data-dataset]");
const DEFAULTS = { split: "test", shift: "", metrics: "delensing", sort: "rank", order: "", filter: "", verification: "" };

// The view nearest to the one asked for, with the parts of the page that show it.
function resolve(asked) {
  const { split, shift, metrics, sort, order, filter, verification } = { ...DEFAULTS, ...asked };
  const dataset = (boards.find((board) => board.dataset.dataset === asked.dataset) ?? boards[0]).dataset.dataset;
  const versions = boards.filter((board) => board.dataset.dataset === dataset);
  const board = versions.find((board) => board.dataset.evaluator === asked.evaluator) ?? versions.at(-1);
  const tables = all(board, "[data-split]");
  const ofSplit = tables.filter((table) => table.dataset.split === (shift && !asked.split ? "ood" : split));
  const table = ofSplit.find((table) => table.dataset.shift === shift) ?? ofSplit[0] ?? tables[0];

  const offered = (choices, value, otherwise) => ([...choices].some((choice) => choice.value === value) ? value : otherwise);
  const view = { dataset, evaluator: board.dataset.evaluator, split: table.dataset.split, shift: table.dataset.shift, filter };
  view.metrics = offered(form.elements.metrics, metrics, DEFAULTS.metrics);
  view.verification = offered(form.elements.verification.options, verification, "");
  const headers = all(table, "[data-sort]").filter((header) => isInSet(header, view.metrics));
  const header = headers.find((header) => header.dataset.sort === sort) ?? headers[0];
  view.sort = header.dataset.sort;
  view.order = view.sort === sort && ["ascending", "descending"].includes(order) ? order : firstOrder(header);
  return { view, versions, board, tables, table, header };
}

const isInSet = (cell, metrics) => cell.dataset.sets?.split(" ").includes(metrics) ?? true;
const firstOrder = (header) => header.dataset.first ?? "ascending";
const askedByAddress = () => Object.fromEntries(new URLSearchParams(location.search));

function draw() {
  const asked = askedByAddress();
  const { view, versions, board, tables, table, header } = resolve(asked);
  const isMissing = (key) => asked[key] && asked[key] !== view[key];
  document.getElementById("not-found").hidden = !["dataset", "evaluator", "split", "shift"].some(isMissing);
  for (const other of boards) other.hidden = other !== board;
  for (const other of tables) other.hidden = other !== table;
  for (const cell of all(table, "[data-sets]")) cell.hidden = !isInSet(cell, view.metrics);
  drawControls(view, versions, tables);
  sortRows(header, view.order);
  filterRows(table, view);
}

function drawControls(view, versions, tables) {
  const { evaluator, shift, split } = form.elements;
  const entries = (count) => (count === "1" ? "1 entry" : `${count} entries`);
  offer(evaluator, versions.map(({ dataset: data }) => [`${data.evaluator} (${entries(data.entries)})`, data.evaluator]));
  evaluator.parentElement.hidden = versions.length === 1;
  const shifts = tables.map((table) => table.dataset.shift).filter(Boolean);
  offer(shift, [[view.split === "ood" ? "all, pooled" : "none", ""], ...shifts.map((name) => [name, name])]);
  shift.disabled = shifts.length === 0;
  for (const choice of split) choice.disabled = !tables.some((table) => table.dataset.split === choice.value);
  for (const [name, value] of Object.entries(view)) {
    const control = form.elements[name];
    if (control?.type === "radio") control.checked = true; // the only dataset
    else if (control && control.value !== value) control.value = value;
  }
}

function offer(select, choices) {
  select.replaceChildren(...choices.map(([text, value]) => new Option(text, value)));
}

function compareCells(a, b, sign) {
  if (!("value" in a.dataset)) return sign * a.textContent.localeCompare(b.textContent);
  const [x, y] = [a, b].map((cell) => parseFloat(cell.dataset.value.replace("inf", "Infinity")));
  // A missing score comes last in either direction.
  if (Number.isNaN(x) || Number.isNaN(y)) return Number.isNaN(x) - Number.isNaN(y);
  return sign * ((x > y) - (x < y));
}

function sortRows(header, order) {
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", order);
  const [column, sign] = [header.cellIndex, order === "ascending" ? 1 : -1];
  // Equal cells fall back on the rank, so that one address always gives one order.
  const compare = (a, b) => compareCells(a.cells[column], b.cells[column], sign) || compareCells(a.cells[0], b.cells[0], 1);
  for (const body of header.closest("table").tBodies) {
    const [rows, sorted] = [entryRows(body), entryRows(body).sort(compare)];
    // Moving a row takes the focus from its link.
    if (sorted.some((row, index) => row !== rows[index])) body.append(...sorted);
  }
}

// Marks come off é and ü. Only a collator knows that ø and ł are accented too.
const letters = (text) => [...text.normalize("NFKD").replace(/\p{M}/gu, "").replaceAll("ß", "ss")];
const collator = new Intl.Collator("en", { sensitivity: "base" });

function contains(name, text) {
  const [whole, part] = [letters(name), letters(text.trim())];
  return whole.some((_, start) => collator.compare(whole.slice(start, start + part.length).join(""), part.join("")) === 0);
}

function filterRows(table, { filter, verification }) {
  for (const row of entryRows(table)) {
    const isVerified = !verification || row.dataset.verification === verification;
    row.hidden = !isVerified || (filter !== "" && !contains(row.querySelector(".name a").textContent, filter));
  }
  for (const body of all(table, "tbody")) body.hidden = entryRows(body).every((row) => row.hidden);
  table.querySelector(".nothing").hidden = entryRows(table).some((row) => !row.hidden);
}

let isTyping = false; // a word in the filter is one step for Back, not one for each letter

function go(changes) {
  const { view, header } = resolve({ ...resolve(askedByAddress()).view, ...changes });
  const implied = { ...DEFAULTS, order: firstOrder(header) };
  const query = new URLSearchParams(Object.entries(view).filter(([key, value]) => value !== implied[key]));
  const wasTyping = isTyping;
  isTyping = "filter" in changes;
  history[wasTyping && isTyping ? "replaceState" : "pushState"](null, "", `?${query}#board`);
  draw();
}

form.addEventListener("input", ({ target: { name, value } }) => {
  const follows = { dataset: { evaluator: "" }, split: { shift: "" }, shift: value ? { split: "ood" } : {} };
  go({ [name]: value, ...follows[name] });
});
form.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("click", ({ target }) => {
  const header = target.closest("th button")?.parentElement;
  const opposite = { ascending: "descending", descending: "ascending" };
  if (header) go({ sort: header.dataset.sort, order: opposite[header.getAttribute("aria-sort")] ?? "" });
});
for (const event of ["popstate", "pageshow"]) {
  window.addEventListener(event, () => {
    isTyping = false;
    draw();
  });
}
form.hidden = false;
draw();
