// Draws conversations, and lines two of them up.

import { caption, element } from "./dom.js";

/** @type {Record<string, string>} */
const SPEAKERS = { request: "user", agent: "answer", stderr: "error output", setup: "set-up" };
export const OF_AGENT = ["model", "agent"];
export const LONG_TEXT = 1200;
const MOST_COMPARED = 4e6;

// Rows of two steps. Equal steps meet, by their longest common subsequence, and those between pair up in order.
/** @param {Step[]} left @param {Step[]} right */
export function linedUp(left, right) {
  const [a, b] = [left, right].map((steps) => steps.map((step) => step.key));
  const compared = a.length * b.length <= MOST_COMPARED;
  const common = Array.from({ length: compared ? a.length + 1 : 0 }, () => new Uint32Array(b.length + 1));
  for (let i = a.length - 1; compared && i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  /** @type {{ same: boolean, steps: Step[] }[]} */
  const rows = [];
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    const inBoth = i < a.length && j < b.length;
    if (inBoth && (!compared || a[i] === b[j] || common[i + 1][j + 1] === common[i][j])) {
      rows.push({ same: a[i] === b[j], steps: [left[i++], right[j++]] });
    } else if (inBoth ? common[i + 1][j] === common[i][j] : i < a.length) {
      rows.push({ same: false, steps: [left[i++], null] });
    } else {
      rows.push({ same: false, steps: [null, right[j++]] });
    }
  }
  return rows;
}

// Splits rows into runs, of which each has only equal steps or only unequal ones.
/** @template {{ same: boolean }} Row @param {Row[]} rows */
export function runsOf(rows) {
  /** @type {Row[][]} */
  const runs = [];
  for (const row of rows) {
    if (runs.at(-1)?.[0].same === row.same) runs.at(-1).push(row);
    else runs.push([row]);
  }
  return runs;
}

/** @param {Child[]} children */
export function block(...children) {
  return element("pre", { tabIndex: 0 }, ...children);
}

/** @param {Child[]} summary @param {Child[]} children */
export function folded(summary, ...children) {
  return element("details", {}, element("summary", {}, ...summary), ...children);
}

/** @param {string} text */
function shownArguments(text) {
  try {
    // As written, where a number might not survive being parsed.
    if (/\d{16}/.test(text)) return text;
    const shown = (/** @type {unknown} */ value) => (typeof value === "string" ? value : JSON.stringify(value));
    const values = JSON.parse(text);
    return values.constructor === Object
      ? Object.entries(values)
          .map(([key, value]) => `${key}: ${shown(value)}`)
          .join("\n")
      : text;
  } catch {
    return text;
  }
}

/** @param {Call} call */
function drawCall(call) {
  const given = shownArguments(call.arguments);
  const summary = [
    element("b", {}, call.name),
    call.failed && element("b", { className: "badge bad" }, "failed"),
    ` ${given.slice(0, 200)}`,
  ];
  const result =
    call.result === null ? [caption("No result was sent back.")] : [caption("Result"), block(call.result || " ")];
  return Object.assign(folded(summary, given && block(given), ...result), { className: "call" });
}

/** @param {Step} step */
export function drawStep(step) {
  const who = [SPEAKERS[step.role] ?? step.role, step.name].filter(Boolean).join(": ");
  const kind = OF_AGENT.includes(step.role) ? "agent" : ["user", "request"].includes(step.role) ? "user" : "aside";
  if (step.cut !== undefined) {
    const note = caption(`${step.cut || who}: this file had no room for the text. \`agentbench view\` has it.`);
    return element("div", { className: `step ${kind}` }, note);
  }
  const text = step.text && element("p", {}, step.text);
  const isLong = step.text.length > (kind === "aside" ? LONG_TEXT / 5 : LONG_TEXT);
  return element(
    "div",
    { className: `step ${kind}` },
    element("div", { className: "who" }, element("b", {}, who), step.usage && element("span", {}, step.usage)),
    isLong ? folded([step.text.slice(0, 200)], text) : text,
    ...step.calls.map(drawCall),
  );
}

/** @param {string} diff */
export function drawDiff(diff) {
  /** @type {Record<string, string>} */
  const tones = { "+": "good", "-": "bad", "@": "arm1" };
  const drawn = block();
  for (const line of diff.split(/^/m))
    drawn.append(tones[line[0]] ? element("span", { className: tones[line[0]] }, line) : line);
  return drawn;
}
