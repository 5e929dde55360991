// Sorts and filters the tables. Without it they still show, whole.
"use strict";

const FIRST_ROWS = 12;
const collator = new Intl.Collator(undefined, { numeric: true });

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

// Cells without a number go last, whichever way the column is sorted.
function compare(a, b, direction) {
  const [x, y] = [a.dataset.value, b.dataset.value];
  if (x === undefined) return direction * collator.compare(a.textContent, b.textContent);
  return x === "" || y === "" ? (x === "") - (y === "") : direction * (x - y);
}

function addSorting(table, onSort) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    const button = element("button", { type: "button", textContent: heading.textContent });
    heading.replaceChildren(button);
    button.onclick = () => {
      const direction = heading.ariaSort === "ascending" ? -1 : 1;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.ariaSort = direction > 0 ? "ascending" : "descending";
      const rows = [...table.tBodies[0].rows];
      rows.sort((a, b) => compare(a.cells[column], b.cells[column], direction));
      table.tBodies[0].replaceChildren(...rows);
      onSort();
    };
  });
}

// Gives the function that shows the rows which match.
function addFiltering(box, body) {
  const input = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const count = element("span", { ariaLive: "polite" });
  const more = element("button", { type: "button", textContent: "Show all" });
  const tools = element("div", { className: "tools" });
  tools.append(input, count, more);
  box.prepend(tools);

  let most = FIRST_ROWS;
  const show = () => {
    const words = input.value.toLowerCase().split(/\s+/);
    let found = 0;
    for (const row of body.rows) {
      const text = [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" ");
      row.hidden = !words.every((word) => text.includes(word)) || ++found > most;
    }
    count.textContent = `Showing ${Math.min(found, most)} of ${found} rows`;
    more.hidden = found <= most;
  };
  input.oninput = show;
  more.onclick = () => {
    most = Infinity;
    show();
  };
  show();
  return show;
}

for (const box of document.querySelectorAll(".table")) {
  const table = box.querySelector("table");
  const body = table.tBodies[0];
  const show = body.rows.length > FIRST_ROWS ? addFiltering(box, body) : () => {};
  if (body.rows.length > 2) addSorting(table, show);
}
