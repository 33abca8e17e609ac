// Sorting and filtering. Without it the page shows every table, in rank order.
const controls = document.getElementById("controls");
const entryRows = (parent) => [...parent.querySelectorAll("tr[data-verification]")];

function filter() {
  const { split, text, verification } = Object.fromEntries(new FormData(controls));
  for (const view of document.querySelectorAll("[data-split]")) {
    view.hidden = view.dataset.split !== split;
    for (const row of entryRows(view)) {
      const name = row.querySelector(".name").textContent.toLowerCase();
      const verified = !verification || row.dataset.verification === verification;
      row.hidden = !(verified && name.includes(text.trim().toLowerCase()));
    }
    for (const body of view.querySelectorAll("tbody")) body.hidden = entryRows(body).every((row) => row.hidden);
    const message = view.querySelector(".nothing");
    if (message) message.hidden = entryRows(view).some((row) => !row.hidden);
  }
}

function compare(a, b, sign) {
  if (!("value" in a.dataset)) return sign * a.textContent.localeCompare(b.textContent);
  const [x, y] = [a, b].map((cell) => parseFloat(cell.dataset.value.replace("inf", "Infinity")));
  // A missing score comes last in either direction.
  if (Number.isNaN(x) || Number.isNaN(y)) return Number.isNaN(x) - Number.isNaN(y);
  return sign * ((x > y) - (x < y));
}

function sortBy(header) {
  const opposite = { ascending: "descending", descending: "ascending" };
  const order = opposite[header.getAttribute("aria-sort")] ?? header.dataset.first ?? "ascending";
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", order);
  const [column, sign] = [header.cellIndex, order === "ascending" ? 1 : -1];
  for (const body of header.closest("table").tBodies) {
    body.append(...entryRows(body).sort((a, b) => compare(a.cells[column], b.cells[column], sign)));
  }
}

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
controls.addEventListener("input", filter);
controls.addEventListener("submit", (event) => event.preventDefault());
controls.hidden = false;
filter();
