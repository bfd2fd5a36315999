"use strict";
// All text from a run goes into the page through text nodes, never as markup.

const PAGE_SIZE = 50;
const MOST_MARKS = 20;
const STATUSES = {
  P: ["passed", "good"],
  F: ["failed", "bad"],
  M: ["measured", ""],
  E: ["error", "warn"],
  N: ["not run", ""],
};
const FILTERS = {
  all: () => true,
  differ: (task) => task.spread > 0,
  won: (task) => task.levels[0] !== null && task.levels.some((level) => level > task.levels[0]),
  lost: (task) => task.levels.some((level) => level !== null && level < task.levels[0]),
  flaky: (task) => task.arms.some((cells) => has(cells, "P") && has(cells, "F")),
  never: (task) => has(task.arms.flat(), "F") && !has(task.arms.flat(), "P"),
  missing: (task) => has(task.arms.flat(), "E") || has(task.arms.flat(), "N"),
};
const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const whole = new Intl.NumberFormat("en").format;

function has(cells, status) {
  return cells.some((cell) => cell.status === status);
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function mean(values) {
  return values.length ? values.reduce((sum, value) => sum + value, 0) / values.length : null;
}

function readTask([name, tags, rows], suite) {
  const arms = suite.arms.map(() => []);
  for (const [order, arm, trial, status, reason, score, seconds, cost, tokens] of rows) {
    arms[arm].push({ order, trial, status, reason, score, seconds, cost, tokens });
  }
  const levels = arms.map((cells) => {
    cells.sort((a, b) => a.trial - b.trial);
    if (suite.scored) return mean(cells.filter((cell) => cell.score != null).map((cell) => cell.score));
    return mean(cells.filter((cell) => "PF".includes(cell.status)).map((cell) => +(cell.status === "P")));
  });
  const known = levels.filter((level) => level !== null);
  const spread = known.length ? Math.max(...known) - Math.min(...known) : 0;
  return { name, tags, arms, levels, spread, words: [name, ...tags].join(" ").toLowerCase() };
}

function setUpGrid(card) {
  const suite = JSON.parse(card.querySelector("script").textContent);
  const tasks = suite.tasks.map((task) => readTask(task, suite));
  const [search, filter, tally, body, more] = ["input", "select", "output", "tbody", ".show-more"].map(
    (selector) => card.querySelector(selector),
  );
  let matching = tasks;

  function showMore(number) {
    const shown = body.rows.length;
    body.append(...matching.slice(shown, shown + number).map((task) => gridRow(task, suite)));
    more.hidden = body.rows.length >= matching.length;
    tally.value = `${whole(matching.length)} of ${whole(tasks.length)} tasks`;
  }

  function refresh() {
    const words = search.value.toLowerCase().split(/\s+/);
    const wanted = FILTERS[filter.value];
    matching = tasks.filter((task) => words.every((word) => task.words.includes(word)) && wanted(task));
    body.replaceChildren();
    showMore(PAGE_SIZE);
  }

  function heading(label, compare) {
    const cell = element("th", { scope: "col" }, element("button", { type: "button", onclick: sort }, label));
    function sort() {
      const direction = cell.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of cell.parentNode.cells) other.removeAttribute("aria-sort");
      cell.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      tasks.sort((a, b) => direction * compare(a, b));
      refresh();
    }
    return cell;
  }

  const level = (task, arm) => task.levels[arm] ?? -Number.MAX_VALUE;
  const headings = suite.arms.map((name, arm) => heading(name, (a, b) => level(a, arm) - level(b, arm)));
  card.querySelector("thead").append(element("tr", {}, heading("task", (a, b) => byName(a.name, b.name)), ...headings));
  search.oninput = filter.onchange = refresh;
  more.onclick = () => showMore(4 * PAGE_SIZE);
  body.onkeydown = moveFocus;
  refresh();
}

function gridRow(task, suite) {
  const tags = task.tags.length && element("small", {}, task.tags.join(", "));
  const buttons = task.arms.map((cells, arm) => element("td", {}, cells.length && gridButton(task, arm, suite)));
  return element("tr", {}, element("th", { scope: "row" }, task.name, tags), ...buttons);
}

function gridButton(task, arm, suite) {
  const cells = task.arms[arm];
  const passes = cells.filter((cell) => cell.status === "P").length;
  const marks = cells.slice(0, MOST_MARKS).map((cell) => {
    const title = `trial ${cell.trial}: ${cell.reason ?? STATUSES[cell.status][0]}`;
    return element("i", { className: `mark ${cell.status}`, title });
  });
  let words = cells.length > MOST_MARKS && `${passes}/${cells.length}`;
  if (suite.scored && task.levels[arm] !== null) words = rounded(task.levels[arm]);
  const button = element("button", { type: "button" }, ...marks, words && element("small", {}, words));
  button.setAttribute("aria-label", `${task.name}, ${suite.arms[arm]}: ${passes} of ${cells.length} passed`);
  button.onclick = (event) => {
    const cell = cells[marks.indexOf(event.target)] ?? cells.find((each) => each.status !== "P") ?? cells[0];
    openTask(task, suite, arm, cell.trial);
  };
  return button;
}

function moveFocus(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const cell = event.target.closest("td");
  if (!step || !cell) return;
  const row = event.currentTarget.rows[cell.parentNode.sectionRowIndex + step[0]];
  row?.cells[cell.cellIndex + step[1]]?.querySelector("button")?.focus();
  event.preventDefault();
}

function openTask(task, suite, chosenArm, trial) {
  const dialog = document.querySelector("dialog");
  const [picker, sides] = [dialog.querySelector("select"), dialog.querySelector(".sides")];
  const trials = [...new Set(task.arms.flat().map((cell) => cell.trial))].sort((a, b) => a - b);
  dialog.querySelector("h2").textContent = task.name;
  picker.replaceChildren(...trials.map((each) => new Option(`Trial ${each}`, each, false, each === trial)));
  picker.onchange = () => {
    const cells = task.arms.map((each) => each.find((cell) => cell.trial === +picker.value));
    sides.replaceChildren(...cells.map((cell, arm) => side(suite, arm, cell)));
    sides.children[chosenArm].classList.add("chosen");
  };
  picker.onchange();
  dialog.showModal();
  dialog.scrollTop = 0;
  const chosen = sides.children[chosenArm];
  if (chosen.offsetTop > sides.children[0].offsetTop) chosen.scrollIntoView();
}

function side(suite, arm, cell) {
  const [status, tone] = cell ? STATUSES[cell.status] : ["not planned", ""];
  const going = cell?.status === "N" && ["running", "pending"].includes(cell.reason);
  const ending = going ? cell.reason : cell?.reason ? `${status}: ${cell.reason}` : status;
  const badge = element("b", { className: `badge ${tone}` }, ending);
  const made = element("section", { className: "side" }, element("h3", {}, suite.arms[arm], badge));
  if (!cell) return made;
  const facts = [
    cell.score != null && `score ${rounded(cell.score)}`,
    cell.seconds != null && `${rounded(cell.seconds)} s`,
    cell.cost && `$${rounded(cell.cost)}`,
    cell.tokens && `${whole(cell.tokens)} tokens`,
  ];
  made.append(caption(facts.filter(Boolean).join(" · ")));
  const stored = document.getElementById(`cell-${cell.order}`);
  if (stored) made.append(...evidence(JSON.parse(stored.textContent)).filter(Boolean));
  else if (!suite.hasEvidence) made.append(caption("This report holds no transcripts or logs."));
  else if (cell.status !== "N") made.append(caption("The page had no room for this cell. Use agentbench show."));
  return made;
}

function evidence({ detail, recorded, transcript, diff, checks, requests, folder }) {
  const turns = transcript.flatMap(([who, text]) => [element("div", { className: "who" }, who), block(text)]);
  return [
    recorded && caption(recorded),
    detail && block(detail),
    checks && part("Checks", block(checks)),
    diff && part("Diff", block(...diff.split(/^/m).map(diffLine))),
    turns.length && part("Transcript", ...turns),
    requests.length && part("Requests", block(requests.join("\n"))),
    caption(`In full: ${folder}`),
  ];
}

function diffLine(line) {
  const tone = { "+": "good", "-": "bad", "@": "arm1" }[line[0]];
  return tone ? element("span", { className: tone }, line) : line;
}

function part(title, ...children) {
  return element("details", { open: true }, element("summary", {}, title), ...children);
}

function block(...children) {
  return element("pre", {}, ...children);
}

function caption(text) {
  return element("p", { className: "caption" }, text);
}

document.querySelectorAll(".tasks").forEach(setUpGrid);
