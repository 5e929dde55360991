// Sorts and filters the tables. Without it they still show, whole.
"use strict";

const FIRST_ROWS = 12, MOST_COLUMNS = 6, MOST_CHOICES = 12;
const collator = new Intl.Collator(undefined, { numeric: true });

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Cells without a number go last, whichever way the column is sorted.
function compare(a, b, direction) {
  const [x, y] = [a.dataset.value, b.dataset.value];
  if (x === undefined) return direction * collator.compare(a.textContent, b.textContent);
  if (x === "" || y === "") return (x === "") - (y === "");
  const [first, second] = [x, y].map((text) => Number(text.replace("inf", "Infinity")));
  return direction * ((first > second) - (first < second));
}

function addSorting(table, onSort) {
  const headings = [...table.tHead.rows[0].cells];
  table.classList.add("sortable");
  headings.forEach((heading, column) => {
    // A true button would not be repeated with the heading on later printed pages.
    const button = element("span", { role: "button", tabIndex: 0 }, heading.textContent);
    heading.replaceChildren(button);
    button.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      button.click();
    };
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

const tidy = (text) => text.normalize().replaceAll("\u2212", "-").replace(/\s+/g, " ").trim();
const folded = (text) => tidy(text).toLowerCase().replace(/ ?: ?/g, ": ").replace(/ ?, ?/g, ", ");
const wordsOf = (text) =>
  tidy(text).toLowerCase().replace(/(\d),(?=\d{3})/g, "$1").split(/[\s,;:()]+/)
    .map((word) => word.replace(/^\+|[%.]+$/g, "")).filter(Boolean);

// A whole name finds its row alone, "column: label" finds that label alone, and a word only itself.
// Letters that are no word in the table may be the start of one.
function search(rows, query) {
  if (!tidy(query)) return rows;
  for (const spelled of [tidy, folded]) {
    const named = rows.filter((row) => spelled(row.cells[0].textContent) === spelled(query));
    if (named.length) return named;
  }
  const texts = (row) => [...row.cells].filter((cell) => !cell.hidden).map((c) => c.textContent);
  const words = new Map(rows.map((row) => [row, wordsOf(texts(row).join(" "))]));
  const tests = query.split(/,(?!\d{3})/).flatMap((term) => {
    if (/:\s*\S/.test(term)) {
      return (row) => texts(row).some((text) => `, ${folded(text)},`.includes(`, ${folded(term)},`));
    }
    return wordsOf(term).map((word) => {
      const isWhole = /\d/.test(word) || rows.some((row) => words.get(row).includes(word));
      return (row) => words.get(row).some((own) => (isWhole ? own === word : own.startsWith(word)));
    });
  });
  return rows.filter((row) => tests.every((test) => test(row)));
}

function choice(name, options) {
  const select = element("select", { ariaLabel: name }, ...options.map((text) => new Option(text)));
  return [element("label", {}, element("span", {}, name), select), select];
}

// For each column that names the subgroups, and each with a few texts: its choice, and its test.
function choices(box, table) {
  const rows = [...table.tBodies[0].rows];
  const labels = new Map(rows.map((row) => [row, JSON.parse(row.dataset.labels ?? "[]")]));
  const own = JSON.parse(box.dataset.columns).map((name, at) => [name, (row) => labels.get(row)[at]]);
  const texts = [...table.tHead.rows[0].cells].slice(1).filter((cell) => !cell.matches(".n"))
    .map((cell) => [cell.textContent, (row) => row.cells[cell.cellIndex].textContent, MOST_CHOICES]);
  return [...own, ...texts].flatMap(([name, valueOf, most = Infinity]) => {
    const values = [...new Set(rows.map(valueOf))].filter(Boolean).sort(collator.compare);
    if (values.length < 2 || values.length > most) return [];
    const [label, select] = choice(name, ["(any)", ...values]);
    return [[label, (row) => !select.selectedIndex || valueOf(row) === values[select.selectedIndex - 1]]];
  });
}

// Of many questions, a table has room for one at a time.
function questionChoice(table, count) {
  const headings = [...table.tHead.rows[0].cells].slice(-count);
  const [label, select] = choice("Question", headings.map((cell) => cell.textContent));
  select.oninput = () => {
    for (const row of table.rows) {
      [...row.cells].slice(-count).forEach((cell, at) => (cell.hidden = at !== select.selectedIndex));
    }
  };
  select.oninput();
  return [label, select];
}

// Gives the function that shows the rows which match.
function addFiltering(box, table) {
  const input = element("input", { type: "search", placeholder: "Search", ariaLabel: "Search" });
  const count = element("span", { className: "count", ariaLive: "polite" });
  const more = element("button", { type: "button" }, "Show all");
  const chosen = box.dataset.columns ? choices(box, table) : [];
  const tools = element("div", { className: "tools" }, ...chosen.map(([label]) => label));
  const isWide = box.dataset.questions > 1 && table.rows[0].cells.length > MOST_COLUMNS;
  const [label, question] = isWide ? questionChoice(table, box.dataset.questions) : [];
  if (isWide) tools.append(label);
  tools.append(input, count, more);
  box.prepend(tools);

  let most = FIRST_ROWS;
  const show = () => {
    const rows = [...table.tBodies[0].rows];
    const found = search(rows, input.value).filter((row) => chosen.every(([, test]) => test(row)));
    const shown = new Set(found.slice(0, most));
    rows.forEach((row) => row.classList.toggle("away", !shown.has(row)));
    count.textContent = found.length ? `Showing ${shown.size} of ${found.length} rows` : "No row matches";
    more.hidden = found.length <= most;
  };
  tools.oninput = show;
  // A figure that is not in this question's column may be in another's.
  input.oninput = () => {
    if (!isWide || !/^[^a-z]*\d[^a-z]*$/i.test(input.value)) return;
    const rows = [...table.tBodies[0].rows];
    for (let left = question.length; left && !search(rows, input.value).length; left--) {
      question.selectedIndex = (question.selectedIndex + 1) % question.length;
      question.oninput();
    }
  };
  more.onclick = () => {
    most = Infinity;
    show();
  };
  show();
  return show;
}

for (const box of document.querySelectorAll(".table")) {
  const table = box.querySelector("table");
  const rows = table.tBodies[0].rows.length;
  const show = rows > FIRST_ROWS || box.dataset.columns ? addFiltering(box, table) : () => {};
  if (rows > 4) addSorting(table, show);
}
