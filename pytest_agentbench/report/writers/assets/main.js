async function gridOf(card) {
  const stored = card.querySelector("script");
  try {
    return new Grid(card, +card.dataset.place, stored ? JSON.parse(stored.textContent) : await ask("grid", { suite: JSON.parse(card.dataset.suite) }));
  } catch (error) {
    card.querySelector("output").value = error.message;
    return [];
  }
}

async function start() {
  layOutPlots();
  addEventListener("resize", layOutPlots);
  document.querySelectorAll(".trends").forEach((folded) => (folded.ontoggle = layOutPlots));
  const grids = (await Promise.all([...document.querySelectorAll(".tasks")].map(gridOf))).flat();
  if (!grids.length) return;
  function draw() {
    grids.forEach((grid) => grid.draw());
    showCells(grids);
  }
  addEventListener("hashchange", draw);
  draw();
  grids.find((grid) => ["search", "filter", "sort", "hide"].some(grid.address.get))?.card.scrollIntoView();
  const status = document.querySelector(".live");
  if (status) follow(grids, status);
}

start();
