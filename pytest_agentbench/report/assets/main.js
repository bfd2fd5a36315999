import { showCells } from "./cells.js";
import { ask } from "./dom.js";
import { Grid } from "./grid.js";
import { follow, reloadOnChange } from "./live.js";
import { layOutPlots } from "./plots.js";

/** @param {HTMLElement} card @returns {Promise<Suite[]>} */
async function gridOf(card) {
  const stored = card.querySelector("script");
  try {
    const data = stored ? JSON.parse(stored.textContent) : await ask("grid", { suite: JSON.parse(card.dataset.suite) });
    return [new Grid(card, +card.dataset.place, data)];
  } catch (error) {
    card.querySelector("output").value = error instanceof Error ? error.message : String(error);
    return [];
  }
}

async function start() {
  if (document.body.dataset.state) reloadOnChange(document.body.dataset.state);
  layOutPlots();
  addEventListener("resize", layOutPlots);
  for (const folded of document.querySelectorAll(".trends")) folded.ontoggle = layOutPlots;
  const grids = (await Promise.all([...document.querySelectorAll(".tasks")].map(gridOf))).flat();
  if (!grids.length) return;
  function draw() {
    for (const grid of grids) grid.draw();
    showCells(grids);
  }
  addEventListener("hashchange", draw);
  draw();
  grids.find((grid) => ["search", "filter", "sort", "hide"].some(grid.address.get))?.card.scrollIntoView();
  addEventListener("click", (event) => {
    const link = /** @type {HTMLElement} */ (event.target).closest('a[href^="#filter"]');
    link?.closest(".suite").querySelector(".tasks").scrollIntoView();
  });
  const status = document.querySelector(".live");
  if (status) follow(grids, status);
}

start();
