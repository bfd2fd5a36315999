// Follows a run that is going. The viewer sends only the cells that have changed.

import { showCells } from "./cells.js";
import { ask, costOf, element, isUnfinished, whole } from "./dom.js";

const POLL_MILLISECONDS = 1000;

function pause() {
  return new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}

// Loads a page of the viewer again once a run that it shows has begun, ended or gone.
/** @param {string} state */
export async function reloadOnChange(state) {
  for (;;) {
    await pause();
    if (!document.hidden && (await ask("state", {}).catch(() => state)) !== state) return location.reload();
  }
}

/** @param {Suite} grid */
function drawTallies(grid) {
  const tasks = [...grid.byName.values()];
  const rows = grid.columns.map((column, place) => {
    const cells = tasks.flatMap((task) => task.cells[place]);
    const counted = cells.filter((cell) => !cell.uncounted);
    const [passed, failed, errors] = [..."PFE"].map(
      (status) => counted.filter((cell) => cell.status === status).length,
    );
    const figures = {
      passed: `${whole(passed)}/${whole(passed + failed)}`,
      errors: whole(errors),
      cost: costOf(cells.filter((cell) => !cell.reused && !isUnfinished(cell))).text,
    };
    const shown = Object.entries(figures).map(([label, text]) => {
      const cell = element("td", {}, text);
      cell.dataset.label = label;
      return cell;
    });
    return element("tr", {}, element("th", { scope: "row" }, grid.title(column)), ...shown);
  });
  grid.card.parentNode.querySelector(".tallies").replaceChildren(...rows);
}

/** @param {Suite[]} grids @param {HTMLElement} status @param {string} spending */
function drawProgress(grids, status, spending) {
  const cells = grids.flatMap((grid) => [...grid.byName.values()].flatMap((task) => task.cells.flat()));
  const ended = cells.filter((cell) => !isUnfinished(cell)).length;
  status.querySelector("p").textContent = `${whole(ended)} of ${whole(cells.length)} cells; ${spending}`;
  Object.assign(status.querySelector("progress"), { max: cells.length, value: ended });
}

// Returns false if a cell is of an arm that the page does not have.
/** @param {Suite} grid @param {Change[]} changes */
function applyChanges(grid, changes) {
  const own = changes.filter(({ suite }) => suite === grid.name);
  for (const { task, arm, cell } of own) {
    const column = grid.columns.findIndex(({ name }) => name === arm);
    if (column < 0) return false;
    grid.update(task, [{ ...cell, column }]);
  }
  if (own.length) {
    grid.draw({ changed: true });
    drawTallies(grid);
  }
  return true;
}

/** @param {Suite[]} grids @param {HTMLElement} status */
export async function follow(grids, status) {
  let after = status.dataset.after;
  grids.forEach(drawTallies);
  for (;;) {
    /** @type {{ going: boolean, after: number[], spending: string, cells: Change[] } | null} */
    const news = await ask("changes", { after }).catch(() => {});
    if (news) {
      if (!news.going) return; // `reloadOnChange` brings the report.
      if (!grids.every((grid) => applyChanges(grid, news.cells))) return location.reload();
      after = news.after.join();
      drawProgress(grids, status, news.spending);
      await showCells(grids);
    } else {
      status.querySelector("p").textContent = "The viewer does not answer.";
    }
    await pause();
  }
}
