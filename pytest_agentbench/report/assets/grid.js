// A suite's tasks against its arms, with filters and orders.

import { addressOf } from "./address.js";
import { CLOSED } from "./cells.js";
import { costOf, dollars, element, ending, mean, present, rounded, whole } from "./dom.js";

const PAGE_SIZE = 50;
const MOST_MARKS = 20;

/** @param {Cell[]} cells @param {Status} status */
function has(cells, status) {
  return cells.some((cell) => cell.status === status);
}

/** @param {Cell[]} cells */
function graded(cells) {
  return cells.filter((cell) => "PF".includes(cell.status));
}

// Each status keeps its share of the marks, and at least one. The last cells are this run's own.
/** @param {Cell[]} cells */
function marked(cells) {
  if (cells.length <= MOST_MARKS) return cells;
  const chosen = [..."PFMEN"].flatMap((status) => {
    const alike = cells.filter((cell) => cell.status === status);
    return alike.slice(-Math.max(Math.round((MOST_MARKS * alike.length) / cells.length), 1));
  });
  return chosen.sort((a, b) => a.trial - b.trial);
}

/** @param {(keyof Cell)[]} fields @param {unknown[]} row */
function named(fields, row) {
  return /** @type {Cell} */ (
    /** @type {unknown} */ (Object.fromEntries(row.map((value, place) => [fields[place], value])))
  );
}

export class Grid {
  /** @type {Map<string, Task>} */
  byName = new Map();
  /** @type {Task[]} */
  matching = [];
  /** @type {Column[]} */
  visible = [];
  /** @type {number[]} The places of the visible columns. */
  places = [];
  /** @type {number[]} Those of them that are not the baseline's. */
  own = [];
  /** @type {HTMLInputElement[]} */
  boxes = [];
  state = "";
  mostCost = 0;
  hasCosts = false;

  /** @param {HTMLElement} card @param {number} place @param {GridData} data */
  constructor(card, place, data) {
    this.card = card;
    this.name = data.name;
    this.columns = data.columns;
    this.scored = data.scored;
    this.address = addressOf(place);
    this.broken = new Set(data.broken);
    this.groups = data.groups.map(({ key, label, tasks }) => {
      const names = new Set(tasks.map((place) => data.tasks[place].name));
      return { key, label, keeps: (/** @type {Task} */ task) => names.has(task.name) };
    });
    const escaped = new Map(Object.entries(data.shown));
    this.shown = (/** @type {string} */ name) => escaped.get(name) ?? name;
    for (const { name, tags, rows } of data.tasks)
      this.update(
        name,
        rows.map((row) => named(data.fields, row)),
        tags,
      );
    const controls = [...card.querySelectorAll("input"), ...card.querySelectorAll("select")];
    this.controls = Object.fromEntries(controls.map((each) => [each.name, each]));
    this.body = card.querySelector("tbody");
    this.body.onkeydown = moveFocus;
    for (const [name, control] of Object.entries(this.controls)) {
      const isTyping = () => name === "search" && this.address.get(name) !== null;
      control.oninput = () => this.address.set({ [name]: control.value || null }, { replace: isTyping() });
    }
    card.querySelector(".show-more").onclick = () => this.showRows(4 * PAGE_SIZE);
    this.addPicker();
  }

  /** @param {Column} column */
  title(column) {
    return this.shown(column.name) + (column.role === "control" ? " (control)" : "");
  }

  /** @param {string} name @param {Cell[]} changed @param {string[]} tags */
  update(name, changed, tags = []) {
    if (!this.byName.has(name))
      this.byName.set(name, {
        name,
        tags,
        cells: this.columns.map(() => /** @type {Cell[]} */ ([])),
        levels: [],
      });
    const task = this.byName.get(name);
    const byTrial = task.cells.map((cells) => new Map(cells.map((cell) => [cell.trial, cell])));
    for (const cell of changed) byTrial[cell.column].set(cell.trial, cell);
    task.cells = byTrial.map((cells) => [...cells.values()].sort((a, b) => a.trial - b.trial));
    task.levels = task.cells.map((cells) =>
      mean(
        this.scored
          ? cells.filter((cell) => "PFM".includes(cell.status) && cell.score != null).map((cell) => cell.score)
          : graded(cells).map((cell) => +(cell.status === "P")),
      ),
    );
  }

  addPicker() {
    const picker = this.card.querySelector(".picker");
    picker.hidden = this.columns.length < 3;
    this.boxes = this.columns.map((column) =>
      element("input", { type: "checkbox", value: column.name, autocomplete: "off" }),
    );
    picker.append(...this.boxes.map((box, place) => element("label", {}, box, this.title(this.columns[place]))));
    picker.onchange = () => {
      const hidden = this.boxes.filter((box) => !box.checked).map((box) => box.value);
      this.address.set({ hide: hidden.length < this.boxes.length ? hidden : null });
    };
  }

  // By how much one column beat another on a task. It is 0 where cells that ended in an error could undo that.
  /** @param {Task} task @param {number[]} pair */
  gap(task, pair) {
    const [ours, theirs] = pair.map((place) => task.levels[place]);
    if (ours === null || theirs === null) return 0;
    const [lower, higher] = (ours < theirs ? pair : pair.toReversed()).map((place) => task.cells[place]);
    if (!has(lower, "E") && !has(higher, "E")) return ours - theirs;
    /** @param {Cell[]} cells @param {string} passing */
    const rate = (cells, passing) =>
      mean(cells.filter((cell) => cell.status !== "N").map((cell) => +passing.includes(cell.status)));
    return !this.scored && rate(lower, "PE") < rate(higher, "P") ? ours - theirs : 0;
  }

  // Each arm that shows, with the first that does, and with its own baseline.
  pairs() {
    const before = (/** @type {number} */ place) =>
      this.columns.findIndex((column) => column.name === this.columns[place].before);
    return {
      toControl: this.own.slice(1).map((place) => [place, this.own[0]]),
      toBaseline: this.own.map((place) => [place, before(place)]).filter(([, other]) => other >= 0),
    };
  }

  /** @returns {Filter[]} */
  filters() {
    /** @param {Task} task @param {number[]} places */
    const cellsOf = (task, places) => places.flatMap((place) => task.cells[place]);
    const nameOf = (/** @type {number} */ place) => this.shown(this.columns[place].name);
    /** @type {(key: string, label: string, keeps: Filter["keeps"]) => Filter} */
    const filter = (key, label, keeps) => ({ key, label, keeps });
    /** @param {number[][]} pairs @param {string[]} keys @param {(place: number) => string} against */
    const moved = (pairs, keys, against) =>
      pairs.flatMap((pair) =>
        ["Worse", "Better"].map((word, up) => {
          const [key, label] = [keys[up], `${word} than ${against(pair[1])}`];
          const keeps = (/** @type {Task} */ task) => Math.sign(this.gap(task, pair)) === (up ? 1 : -1);
          if (pairs.length === 1) return filter(key, label, keeps);
          return filter(`${key}:${this.columns[pair[0]].name}`, `${nameOf(pair[0])}: ${label}`, keeps);
        }),
      );
    const { toControl, toBaseline } = this.pairs();
    const onlyFailed = (/** @type {Cell[]} */ cells) => has(cells, "F") && !has(cells, "P") && !has(cells, "E");
    const only = (/** @type {number} */ place) => (/** @type {Task} */ task) =>
      this.own.every((each) => (each === place ? has(task.cells[each], "P") : onlyFailed(task.cells[each])));
    return present([
      filter("", "All tasks", () => true),
      this.broken.size && filter("broken", "Shown to have broken", (task) => this.broken.has(task.name)),
      this.places.length > 1 &&
        filter(
          "differ",
          "Arms differ",
          (task) => new Set(this.places.map((place) => task.levels[place]).filter((level) => level !== null)).size > 1,
        ),
      ...moved(toControl, ["lost", "won"], (place) =>
        this.columns[place].role === "control" ? "the control" : nameOf(place),
      ),
      ...moved(toBaseline, ["worse", "better"], () => "the baseline"),
      ...(this.own.length > 1 ? this.own : []).map((place) =>
        filter(`only:${this.columns[place].name}`, `Only ${nameOf(place)} solved it`, only(place)),
      ),
      filter("flaky", "Trials differ", (task) =>
        this.own.some((place) => has(task.cells[place], "P") && has(task.cells[place], "F")),
      ),
      filter(
        "never",
        "Never passed",
        (task) => has(cellsOf(task, this.places), "F") && !has(cellsOf(task, this.places), "P"),
      ),
      filter("missing", "Errors or not run", (task) =>
        cellsOf(task, this.own).some((cell) => "EN".includes(cell.status)),
      ),
      ...this.groups,
    ]);
  }

  /** @returns {Order[]} */
  orders() {
    const pairs = Object.values(this.pairs()).flat();
    const change = (/** @type {Task} */ task) => Math.min(...pairs.map((pair) => this.gap(task, pair)));
    /** @type {(key: string, up: string, down: string, value: Order["value"]) => Order} */
    const order = (key, up, down, value) => ({ key, up, down, value });
    return present([
      order("task", "By name", "By name, backwards", (task) => task.name),
      this.places.length > 1 && order("change", "Largest drop first", "Largest gain first", change),
      this.hasCosts && order("cost", "Cheapest first", "Most expensive first", (task) => this.spentOn(task).usd),
      ...this.places.map((place) => {
        const { name } = this.columns[place];
        const [up, down] = ["Lowest", "Highest"].map((end) => `${end} for ${this.shown(name)} first`);
        return order(`arm:${name}`, up, down, (task) => task.levels[place] ?? -Infinity);
      }),
    ]);
  }

  /** @param {Task} task */
  spentOn(task) {
    return costOf(this.own.flatMap((place) => task.cells[place]).filter((cell) => !cell.reused));
  }

  draw({ changed = false } = {}) {
    const [search, filter, sort] = ["search", "filter", "sort"].map((name) => this.address.get(name) ?? "");
    const hidden = this.address.all("hide");
    const state = JSON.stringify([search, filter, sort, hidden]);
    if (state === this.state && !changed) return;
    const rows = state === this.state ? Math.max(this.body.rows.length, PAGE_SIZE) : PAGE_SIZE;
    const tasks = [...this.byName.values()];
    this.visible = this.columns.filter((column) => !hidden.includes(column.name));
    this.places = this.visible.map((column) => this.columns.indexOf(column));
    this.own = this.places.filter((place) => this.columns[place].role !== "baseline");
    this.mostCost = tasks.reduce((most, task) => Math.max(most, this.spentOn(task).usd), 0);
    const hadCosts = this.hasCosts;
    this.hasCosts = this.mostCost > 0;
    const [filters, orders] = [this.filters(), this.orders()];
    const words = search.toLowerCase().split(/\s+/).filter(Boolean);
    const { key: filterKey, keeps } = filters.find(({ key }) => key === filter) ?? filters[0];
    this.matching = tasks.filter(
      (task) => words.every((word) => [task.name, ...task.tags].join(" ").toLowerCase().includes(word)) && keeps(task),
    );
    const order = orders.find(({ key }) => sort === key || sort === `-${key}`);
    if (order) {
      const values = new Map(this.matching.map((task) => [task, order.value(task)]));
      const collator = new Intl.Collator(undefined, { numeric: true });
      /** @param {string | number} a @param {string | number} b */
      const compare = (a, b) => (typeof a === "string" ? collator.compare(a, String(b)) : +(a > +b) - +(a < +b));
      this.matching.sort((a, b) => (sort === order.key ? 1 : -1) * compare(values.get(a), values.get(b)));
    }
    const focused = this.card.contains(document.activeElement) && document.activeElement.getAttribute("data-key");
    if (state !== this.state || hadCosts !== this.hasCosts)
      this.drawControls(search, filters, filterKey, orders, order ? sort : "");
    if (state !== this.state) this.card.querySelector(".scroll").scrollTop = 0;
    this.state = state;
    this.card.querySelector("output").value = `${whole(this.matching.length)} of ${whole(tasks.length)} tasks`;
    this.body.replaceChildren();
    this.showRows(rows);
    if (focused)
      [...this.card.querySelectorAll("[data-key]")]
        .find((each) => each.dataset.key === focused)
        ?.focus({ preventScroll: true });
  }

  /** @param {string} search @param {Filter[]} filters @param {string} filter @param {Order[]} orders @param {string} sort */
  drawControls(search, filters, filter, orders, sort) {
    const sorts = orders.flatMap(({ key, up, down }) => [new Option(up, key), new Option(down, `-${key}`)]);
    this.controls.filter.replaceChildren(...filters.map(({ key, label }) => new Option(label, key)));
    this.controls.sort.replaceChildren(new Option("In the suite's order", ""), ...sorts);
    for (const [name, value] of Object.entries({ search, filter, sort })) this.controls[name].value = value;
    for (const [place, box] of this.boxes.entries()) box.checked = this.places.includes(place);
    const names = this.own.map((place) => this.columns[place].name);
    /** @type {string[][]} */
    const pairs = JSON.parse(this.card.dataset.pairs);
    const [, , sentence = ""] =
      pairs.find(([a, b]) => names.length === 2 && names.includes(a) && names.includes(b)) ?? [];
    this.card.querySelector(".pair").textContent = sentence;
    /** @param {string} key @param {string} label */
    const heading = (key, label, first = key) => {
      const next = sort === first ? (first === key ? `-${key}` : key) : first;
      const button = element("button", { type: "button", onclick: () => this.address.set({ sort: next }) }, label);
      const cell = element("th", { scope: "col" }, button);
      button.dataset.key = key;
      if (sort === key || sort === `-${key}`) cell.setAttribute("aria-sort", sort === key ? "ascending" : "descending");
      return cell;
    };
    const arms = this.visible.map((column) => heading(`arm:${column.name}`, this.title(column)));
    this.card
      .querySelector("thead")
      .replaceChildren(
        element("tr", {}, heading("task", "task"), ...arms, this.hasCosts && heading("cost", "cost", "-cost")),
      );
  }

  /** @param {number} number */
  showRows(number) {
    const shown = this.body.rows.length;
    for (const task of this.matching.slice(shown, shown + number)) this.body.append(this.row(task));
    this.card.querySelector(".show-more").hidden = this.body.rows.length >= this.matching.length;
  }

  /** @param {Task} task */
  row(task) {
    const name = element(
      "th",
      { scope: "row" },
      this.shown(task.name),
      task.tags.length && element("small", {}, task.tags.join(", ")),
    );
    const cells = this.places.map((place) => {
      const cell = element("td", {}, task.cells[place].length && this.button(task, place));
      cell.dataset.label = this.title(this.columns[place]);
      return cell;
    });
    const cost = this.hasCosts && element("td", { className: "cost" }, this.spentOn(task).text);
    if (cost) {
      cost.dataset.label = "cost";
      cost.style.setProperty("--share", `${(100 * this.spentOn(task).usd) / this.mostCost}%`);
    }
    return element("tr", {}, name, ...cells, cost);
  }

  /** @param {Task} task @param {number} place */
  button(task, place) {
    const [cells, arm] = [task.cells[place], this.columns[place].name];
    const passes = cells.filter((cell) => cell.status === "P").length;
    const drawn = marked(cells);
    const [cost, tried] = [costOf(cells), graded(cells).length];
    const marks = drawn.map((cell) => {
      const kinds = [cell.status, cell.reused && "reused", cell.reason === "running" && "running"];
      return element("i", {
        className: ["mark", ...kinds].filter(Boolean).join(" "),
        title: `trial ${cell.trial}: ${ending(cell)}`,
      });
    });
    const words = [
      this.scored && task.levels[place] !== null
        ? rounded(task.levels[place])
        : cells.length > MOST_MARKS && `${passes}/${tried}`,
      this.places.length > 1 &&
        cost.isKnown &&
        cost.usd &&
        `${dollars(cost.usd / cost.ran)}${cells.length > 1 ? " each" : ""}`,
    ].filter(Boolean);
    const button = element(
      "button",
      { type: "button" },
      element("span", {}, ...marks),
      words.length && element("small", {}, words.join(" · ")),
    );
    const said = [`${passes} of ${tried} passed`, ...words].join(", ");
    button.setAttribute("aria-label", `${this.shown(task.name)}, ${this.shown(arm)}: ${said}`);
    button.dataset.key = JSON.stringify([task.name, arm]);
    button.onclick = (event) => {
      const cell =
        drawn[marks.indexOf(/** @type {HTMLElement} */ (event.target))] ??
        cells.find((each) => each.status !== "P") ??
        cells[0];
      this.address.set({ ...CLOSED, task: task.name, arm, trial: cell.trial });
    };
    return button;
  }
}

/** @param {KeyboardEvent} event */
function moveFocus(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const cell = /** @type {HTMLElement} */ (event.target).closest("td");
  if (!step || !cell) return;
  const row = cell.closest("tbody").rows[cell.closest("tr").sectionRowIndex + step[0]];
  row?.cells[cell.cellIndex + step[1]]?.querySelector("button")?.focus();
  event.preventDefault();
}
