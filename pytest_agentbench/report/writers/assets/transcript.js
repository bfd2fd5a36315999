// Draws conversations, and lines two of them up.

const SPEAKERS = { request: "user", agent: "answer", stderr: "error output", setup: "set-up" };
const OF_AGENT = ["model", "agent"];
const LONG_TEXT = 1200;
const MOST_COMPARED = 4e6;

function signature(step) {
  const calls = step.calls.map((call) => [call.name, call.arguments]);
  return JSON.stringify([OF_AGENT.includes(step.role) || step.role, calls.length ? calls : step.text.trim()]);
}

// Rows of two steps. Equal steps meet, by their longest common subsequence, and those between pair up in order.
function linedUp(left, right) {
  const [a, b] = [left.map(signature), right.map(signature)];
  const compared = a.length * b.length <= MOST_COMPARED;
  const common = Array.from({ length: compared ? a.length + 1 : 0 }, () => new Uint32Array(b.length + 1));
  for (let i = a.length - 1; compared && i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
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

function block(...children) {
  return element("pre", { tabIndex: 0 }, ...children);
}

function folded(summary, ...children) {
  return element("details", {}, element("summary", {}, ...summary), ...children);
}

function shownArguments(text) {
  try {
    // As written, where a number might not survive being parsed.
    if (/\d{16}/.test(text)) return text;
    const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));
    const values = JSON.parse(text);
    return values.constructor === Object ? Object.entries(values).map(([key, value]) => `${key}: ${shown(value)}`).join("\n") : text;
  } catch {
    return text;
  }
}

function drawCall(call) {
  const given = shownArguments(call.arguments);
  const summary = [element("b", {}, call.name), call.failed && element("b", { className: "badge bad" }, "failed"), ` ${given.slice(0, 200)}`];
  const result = call.result === null ? [caption("No result was sent back.")] : [caption("Result"), block(call.result || " ")];
  return Object.assign(folded(summary, given && block(given), ...result), { className: "call" });
}

function drawStep(step) {
  const who = [SPEAKERS[step.role] ?? step.role, step.name].filter(Boolean).join(": ");
  const kind = OF_AGENT.includes(step.role) ? "agent" : ["user", "request"].includes(step.role) ? "user" : "aside";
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

function drawDiff(diff) {
  const tones = { "+": "good", "-": "bad", "@": "arm1" };
  const drawn = block();
  for (const line of diff.split(/^/m)) drawn.append(tones[line[0]] ? element("span", { className: tones[line[0]] }, line) : line);
  return drawn;
}
