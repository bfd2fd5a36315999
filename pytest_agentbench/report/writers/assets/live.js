// Follows a run that is going. The viewer sends only the cells that have changed.

const POLL_MILLISECONDS = 1000;

function drawTallies(grid) {
  const tasks = [...grid.byName.values()];
  const rows = grid.columns.map((column, place) => {
    const cells = tasks.flatMap((task) => task.cells[place]);
    const [passed, failed, errors] = [..."PFE"].map((status) => cells.filter((cell) => cell.status === status).length);
    const figures = { passed: `${whole(passed)}/${whole(passed + failed)}`, errors: whole(errors), cost: dollars(spent(cells)) };
    const shown = Object.entries(figures).map(([label, text]) => {
      const cell = element("td", {}, text);
      cell.dataset.label = label;
      return cell;
    });
    return element("tr", {}, element("th", { scope: "row" }, grid.title(column)), ...shown);
  });
  grid.card.parentNode.querySelector(".tallies").replaceChildren(...rows);
}

function drawProgress(grids, status, spending) {
  const cells = grids.flatMap((grid) => [...grid.byName.values()].flatMap((task) => task.cells.flat()));
  const ended = cells.filter((cell) => !isUnfinished(cell)).length;
  status.querySelector("p").textContent = `${whole(ended)} of ${whole(cells.length)} cells; ${spending}`;
  Object.assign(status.querySelector("progress"), { max: cells.length, value: ended });
}

// Returns false if a cell is of an arm that the page does not have.
function applyChanges(grid, changes) {
  const own = changes.filter(([suite]) => suite === grid.name);
  for (const [, task, row] of own) {
    const column = grid.columns.findIndex(({ name }) => name === row[1]);
    if (column < 0) return false;
    grid.update(task, [row.with(1, column)]);
  }
  if (own.length) {
    grid.draw({ changed: true });
    drawTallies(grid);
  }
  return true;
}

async function follow(grids, status) {
  let after = status.dataset.after;
  grids.forEach(drawTallies);
  for (;;) {
    const news = await ask("changes", { after }).catch(() => null);
    if (news) {
      if (!news.going || !grids.every((grid) => applyChanges(grid, news.cells))) return location.reload();
      after = news.after.join();
      drawProgress(grids, status, news.spending);
      await showCells(grids);
    } else {
      status.querySelector("p").textContent = "The viewer does not answer.";
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}
