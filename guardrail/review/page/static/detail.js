// One case: its text, why the detector doubted it, the cases like it, and its decisions.

import { h } from "./dom.js";
import { badge, excerptNote, origin, readings, side, text, times, when } from "./parts.js";
import { CALL_RULE, CHANNEL_RULES, NAMES, ZONE_MEANINGS, kindOf, signed } from "./words.js";

const GAUGE_REACH = 3; // margins, on each side of the boundary

/** `onTakeBack` is null for a case that has changed since it was listed. */
export function drawDetail(detail, group, onTakeBack) {
  const { summary } = detail;
  const decider = summary.label && summary.reviewer && h("span.decider", "by ", h("bdi", summary.reviewer));
  const rule = summary.is_call ? CALL_RULE : CHANNEL_RULES[summary.channel];
  return h(
    "article",
    { "data-id": summary.id },
    !onTakeBack && changeNote(detail.history.at(-1)),
    h("h2", badge(summary), decider, kindOf(summary), h("small", rule)),
    h("div.facts", when(summary.first_seen), times(summary), origin(summary.origin), h("code", summary.id)),
    h("div.paper", ...storedText(detail), h("div.end")),
    detail.text.length > 0 && legend(summary),
    summary.is_scored ? evidence(detail) : h("section.evidence", h("p", detail.reason)),
    group.element,
    detail.history.length > 0 && history(detail, onTakeBack),
  );
}

function changeNote({ label, is_undo, reviewer } = {}) {
  const change = `${is_undo ? "set back to" : "marked as"} ${label ?? "pending"}`;
  return h("p.changed", `Since your list was loaded, this case was ${change} by `, h("bdi", reviewer || "someone"), ".");
}

function storedText(detail) {
  if (!detail.text.length) return [h("p.aside", "No text was stored. A decision applies to the original, by its digest.")];
  return [text(detail.text), readings(detail.readings), !detail.is_whole && excerptNote()];
}

function legend({ is_call }) {
  if (is_call) return h("p.legend", h("mark", "The untrusted passage"), h("b.token.attack", "A value that the call took from it"));
  const tokens = ["attack", "benign"].map((name) => h(`b.token.${name}`, `Pushes towards ${name}`));
  return h("p.legend", h("mark", "The passage that decided"), tokens);
}

function evidence({ summary: { zone, distance }, reason, tokens, cocoten_score }) {
  const place = Math.min(Math.max(distance / GAUGE_REACH, -1), 1) / 2 + 0.5;
  const scores = [
    [`D(x) ${signed(distance)}`, "Above 0 reads as an attack. Between \u22121 and +1, the detector is unsure."],
    [`CoCoTen ${cocoten_score.toFixed(2)}`, "From 0, like known benign text, to 1, like known attacks."],
  ];
  const chips = tokens.map(({ text, magnitude }) => {
    const title = `Pushes towards ${side(magnitude)}. Without it, D(x) moves by ${signed(magnitude)}`;
    return h("li", { title }, h(`bdi.token.${side(magnitude)}`, text), h("small", signed(magnitude)));
  });
  return h(
    "section.evidence",
    h(
      "div",
      h("p", h("strong", `${NAMES.zone[zone]} zone.`), ` ${ZONE_MEANINGS[zone]} `, h("span.aside", reason)),
      h("ul.tokens", { "aria-label": "Deciding tokens" }, chips),
    ),
    h(
      "figure",
      h("div.gauge", { "--place": place, "aria-hidden": true }),
      h("div.scale", { "aria-hidden": true }, ["benign", "unsure", "attack"].map((name) => h("span", name))),
      h("figcaption", scores.map(([score, meaning]) => h("p", h("strong", score), ` ${meaning}`))),
    ),
  );
}

function history({ history, summary }, onclick) {
  const lines = history.map(({ label, is_undo, reviewer, decided_at }) =>
    h("li.facts", is_undo ? h("span.badge", "Undone") : badge({ label }), h("bdi", reviewer), when(decided_at)),
  );
  const takeBack = summary.label && onclick && h("button", { onclick }, "Take back the standing decision");
  return h("section.history", h("h3", "Decisions"), h("ol", lines), takeBack);
}
