// All text from a run goes into the page through text nodes, never as markup.

const STATUSES = {
  P: ["passed", "good"],
  F: ["failed", "bad"],
  M: ["measured", ""],
  E: ["error", "warn"],
  N: ["not run", ""],
};
const VIEWER = document.body.dataset.query;
const rounded = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const whole = (value) => value.toLocaleString("en");
const dollars = (value) => `$${value >= 1 ? value.toFixed(2) : rounded(value)}`;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function caption(text) {
  return element("p", { className: "caption" }, text);
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

function mean(values) {
  return values.length ? sum(values) / values.length : null;
}

function isUnfinished(cell) {
  return cell.status === "N" && ["running", "pending"].includes(cell.reason);
}

function ending(cell) {
  const [status] = STATUSES[cell.status];
  if (isUnfinished(cell)) return cell.reason;
  return cell.reason ? `${status}: ${cell.reason}` : status;
}

function viewerAddress(path, values) {
  return `/${path}?${VIEWER}&${new URLSearchParams(values)}`;
}

async function ask(path, values) {
  const response = await fetch(viewerAddress(path, values));
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
