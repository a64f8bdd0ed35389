// The page reads well without this, which adds tooltips, zooming and sorting.
"use strict";

const tip = document.getElementById("tip");
const tracks = document.getElementById("tracks");
let pointed = null;

// A kernel lights the results that start or end at it, and a result lights those two kernels.
function light(item) {
  for (const lit of tracks.querySelectorAll(".lit")) lit.classList.remove("lit");
  if (!item) return;
  item.classList.add("lit");
  const others = item.matches(".bar") ? ".block" : ".bar";
  for (const label of item.dataset.kernels?.split(" ") ?? []) {
    for (const other of tracks.querySelectorAll(`${others}[data-kernels~="${label}"]`)) {
      other.classList.add("lit");
    }
  }
}

function point(event) {
  const item = event.type === "pointerleave" ? null : event.target.closest("[data-tip]");
  if (item !== pointed) light((pointed = item));
  tip.hidden = !item;
  if (!item) return;
  tip.textContent = item.dataset.tip;
  tip.style.left = "0";
  const right = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const below = event.clientY + 18;
  const fits = below + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, right))}px`;
  tip.style.top = `${fits ? below : event.clientY - tip.offsetHeight - 10}px`;
}

// About the middle of what is in view.
function zoom(event) {
  const viewport = tracks.parentElement;
  const middle = (viewport.scrollLeft + viewport.clientWidth / 2) / tracks.offsetWidth;
  tracks.style.width = `${100 * 2 ** event.target.value}%`;
  viewport.scrollLeft = middle * tracks.offsetWidth - viewport.clientWidth / 2;
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const value = (row) => Number(row.cells[heading.cellIndex].dataset.value);
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", heading.cellIndex === 0 ? "ascending" : "descending");
  body.append(...[...body.rows].sort((a, b) => value(b) - value(a)));
}

tracks?.addEventListener("pointermove", point);
tracks?.addEventListener("pointerleave", point);
document.getElementById("zoom")?.addEventListener("input", zoom);
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
