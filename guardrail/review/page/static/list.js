// The list of cases, and their count.

import { $, h } from "./dom.js";
import { badge, segment, when } from "./parts.js";
import { cases, kindOf, number } from "./words.js";

const RANKING =
  "Each score is how far an attack's wording lies from the centre of all attacks in its scope and channel. " +
  "1 is the average, and higher is more unusual. A search does not change the scores.";

export function drawList({ rows, unranked, previous, next }, onOpen) {
  $("#rows").replaceChildren(...rows.map((row) => h("li", drawRow(row, () => onOpen(row)))));
  $("#ranking").textContent = rows.some((row) => row.centrality !== null) ? RANKING : "";
  $("#unranked").textContent = unranked
    ? `Not ranked: ${cases(unranked)} with no stored text, or older than the latest 5,000. See Decided.`
    : "";
  $("#previous").hidden = previous === null;
  $("#next").hidden = next === null;
}

/** `total` is null while the server does not answer. `isOutdated` offers to load the list again. */
export function drawCount(total, { caption = "", isWaiting = false, isOutdated = false } = {}) {
  $("#tally strong").textContent = total === null ? "Count unknown" : cases(total);
  $("#tally span").textContent = isOutdated ? "" : caption;
  $("#refresh").hidden = !isOutdated;
  document.title = `${isWaiting && total ? `(${number(total)}) ` : ""}Guardrail review`;
}

export function markRow(index) {
  for (const [place, row] of $("#rows").querySelectorAll(".row").entries()) {
    row.ariaCurrent = place === index;
    row.tabIndex = place === Math.max(index, 0) ? 0 : -1; // one stop for Tab; J and K move within the list
    if (place === index) row.scrollIntoView({ block: "nearest" });
  }
}

function drawRow({ summary, match, similar, centrality }, onclick) {
  const head = h(
    "span.facts",
    badge(summary),
    similar.length > 0 && h("span.pill", `+${number(similar.length)} similar`),
    centrality !== null && h("span.pill", `score ${centrality.toFixed(2)}`),
    when(summary.first_seen),
  );
  const preview = match.length ? match.map(segment) : summary.preview || h("i", "No stored text");
  const names = [summary.origin.source, summary.origin.scope].filter(Boolean).map((name) => h("bdi", name));
  return h("button.row", { onclick }, head, h("span.preview", preview), h("span.from", h("span", kindOf(summary)), names));
}
