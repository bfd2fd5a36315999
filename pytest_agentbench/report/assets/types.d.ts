// What `page_data.py` and the viewer give the scripts, for `tsc`. No page holds this file.

type Status = "P" | "F" | "M" | "E" | "N";

interface Cell {
  order: number;
  column: number;
  trial: number;
  status: Status;
  reason?: string;
  score?: number;
  seconds?: number;
  cost?: number;
  tokens?: number;
  reused?: string;
  purpose?: string;
  /** It is in none of its arm's figures. */
  uncounted?: boolean;
}

interface Column {
  name: string;
  role: string;
  before: string | null;
}

interface GridData {
  name: string;
  columns: Column[];
  scored: boolean;
  broken: string[];
  /** Kinds of failure and flags, each with the places of its tasks. */
  groups: { key: string; label: string; tasks: number[] }[];
  shown: Record<string, string>;
  /** The names of a row's values. They are sent once, since there may be 100,000 rows. */
  fields: (keyof Cell)[];
  tasks: { name: string; tags: string[]; rows: unknown[][] }[];
}

/** Each list has one item for each column. */
interface Task {
  name: string;
  tags: string[];
  cells: Cell[][];
  levels: (number | null)[];
}

interface Change {
  suite: string;
  task: string;
  arm: string;
  cell: Cell;
}

interface Call {
  name: string;
  arguments: string;
  result: string | null;
  failed: boolean;
}

interface Step {
  role: string;
  /** Equal for equal steps. */
  key: string;
  /** In place of the rest, where the file had no room for it: the names of its calls. */
  cut?: string;
  name?: string;
  text?: string;
  calls?: Call[];
  usage?: string;
}

interface Check {
  name: string;
  passed: boolean;
  score: number | null;
  said: string;
  rubric: string;
  required: boolean;
}

interface Evidence {
  detail: string;
  recorded: string;
  checks: Check[];
  diff: string | null;
  steps: Step[];
  requests: string[];
  folder: string | null;
}

/** One half of the dialog, and the names under which the address holds its arm and trial. */
interface Side {
  cell: Cell;
  names: string[];
}

interface Filter {
  key: string;
  label: string;
  keeps: (task: Task) => boolean;
}

interface Order {
  key: string;
  up: string;
  down: string;
  value: (task: Task) => string | number;
}

/** What is false, 0 or empty is left out of the page. */
type Child = Node | string | false | 0 | null | undefined;
type Suite = import("./grid.js").Grid;

// The pages hold only HTML elements.
interface ParentNode {
  querySelector<K extends keyof HTMLElementTagNameMap>(selector: K): HTMLElementTagNameMap[K] | null;
  querySelector(selector: string): HTMLElement | null;
  querySelectorAll<K extends keyof HTMLElementTagNameMap>(selector: K): NodeListOf<HTMLElementTagNameMap[K]>;
  querySelectorAll(selector: string): NodeListOf<HTMLElement>;
}
