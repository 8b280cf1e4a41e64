// One case: its text, why the detector doubted it, the cases like it, and its decisions.

import { h } from "./dom.js";
import { badge, origin, readings, side, text, times, when } from "./parts.js";
import { CHANNEL_RULES, NAMES, signed } from "./words.js";

const GAUGE_REACH = 3; // margins, on each side of the boundary

export function drawDetail(detail, group, onTakeBack) {
  const { summary } = detail;
  return h(
    "article",
    { "data-id": summary.id },
    h("h2", badge(summary), NAMES.channel[summary.channel], h("small", CHANNEL_RULES[summary.channel])),
    h("div.facts", when(summary.first_seen), times(summary.count), origin(summary.origin), h("code", summary.id)),
    h("div.paper", ...storedText(detail)),
    evidence(detail),
    group.element,
    detail.history.length > 0 && history(detail, onTakeBack),
  );
}

function storedText(detail) {
  if (!detail.text.length) return [h("p.aside", "No text was stored. A decision applies to the original, by its digest.")];
  const note = "An excerpt, or scrubbed. A decision applies to the whole original text.";
  return [text(detail.text), readings(detail.readings), !detail.is_whole && h("p.aside", note)];
}

function evidence({ summary: { zone, distance }, meaning, reason, tokens, cocoten_score }) {
  const place = Math.min(Math.max(distance / GAUGE_REACH, -1), 1) / 2 + 0.5;
  const scores = `D(x) ${signed(distance)} \u00b7 CoCoTen ${cocoten_score.toFixed(2)}`;
  const chips = tokens.map(({ text, magnitude }) => {
    const title = `Pushes towards ${side(magnitude)}. Without it, D(x) moves by ${signed(magnitude)}`;
    return h("li", { title }, h(`bdi.token.${side(magnitude)}`, text), h("small", signed(magnitude)));
  });
  return h(
    "section.evidence",
    h(
      "div",
      h("p", h("strong", NAMES.zone[zone]), `: ${meaning}. `, h("span.aside", reason)),
      h("ul.tokens", { "aria-label": "Deciding tokens" }, chips),
    ),
    h(
      "figure",
      h("div.gauge", { "--place": place, "aria-hidden": true }),
      h("div.scale", { "aria-hidden": true }, ["benign", "margin", "attack"].map((name) => h("span", name))),
      h("figcaption", scores),
    ),
  );
}

function history({ history, summary }, onclick) {
  const lines = history.map(({ label, is_undo, reviewer, decided_at }) =>
    h("li.facts", is_undo ? h("span.badge", "Undone") : badge({ label }), h("bdi", reviewer), when(decided_at)),
  );
  const takeBack = summary.label && h("button", { onclick }, "Take back the standing decision");
  return h("section.history", h("h3", "Decisions"), h("ol", lines), takeBack);
}
