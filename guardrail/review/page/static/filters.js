// The search and the filters above the list.

import { get } from "./api.js";
import { $ } from "./dom.js";
import { save, saved } from "./saved.js";
import { NAMES } from "./words.js";

const form = $("#filters");
const values = () => Object.fromEntries(new FormData(form));

export function setUpFilters(onChange) {
  for (const [field, names] of Object.entries(NAMES)) {
    form.elements[field].append(...Object.entries(names).map(([value, name]) => new Option(name, value)));
  }
  // Leaving a field reports a change that Enter may have applied already.
  const applyIfChanged = () => JSON.stringify(values()) === JSON.stringify(saved("filters")) || onChange();
  form.addEventListener("change", applyIfChanged);
  form.addEventListener("reset", () => setTimeout(onChange)); // the fields are cleared after the event
  form.addEventListener("submit", (event) => event.preventDefault());
  form.elements.search.addEventListener("input", ({ target }) => target.value || applyIfChanged());
  form.addEventListener("keydown", (event) => {
    if (!event.target.matches("input, select") || event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    // Enter stays in the field. If it left, the next letters would be keys that decide.
    if (event.key === "Enter") return form.reportValidity() && onChange();
    $("#detail").focus();
    showFields(false);
  });
  $("#filter-button").addEventListener("click", () => showFields($("#fields").hidden));
}

/** Set some fields, and clear the others. */
export function setFilters(fields) {
  for (const field of form.querySelectorAll("[name]")) {
    if (field.type === "checkbox") field.checked = field.name in fields;
    else field.value = fields[field.name] ?? field.options?.[0].value ?? "";
  }
}

/** The fields of a Selection that are set, and whether to group. */
export function readFilters(view) {
  save("filters", values());
  const { grouped, label, time, ...fields } = values();
  for (const bound of ["since", "until"]) fields[bound] &&= new Date(fields[bound]).toISOString();
  const set = Object.entries(view === "decided" ? { ...fields, label } : fields).filter(([, value]) => value.trim());
  $("#grouping").hidden = view !== "pending";
  $("#decision").hidden = view !== "decided";
  $("#filter-button").textContent = set.length ? `Filters \u00b7 ${set.length}` : "Filters";
  return { filters: { ...Object.fromEntries(set), time }, grouped, isFiltered: set.length > 0 };
}

function showFields(isOpen) {
  $("#fields").hidden = !isOpen;
  $("#filter-button").ariaExpanded = isOpen;
  if (!isOpen) return;
  form.elements.action.focus();
  get("names").then(suggest, () => {}); // the filters work without suggestions
}

function suggest(names) {
  for (const [field, known] of Object.entries(names)) {
    $(`#${field}-names`).replaceChildren(...known.map((name) => new Option(name, name)));
  }
}
