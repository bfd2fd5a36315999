// Only the browser knows how wide a label is, so it moves each to the nearest place that is free.

/** @param {DOMRect} a @param {DOMRect} b */
function overlaps(a, b) {
  return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
}

/** @param {HTMLElement} field */
function placeLabels(field) {
  const room = field.parentElement.getBoundingClientRect();
  const taken = [...field.querySelectorAll(".point, .level span")].map((each) => each.getBoundingClientRect());
  const bottom = field.getBoundingClientRect().bottom + 6;
  for (const label of field.querySelectorAll(".point b")) {
    label.hidden = false;
    const { width, height } = label.getBoundingClientRect();
    const places = [0, -1, 1, -2, 2, -3, 3].flatMap((row) =>
      [13, -width - 5, 4 - width / 2].map((left) => [left, row * height - 4]),
    );
    label.hidden = !places.some(([left, top]) => {
      Object.assign(label.style, { left: `${left}px`, top: `${top}px` });
      const box = label.getBoundingClientRect();
      const inside =
        box.left >= room.left && box.right <= room.right && box.top >= room.top + 22 && box.bottom <= bottom;
      return inside && !taken.some((other) => overlaps(box, other)) && taken.push(box);
    });
  }
}

/** @param {HTMLElement} axis */
function thinTicks(axis) {
  let right = -Infinity;
  for (const tick of axis.querySelectorAll(":scope > *")) {
    tick.hidden = false;
    const box = tick.getBoundingClientRect();
    if (box.left < right + 6) tick.hidden = true;
    else right = box.right;
  }
}

export function layOutPlots() {
  document.querySelectorAll(".field").forEach(placeLabels);
  document.querySelectorAll(".axis").forEach(thinTicks);
}
