// The dialog that sets two cells of a task side by side.

const CLOSED = { task: null, arm: null, trial: null, beside: null, beside_trial: null };
const dialog = document.querySelector("dialog");
let opened = null;

// The other side is, by default, what the arm is judged against.
function sidesOf(suite, task) {
  const { address, columns } = suite;
  const cellsOf = (name) => task.cells[columns.findIndex((column) => column.name === name)] ?? [];
  const find = (name, trial) => {
    const cells = cellsOf(name);
    const usual = cells.find((cell) => cell.status !== "P" && cell.status !== "N") ?? cells[0];
    return cells.find((cell) => cell.trial === +trial) ?? usual;
  };
  const chosen = find(address.get("arm"), address.get("trial")) ?? task.cells.flat().at(-1);
  const column = columns[chosen.column];
  const others = suite.visible.filter((other) => other !== column && task.cells[columns.indexOf(other)].length);
  const usual =
    others.find((other) => other.role === "control" || other.before === column.name) ??
    others.find((other) => other.name === column.before) ??
    others[0];
  const beside = address.get("beside") ?? usual?.name;
  const before = suite.broken.has(task.name) ? cellsOf(beside).findLast((cell) => cell.status === "P") : null;
  const other = find(beside, address.get("beside_trial") ?? before?.trial ?? chosen.trial);
  const sides = [{ cell: chosen, names: ["arm", "trial"] }, other && { cell: other, names: ["beside", "beside_trial"] }];
  return sides.filter(Boolean).sort((a, b) => a.cell.column - b.cell.column);
}

async function evidenceOf(suite, task, cell) {
  const stored = document.getElementById(`cell-${cell.order}`);
  if (stored) return JSON.parse(stored.textContent);
  if (VIEWER === undefined) return null;
  return ask("cell", { suite: suite.name, task: task.name, arm: suite.columns[cell.column].name, trial: cell.trial });
}

async function showCells(suites) {
  const suite = suites.find((each) => each.byName.has(each.address.get("task")));
  if (!suite) {
    opened = null;
    return dialog.close();
  }
  const task = suite.byName.get(suite.address.get("task"));
  const sides = sidesOf(suite, task);
  const key = JSON.stringify([suite.name, task.name, sides]);
  if (opened?.key === key && !sides.some(({ cell }) => cell.reason === "running")) return;
  const now = (opened = { suite, key, drawn: opened?.key === key && opened.drawn });
  const evidence = await Promise.all(sides.map(({ cell }) => evidenceOf(suite, task, cell).catch(String)));
  if (opened !== now || now.drawn === (now.drawn = JSON.stringify(evidence))) return;
  const pairs = dialog.querySelector(".pairs");
  const unfolded = [...pairs.querySelectorAll("details")].map((each) => each.open && each.firstChild.textContent);
  const focused = dialog.contains(document.activeElement) && document.activeElement.name;
  dialog.querySelector("h2").textContent = suite.shown(task.name);
  if (VIEWER !== undefined) {
    const href = `/task?${new URLSearchParams({ suite: suite.name, task: task.name })}`;
    Object.assign(dialog.querySelector(".history"), { hidden: false, href });
  }
  pairs.replaceChildren(...pairRows(suite, task, sides, evidence).filter(Boolean));
  pairs.querySelectorAll("details").forEach((each, place) => {
    each.open ||= unfolded[place] === each.firstChild.textContent;
  });
  if (!dialog.open) {
    dialog.showModal();
    dialog.scrollTop = 0;
  }
  if (focused) dialog.querySelector(`[name=${focused}]`)?.focus();
}

function pairRows(suite, task, sides, evidence) {
  const found = evidence.map((each) => (typeof each === "string" ? null : each));
  const names = sides.map(({ cell }) => `${suite.shown(suite.columns[cell.column].name)}, trial ${cell.trial}`);
  function row(contents, className = "") {
    const halves = contents.map((content, side) => {
      const half = element("div", { className: "half" }, ...[content].flat());
      if (sides.length > 1) half.dataset.name = names[side];
      return half;
    });
    return element("div", { className: `pair ${className}` }, ...halves);
  }
  function part(title, draw) {
    const contents = found.map((each) => each && draw(each));
    const isEmpty = !contents.flat().some(Boolean);
    return isEmpty ? [] : [element("h3", {}, title), row(contents)];
  }
  const lines = linedUp(found[0]?.steps ?? [], found[1]?.steps ?? []);
  const twoSided = found.length > 1 && found.every((each) => each?.steps.length);
  const parting = lines.find((line) => !line.same && line.steps.some((step) => OF_AGENT.includes(step?.role)));
  const conversation = lines.flatMap((line) => [
    twoSided && line === parting && element("p", { className: "parting" }, "They part here"),
    row(line.steps.slice(0, sides.length).map((step) => step && drawStep(step)), twoSided && !line.same ? "differs" : ""),
  ]);
  return [
    row(sides.map((side, place) => heading(suite, task, side, evidence[place])), "sides"),
    ...part("Checks", (each) => each.checks.map(drawCheck)),
    lines.length && element("h3", {}, "Transcript"),
    twoSided && !parting && caption("Both agents made the same calls and gave the same answers."),
    ...conversation,
    ...part("Changes", ({ diff }) => diff !== null && (diff ? drawDiff(diff) : caption("No files changed."))),
    ...part("Requests", ({ requests }) => requests.length && folded([whole(requests.length)], block(requests.join("\n")))),
    ...part("Evidence", ({ folder }) => folder && caption(folder)),
  ];
}

function heading(suite, task, { cell, names: [arm, trial] }, evidence) {
  function picker(name, label, options, chosen) {
    const select = element("select", { name, onchange: () => suite.address.set({ [name]: select.value }) });
    select.append(...options.map(([value, text]) => new Option(text, value, false, value === chosen)));
    select.setAttribute("aria-label", name.startsWith("beside") ? `${label} beside it` : label);
    return select;
  }
  const arms = suite.columns.filter((_, place) => task.cells[place].length).map((each) => [each.name, suite.title(each)]);
  const trials = task.cells[cell.column].map((each) => [each.trial, `trial ${each.trial}: ${STATUSES[each.status][0]}`]);
  const facts = [
    suite.scored && cell.score != null && `score ${rounded(cell.score)}`,
    cell.seconds != null && `${rounded(cell.seconds)} s`,
    cell.cost && dollars(cell.cost),
    cell.tokens && `${whole(cell.tokens)} tokens`,
    cell.reused && `reused from ${cell.reused}`,
    cell.purpose,
  ];
  const lack = "evidence" in dialog.dataset ? "This file had no room for the cell. `agentbench view` has it." : "This report holds no transcripts or logs.";
  return element(
    "section",
    { className: `side${arm === "arm" ? " chosen" : ""}` },
    element(
      "div",
      { className: "controls" },
      picker(arm, "Arm", arms, suite.columns[cell.column].name),
      picker(trial, "Trial", trials, cell.trial),
      element("b", { className: `badge ${STATUSES[cell.status][1]}` }, ending(cell)),
    ),
    caption(facts.filter(Boolean).join(" · ")),
    typeof evidence === "string" ? caption(evidence) : !evidence && cell.status !== "N" && caption(lack),
    evidence?.recorded && caption(evidence.recorded),
    evidence?.detail && block(evidence.detail),
  );
}

function drawCheck({ name, passed, score, said }) {
  const badge = element("b", { className: `badge ${passed ? "good" : "bad"}` }, passed ? "passed" : "failed");
  const title = [badge, ` ${name}`, score !== null && score !== +passed && ` (score ${rounded(score)})`];
  if (!said) return element("p", { className: "check" }, ...title);
  return Object.assign(folded(title, block(said)), { className: "check", open: !passed || said.length < LONG_TEXT });
}

dialog?.addEventListener("close", () => dialog.open || opened?.suite.address.set(CLOSED));
