// Follows a run that is going. The viewer sends only the cells that have changed.

const POLL_MILLISECONDS = 1000;

function drawTallies(grid) {
  const tasks = [...grid.byName.values()];
  const rows = grid.columns.map((column, place) => {
    const cells = tasks.flatMap((task) => task.cells[place]);
    const [passed, failed, errors] = [..."PFE"].map((status) => cells.filter((cell) => cell.status === status).length);
    const figures = { passed: `${whole(passed)}/${whole(passed + failed)}`, errors: whole(errors), cost: dollars(sum(known(cells, "cost"))) };
    const shown = Object.entries(figures).map(([label, text]) => {
      const cell = element("td", {}, text);
      cell.dataset.label = label;
      return cell;
    });
    return element("tr", {}, element("th", { scope: "row" }, grid.title(column)), ...shown);
  });
  grid.card.parentNode.querySelector(".tallies").replaceChildren(...rows);
}

async function follow(grids, status) {
  let after = status.dataset.after;
  grids.forEach(drawTallies);
  for (;;) {
    const news = await ask("changes", { after }).catch(() => null);
    if (news && !news.going) return location.reload();
    status.querySelector("p").textContent = news?.words ?? "The viewer does not answer.";
    if (news) {
      after = news.after;
      Object.assign(status.querySelector("progress"), { max: news.planned, value: news.ended });
      for (const grid of grids) {
        const changed = news.cells.filter(([suite]) => suite === grid.name);
        for (const [, task, row] of changed) {
          const column = grid.columns.findIndex(({ name }) => name === row[1]);
          if (column < 0) return location.reload();
          grid.update(task, [row.with(1, column)]);
        }
        if (changed.length) {
          grid.draw({ changed: true });
          drawTallies(grid);
        }
      }
      await showCells(grids);
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}
