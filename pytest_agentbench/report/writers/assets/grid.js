// A suite's tasks against its arms, with filters and orders.

const PAGE_SIZE = 50;
const MOST_MARKS = 20;
const CELL_FIELDS = ["order", "column", "trial", "status", "reason", "score", "seconds", "cost", "tokens", "reused", "purpose"];

function has(cells, status) {
  return cells.some((cell) => cell.status === status);
}

function known(cells, field) {
  return cells.map((cell) => cell[field]).filter((value) => value != null);
}

function spent(cells) {
  return sum(known(cells.filter((cell) => !cell.reused), "cost"));
}

class Grid {
  constructor(card, place, data) {
    Object.assign(this, { card, name: data.name, columns: data.columns, scored: data.scored, address: addressOf(place) });
    this.broken = new Set(data.broken);
    const escaped = new Map(Object.entries(data.shown));
    this.shown = (name) => escaped.get(name) ?? name;
    this.byName = new Map();
    for (const [name, tags, rows] of data.tasks) this.update(name, rows, tags);
    this.controls = Object.fromEntries([...card.querySelectorAll("[name]")].map((each) => [each.name, each]));
    this.body = card.querySelector("tbody");
    this.body.onkeydown = moveFocus;
    for (const [name, control] of Object.entries(this.controls)) {
      const isTyping = () => name === "search" && this.address.get(name) !== null;
      control.oninput = () => this.address.set({ [name]: control.value || null }, { replace: isTyping() });
    }
    card.querySelector(".show-more").onclick = () => this.showRows(4 * PAGE_SIZE);
    this.addPicker();
  }

  title(column) {
    return this.shown(column.name) + (column.role === "control" ? " (control)" : "");
  }

  update(name, rows, tags = []) {
    if (!this.byName.has(name)) this.byName.set(name, { name, tags, cells: this.columns.map(() => []) });
    const task = this.byName.get(name);
    const byTrial = task.cells.map((cells) => new Map(cells.map((cell) => [cell.trial, cell])));
    for (const row of rows) {
      const cell = Object.fromEntries(row.map((value, place) => [CELL_FIELDS[place], value]));
      byTrial[cell.column].set(cell.trial, cell);
    }
    task.cells = byTrial.map((cells) => [...cells.values()].sort((a, b) => a.trial - b.trial));
    task.levels = task.cells.map((cells) => {
      const graded = cells.filter((cell) => "PF".includes(cell.status));
      return mean(this.scored ? known(graded, "score") : graded.map((cell) => +(cell.status === "P")));
    });
    task.costs = task.cells.map((cells) => known(cells, "cost"));
  }

  addPicker() {
    this.picker = this.card.querySelector(".picker");
    this.picker.hidden = this.columns.length < 3;
    this.boxes = this.columns.map((column) => element("input", { type: "checkbox", value: column.name, autocomplete: "off" }));
    this.picker.append(...this.boxes.map((box, place) => element("label", {}, box, this.title(this.columns[place]))));
    this.picker.onchange = () => {
      const hidden = this.boxes.filter((box) => !box.checked).map((box) => box.value);
      this.address.set({ hide: hidden.length < this.boxes.length ? hidden : null });
    };
  }

  // Of the columns that show: all, this run's, and how each did against the first arm and against its baseline.
  viewOf(task) {
    const gap = (a, b) => (task.levels[a] === null || (task.levels[b] ?? null) === null ? [] : [task.levels[a] - task.levels[b]]);
    const before = (place) => this.columns.findIndex((column) => column.name === this.columns[place].before);
    return {
      toControl: this.own.slice(1).flatMap((place) => gap(place, this.own[0])),
      toBaseline: this.own.flatMap((place) => gap(place, before(place))),
    };
  }

  filters() {
    const [first, ...others] = this.own;
    const cellsOf = (task, places) => places.flatMap((place) => task.cells[place]);
    const control = first === undefined ? "" : this.columns[first].role === "control" ? "the control" : this.shown(this.columns[first].name);
    const hasBaseline = this.own.some((place) => this.columns[place].before);
    const only = (place) => (task) => this.places.every((each) => has(task.cells[each], "P") === (each === place));
    return [
      ["", "All tasks", () => true],
      this.broken.size && ["broken", "Shown to have broken", (task) => this.broken.has(task.name)],
      this.places.length > 1 && ["differ", "Arms differ", (task) => new Set(this.places.map((place) => task.levels[place]).filter((level) => level !== null)).size > 1],
      others.length && ["lost", `Worse than ${control}`, (task) => this.viewOf(task).toControl.some((gap) => gap < 0)],
      others.length && ["won", `Better than ${control}`, (task) => this.viewOf(task).toControl.some((gap) => gap > 0)],
      hasBaseline && ["worse", "Worse than the baseline", (task) => this.viewOf(task).toBaseline.some((gap) => gap < 0)],
      hasBaseline && ["better", "Better than the baseline", (task) => this.viewOf(task).toBaseline.some((gap) => gap > 0)],
      ...(this.places.length > 1 ? this.places : []).map((place) => {
        const { name } = this.columns[place];
        return [`only:${name}`, `Only ${this.shown(name)} solved it`, only(place)];
      }),
      ["flaky", "Trials differ", (task) => this.own.some((place) => has(task.cells[place], "P") && has(task.cells[place], "F"))],
      ["never", "Never passed", (task) => has(cellsOf(task, this.places), "F") && !has(cellsOf(task, this.places), "P")],
      ["missing", "Errors or not run", (task) => cellsOf(task, this.own).some((cell) => "EN".includes(cell.status))],
    ].filter(Boolean);
  }

  // Each is a key, the words for its two directions, and a task's value.
  orders() {
    const change = (task) => {
      const gaps = Object.values(this.viewOf(task)).flat();
      return gaps.length ? Math.min(...gaps) : 0;
    };
    return [
      ["task", ["By name", "By name, backwards"], (task) => task.name],
      this.places.length > 1 && ["change", ["Most worse first", "Most better first"], change],
      this.hasCosts && ["cost", ["Cheapest first", "Dearest first"], (task) => this.costOf(task)],
      ...this.places.map((place) => {
        const { name } = this.columns[place];
        const words = [`Lowest for ${this.shown(name)} first`, `Highest for ${this.shown(name)} first`];
        return [`arm:${name}`, words, (task) => task.levels[place] ?? -Infinity];
      }),
    ].filter(Boolean);
  }

  costOf(task) {
    return sum(this.own.map((place) => spent(task.cells[place])));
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
    this.mostCost = tasks.reduce((most, task) => Math.max(most, this.costOf(task)), 0);
    const hadCosts = this.hasCosts;
    this.hasCosts = this.mostCost > 0;
    const [filters, orders] = [this.filters(), this.orders()];
    const words = search.toLowerCase().split(/\s+/).filter(Boolean);
    const [filterKey, , wanted] = filters.find(([key]) => key === filter) ?? filters[0];
    this.matching = tasks.filter((task) => words.every((word) => [task.name, ...task.tags].join(" ").toLowerCase().includes(word)) && wanted(task));
    const order = orders.find(([key]) => sort === key || sort === `-${key}`);
    if (order) {
      const values = new Map(this.matching.map((task) => [task, order[2](task)]));
      const compare = order[0] === "task" ? new Intl.Collator(undefined, { numeric: true }).compare : (a, b) => (a > b) - (a < b);
      this.matching.sort((a, b) => (sort === order[0] ? 1 : -1) * compare(values.get(a), values.get(b)));
    }
    const focused = this.card.contains(document.activeElement) && document.activeElement.dataset.key;
    if (state !== this.state || hadCosts !== this.hasCosts) this.drawControls(search, filters, filterKey, orders, order ? sort : "");
    this.state = state;
    this.card.querySelector("output").value = `${whole(this.matching.length)} of ${whole(tasks.length)} tasks`;
    this.body.replaceChildren();
    this.showRows(rows);
    if (focused) [...this.card.querySelectorAll("[data-key]")].find((each) => each.dataset.key === focused)?.focus({ preventScroll: true });
  }

  drawControls(search, filters, filter, orders, sort) {
    const sorts = orders.flatMap(([key, [up, down]]) => [new Option(up, key), new Option(down, `-${key}`)]);
    this.controls.filter.replaceChildren(...filters.map(([key, label]) => new Option(label, key)));
    this.controls.sort.replaceChildren(new Option("In the suite's order", ""), ...sorts);
    for (const [name, value] of Object.entries({ search, filter, sort })) this.controls[name].value = value;
    this.boxes.forEach((box, place) => (box.checked = this.places.includes(place)));
    const names = this.own.map((place) => this.columns[place].name);
    const pair = JSON.parse(this.card.dataset.pairs).find(([a, b]) => names.length === 2 && names.includes(a) && names.includes(b));
    this.card.querySelector(".pair").textContent = pair?.[2] ?? "";
    const heading = (key, label, first = key) => {
      const next = sort === first ? (first === key ? `-${key}` : key) : first;
      const button = element("button", { type: "button", onclick: () => this.address.set({ sort: next }) }, label);
      const cell = element("th", { scope: "col" }, button);
      button.dataset.key = key;
      if (sort === key || sort === `-${key}`) cell.setAttribute("aria-sort", sort === key ? "ascending" : "descending");
      return cell;
    };
    const arms = this.visible.map((column) => heading(`arm:${column.name}`, this.title(column)));
    this.card.querySelector("thead").replaceChildren(element("tr", {}, heading("task", "task"), ...arms, this.hasCosts && heading("cost", "cost", "-cost")));
  }

  showRows(number) {
    const shown = this.body.rows.length;
    for (const task of this.matching.slice(shown, shown + number)) this.body.append(this.row(task));
    this.card.querySelector(".show-more").hidden = this.body.rows.length >= this.matching.length;
  }

  row(task) {
    const name = element("th", { scope: "row" }, this.shown(task.name), task.tags.length && element("small", {}, task.tags.join(", ")));
    const cells = this.places.map((place) => {
      const cell = element("td", {}, task.cells[place].length && this.button(task, place));
      cell.dataset.label = this.title(this.columns[place]);
      return cell;
    });
    const cost = this.hasCosts && element("td", { className: "cost" }, dollars(this.costOf(task)));
    if (cost) {
      cost.dataset.label = "cost";
      cost.style.setProperty("--share", `${(100 * this.costOf(task)) / this.mostCost}%`);
    }
    return element("tr", {}, name, ...cells, cost);
  }

  button(task, place) {
    const [cells, arm] = [task.cells[place], this.columns[place].name];
    const passes = cells.filter((cell) => cell.status === "P").length;
    const drawn = cells.slice(-MOST_MARKS); // The last are this run's own.
    const marks = drawn.map((cell) => {
      const kinds = [cell.status, cell.reused && "reused", cell.reason === "running" && "running"];
      return element("i", { className: ["mark", ...kinds].filter(Boolean).join(" "), title: `trial ${cell.trial}: ${ending(cell)}` });
    });
    const words = [
      this.scored && task.levels[place] !== null ? rounded(task.levels[place]) : cells.length > MOST_MARKS && `${passes}/${cells.length}`,
      this.places.length > 1 && sum(task.costs[place]) && `${dollars(mean(task.costs[place]))}${cells.length > 1 ? " each" : ""}`,
    ].filter(Boolean);
    const button = element("button", { type: "button" }, element("span", {}, ...marks), words.length && element("small", {}, words.join(" · ")));
    const said = [`${passes} of ${cells.length} passed`, ...words].join(", ");
    button.setAttribute("aria-label", `${this.shown(task.name)}, ${this.shown(arm)}: ${said}`);
    button.dataset.key = JSON.stringify([task.name, arm]);
    button.onclick = (event) => {
      const cell = drawn[marks.indexOf(event.target)] ?? cells.find((each) => each.status !== "P") ?? cells[0];
      this.address.set({ ...CLOSED, task: task.name, arm, trial: cell.trial });
    };
    return button;
  }
}

function moveFocus(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const cell = event.target.closest("td");
  if (!step || !cell) return;
  const row = event.currentTarget.rows[cell.parentNode.sectionRowIndex + step[0]];
  row?.cells[cell.cellIndex + step[1]]?.querySelector("button")?.focus();
  event.preventDefault();
}
