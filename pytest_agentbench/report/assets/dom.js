// All text from a run goes into the page through text nodes, never as markup.

export const STATUSES = {
  P: { word: "passed", tone: "good" },
  F: { word: "failed", tone: "bad" },
  M: { word: "measured", tone: "" },
  E: { word: "error", tone: "warn" },
  N: { word: "not run", tone: "" },
};
export const VIEWER = document.body.dataset.query;
/** @param {number} value */
export const rounded = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
/** @param {number} value */
export const whole = (value) => value.toLocaleString("en");
/** @param {number} value */
export const dollars = (value) => `$${value >= 1 ? value.toFixed(2) : rounded(value)}`;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...present(children));
  return made;
}

/** @template T @param {(T | false | 0 | "" | null | undefined)[]} items */
export function present(items) {
  return /** @type {T[]} */ (items.filter(Boolean));
}

/** @param {string} text */
export function caption(text) {
  return element("p", { className: "caption" }, text);
}

/** @param {number[]} values */
export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/** @param {number[]} values */
export function mean(values) {
  return values.length ? sum(values) / values.length : null;
}

// What these cells cost, which is not all known if one that ran has no cost.
/** @param {Cell[]} cells */
export function costOf(cells) {
  const ran = cells.filter((cell) => cell.status !== "N" || cell.cost != null);
  const usd = sum(ran.map((cell) => cell.cost ?? 0));
  const isKnown = ran.every((cell) => cell.cost != null);
  return { usd, isKnown, ran: ran.length, text: isKnown ? dollars(usd) : usd ? `at least ${dollars(usd)}` : "unknown" };
}

/** @param {Cell} cell */
export function isUnfinished(cell) {
  return cell.status === "N" && ["running", "pending"].includes(cell.reason);
}

/** @param {Cell} cell */
export function ending(cell) {
  const status = STATUSES[cell.status].word;
  if (isUnfinished(cell)) return cell.reason;
  return cell.reason ? `${status}: ${cell.reason}` : status;
}

/** @param {string} path @param {Record<string, string>} values */
export async function ask(path, values) {
  const response = await fetch(`${path}?${VIEWER}&${new URLSearchParams(values)}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
