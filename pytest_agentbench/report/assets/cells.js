// The dialog that sets two cells of a task side by side.

import { ask, caption, dollars, element, ending, present, rounded, STATUSES, VIEWER, whole } from "./dom.js";
import { block, drawDiff, drawStep, folded, LONG_TEXT, linedUp, OF_AGENT, runsOf } from "./transcript.js";

/** @type {Record<string, null>} */
export const CLOSED = { task: null, arm: null, trial: null, beside: null, beside_trial: null };
const FEWEST_FOLDED = 4;
const dialog = document.querySelector("dialog");
/** @type {{ suite: Suite, key: string, drawn: string | false } | null} */
let opened = null;

// Of the columns that this one is judged against, or that are judged against it: that which differs most on the task.
/** @param {Suite} suite @param {Task} task @param {number} place */
function counterpart(suite, task, place) {
  const { toControl, toBaseline } = suite.pairs();
  const filter = suite.address.get("filter") ?? "";
  const pairs = /^(worse|better)/.test(filter)
    ? toBaseline
    : /^(lost|won)/.test(filter)
      ? toControl
      : [...toBaseline, ...toControl];
  const related = pairs.filter((pair) => pair.includes(place)).map(([a, b]) => (a === place ? b : a));
  const size = (/** @type {number} */ other) => Math.abs(suite.gap(task, [place, other]));
  return [...related.sort((a, b) => size(b) - size(a)), ...suite.places].find(
    (other) => other !== place && task.cells[other].length,
  );
}

// There are none if the address names a cell that the run does not have.
/** @param {Suite} suite @param {Task} task @returns {Side[]} */
function sidesOf(suite, task) {
  const { address, columns } = suite;
  /** @param {string} name */
  const cellsOf = (name) => task.cells[columns.findIndex((column) => column.name === name)] ?? [];
  /** @param {Cell[]} cells @param {string} trial */
  const find = (cells, trial) => cells.find((cell) => String(cell.trial) === trial);
  const own = address.get("arm") === null ? task.cells.findLast((cells) => cells.length) : cellsOf(address.get("arm"));
  const chosen =
    address.get("trial") === null
      ? (own.find((cell) => !"PN".includes(cell.status)) ?? own[0])
      : find(own, address.get("trial"));
  if (!chosen) return [];
  const beside = cellsOf(address.get("beside") ?? columns[counterpart(suite, task, chosen.column)]?.name);
  const twin = find(beside, String(chosen.trial));
  const before = suite.broken.has(task.name) && beside.findLast((cell) => cell.status === "P");
  const other =
    address.get("beside_trial") === null ? before || twin || beside[0] : find(beside, address.get("beside_trial"));
  if (!other && (address.get("beside") ?? address.get("beside_trial")) !== null) return [];
  const sides = [
    { cell: chosen, names: ["arm", "trial"] },
    other && { cell: other, names: ["beside", "beside_trial"] },
  ];
  return sides.filter(Boolean).sort((a, b) => a.cell.column - b.cell.column);
}

/** @param {Suite} suite @param {Task} task @param {Cell} cell @returns {Promise<Evidence | null>} */
async function evidenceOf(suite, task, cell) {
  const stored = document.getElementById(`cell-${cell.order}`);
  if (stored) return JSON.parse(stored.textContent);
  if (VIEWER === undefined) return null;
  return ask("cell", {
    suite: suite.name,
    task: task.name,
    arm: suite.columns[cell.column].name,
    trial: String(cell.trial),
  });
}

/** @param {Suite} suite */
function showLack(suite) {
  opened = { suite, key: "", drawn: false };
  dialog.querySelector("h2").textContent = suite.shown(suite.address.get("task"));
  dialog.querySelector(".history").hidden = true;
  const notice = element("p", { className: "notice" }, "This run does not have the cell that the link names.");
  dialog.querySelector(".pairs").replaceChildren(notice);
  if (!dialog.open) dialog.showModal();
}

/** @param {Suite[]} suites */
export async function showCells(suites) {
  const suite = suites.find((each) => each.address.get("task") !== null);
  if (!suite) {
    opened = null;
    return dialog.close();
  }
  const task = suite.byName.get(suite.address.get("task"));
  const sides = task ? sidesOf(suite, task) : [];
  if (!sides.length) return showLack(suite);
  const key = JSON.stringify([suite.name, task.name, sides]);
  if (opened?.key === key && !sides.some(({ cell }) => cell.reason === "running")) return;
  const now = { suite, key, drawn: opened?.key === key && opened.drawn };
  opened = now;
  const evidence = await Promise.all(sides.map(({ cell }) => evidenceOf(suite, task, cell).catch(String)));
  const drawn = JSON.stringify(evidence);
  if (opened !== now || now.drawn === drawn) return;
  now.drawn = drawn;
  const pairs = dialog.querySelector(".pairs");
  const unfolded = [...pairs.querySelectorAll("details")].map((each) => each.open && each.firstChild.textContent);
  const focused = dialog.contains(document.activeElement) && document.activeElement.getAttribute("name");
  dialog.querySelector("h2").textContent = suite.shown(task.name);
  if (VIEWER !== undefined) {
    const href = `task?${new URLSearchParams({ suite: suite.name, task: task.name })}`;
    Object.assign(dialog.querySelector(".history"), { hidden: false, href });
  }
  pairs.replaceChildren(...present(pairRows(suite, task, sides, evidence)));
  pairs.querySelectorAll("details").forEach((each, place) => {
    each.open ||= unfolded[place] === each.firstChild.textContent;
  });
  if (!dialog.open) {
    dialog.showModal();
    dialog.scrollTop = 0;
  }
  if (focused) dialog.querySelector(`[name=${focused}]`)?.focus();
}

/** @param {Suite} suite @param {Task} task @param {Side[]} sides @param {(Evidence | string | null)[]} evidence */
function pairRows(suite, task, sides, evidence) {
  const found = evidence.map((each) => (typeof each === "string" ? null : each));
  const names = sides.map(({ cell }) => `${suite.shown(suite.columns[cell.column].name)}, trial ${cell.trial}`);
  /** @param {(Child | Child[])[]} contents */
  function row(contents, className = "") {
    const halves = contents.map((content, side) => {
      const half = element("div", { className: "half" }, ...[content].flat());
      if (sides.length > 1) half.dataset.name = names[side];
      return half;
    });
    return element("div", { className: `pair ${className}` }, ...halves);
  }
  /** @param {string} title @param {(evidence: Evidence) => Child | Child[]} draw */
  function part(title, draw) {
    const contents = found.map((each) => each && draw(each));
    const isEmpty = !contents.flat().some(Boolean);
    return isEmpty ? [] : [element("h3", {}, title), row(contents)];
  }
  const lines = linedUp(found[0]?.steps ?? [], found[1]?.steps ?? []);
  const twoSided = found.length > 1 && found.every((each) => each?.steps.length);
  const parting = lines.find((line) => !line.same && line.steps.some((step) => OF_AGENT.includes(step?.role)));
  /** @param {typeof lines[0]} line */
  const drawLine = (line) =>
    row(
      line.steps.slice(0, sides.length).map((step) => step && drawStep(step)),
      twoSided && !line.same ? "differs" : "",
    );
  const conversation = runsOf(lines).flatMap((run) => {
    if (!run[0].same || run.length < FEWEST_FOLDED + 2)
      return run.flatMap((line) => [
        twoSided && line === parting && element("p", { className: "parting" }, "They part here"),
        drawLine(line),
      ]);
    const [first, ...middle] = run.map(drawLine);
    const last = middle.pop();
    const same = folded([`${whole(middle.length)} steps that are the same on both sides`], ...middle);
    return [first, Object.assign(same, { className: "same" }), last];
  });
  const madeCalls = lines.some(({ steps: [step] }) => step?.calls?.length || step?.cut);
  return [
    row(
      sides.map((side, place) => heading(suite, task, side, evidence[place])),
      "sides",
    ),
    ...part("Checks", (each) => each.checks.map(drawCheck)),
    lines.length && element("h3", {}, "Transcript"),
    twoSided && !parting && caption(`Both agents ${madeCalls ? "made the same calls and " : ""}gave the same answers.`),
    ...conversation,
    ...part("Changes", ({ diff }) => diff !== null && (diff ? drawDiff(diff) : caption("No files changed."))),
    ...part(
      "Requests",
      ({ requests }) => requests.length && folded([whole(requests.length)], block(requests.join("\n"))),
    ),
    ...part("Evidence", ({ folder }) => folder && caption(folder)),
  ];
}

/** @param {Suite} suite @param {Task} task @param {Side} side @param {Evidence | string | null} evidence */
function heading(suite, task, { cell, names: [arm, trial] }, evidence) {
  /** @param {string} name @param {string} label @param {{ value: string, text: string }[]} options @param {string} chosen */
  function picker(name, label, options, chosen) {
    const select = element("select", {
      name,
      onchange: () => suite.address.set({ [trial]: null, [name]: select.value }),
    });
    select.append(...options.map(({ value, text }) => new Option(text, value, false, value === chosen)));
    select.setAttribute("aria-label", name.startsWith("beside") ? `${label} beside it` : label);
    return select;
  }
  const arms = suite.columns
    .filter((_, place) => task.cells[place].length)
    .map((each) => ({ value: each.name, text: suite.title(each) }));
  const trials = task.cells[cell.column].map((each) => ({
    value: String(each.trial),
    text: `trial ${each.trial}: ${STATUSES[each.status].word}`,
  }));
  const facts = [
    suite.scored && cell.score != null && `score ${rounded(cell.score)}`,
    cell.seconds != null && `${rounded(cell.seconds)} s`,
    cell.cost ? dollars(cell.cost) : cell.cost == null && cell.status !== "N" && "cost unknown",
    cell.tokens && `${whole(cell.tokens)} tokens`,
    cell.reused && `reused from ${cell.reused}`,
    cell.purpose,
  ];
  const found = typeof evidence === "string" ? null : evidence;
  const lack =
    "evidence" in dialog.dataset
      ? "This file had no room for the cell. `agentbench view` has it."
      : "This report holds no transcripts or logs.";
  return element(
    "section",
    { className: `side${arm === "arm" ? " chosen" : ""}` },
    element(
      "div",
      { className: "controls" },
      picker(arm, "Arm", arms, suite.columns[cell.column].name),
      picker(trial, "Trial", trials, String(cell.trial)),
      element("b", { className: `badge ${STATUSES[cell.status].tone}` }, ending(cell)),
    ),
    caption(facts.filter(Boolean).join(" · ")),
    typeof evidence === "string" ? caption(evidence) : !evidence && cell.status !== "N" && caption(lack),
    found?.recorded && caption(found.recorded),
    found?.detail && block(found.detail),
  );
}

/** @param {Check} check */
function drawCheck({ name, passed, score, said, rubric, required }) {
  const badge = element("b", { className: `badge ${passed ? "good" : "bad"}` }, passed ? "passed" : "failed");
  /** @type {Child[]} */
  const title = [
    badge,
    ` ${name}`,
    !required && " (not required)",
    score !== null && score !== +passed && ` (score ${rounded(score)})`,
  ];
  if (!said && !rubric) return element("p", { className: "check" }, ...title);
  const parts = rubric ? [caption("Rubric"), block(rubric), caption("The judge said"), block(said)] : [block(said)];
  return Object.assign(folded(title, ...parts), { className: "check", open: !passed || said.length < LONG_TEXT });
}

dialog?.addEventListener("close", () => dialog.open || opened?.suite.address.set(CLOSED));
