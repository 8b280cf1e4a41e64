// The list of cases, and the filters above it.

import { $, h } from "./dom.js";
import { badge, when } from "./parts.js";
import { NAMES, cases, number } from "./words.js";

const form = $("#filters");

export function setUpFilters(onChange) {
  for (const [field, names] of Object.entries(NAMES)) {
    const choices = Object.entries(names).map(([value, name]) => new Option(name, value));
    form.elements[field].append(new Option("Any", ""), ...choices);
  }
  form.addEventListener("change", onChange);
  form.addEventListener("reset", () => setTimeout(onChange)); // the fields are cleared after the event
  form.addEventListener("submit", (event) => event.preventDefault());
  form.elements.containing.addEventListener("input", ({ target }) => target.value || onChange());
  form.addEventListener("keydown", (event) => {
    if (!event.target.matches("input, select") || !["Escape", "Enter"].includes(event.key)) return;
    event.preventDefault();
    $("#detail").focus(); // leaving a field applies it
    showFields(false);
  });
  $("#filter-button").addEventListener("click", () => showFields($("#fields").hidden));
}

function showFields(isOpen) {
  $("#fields").hidden = !isOpen;
  $("#filter-button").ariaExpanded = isOpen;
  if (isOpen) form.elements.action.focus();
}

/** The fields of a Selection that are set, and whether to group. */
export function readFilters(view) {
  const { grouped, label, ...fields } = Object.fromEntries(new FormData(form));
  const set = Object.entries(view === "decided" ? { ...fields, label } : fields).filter(([, value]) => value);
  $("#grouping").hidden = view !== "pending";
  $("#decision").hidden = view !== "decided";
  $("#filter-button").textContent = set.length ? `Filters \u00b7 ${set.length}` : "Filters";
  return { filters: Object.fromEntries(set), grouped, isFiltered: set.length > 0 };
}

export function drawList({ rows, total, previous, next }, caption, onOpen) {
  $("#tally").replaceChildren(h("strong", cases(total)), h("span", caption));
  $("#rows").replaceChildren(...rows.map((row, index) => h("li", drawRow(row, () => onOpen(index)))));
  $("#previous").hidden = previous === null;
  $("#next").hidden = next === null;
}

export function markRow(index) {
  for (const [place, row] of $("#rows").querySelectorAll(".row").entries()) {
    row.ariaCurrent = place === index;
    row.tabIndex = place === index ? 0 : -1; // one stop for Tab; J and K move within the list
    if (place === index) row.scrollIntoView({ block: "nearest" });
  }
}

function drawRow({ summary, similar, centrality }, onclick) {
  const head = h(
    "span.facts",
    badge(summary),
    h("span", NAMES.channel[summary.channel]),
    similar.length > 0 && h("span.pill", `+${number(similar.length)} similar`),
    centrality !== null && h("span.pill", { title: "Distance from the centroid; 1 is the mean" }, centrality.toFixed(2)),
    when(summary.first_seen),
  );
  return h("button.row", { onclick }, head, h("span.preview", summary.preview || h("i", "No stored text")));
}
