// Are the reviewers keeping up? Arrivals against decisions, what waits and where it comes from, and what was lost.

import { h } from "./dom.js";
import { NAMES, ZONE_MEANINGS, ago, cases, number } from "./words.js";

const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
const sum = (rows, field) => rows.reduce((total, row) => total + row[field], 0);
const dayName = ({ day }) => DAY.format(new Date(day));

/** `showCases` opens the waiting cases with some filters. */
export function drawOverview(overview, showCases) {
  const [tone, answer] = assessment(overview);
  const heading = h("div.heading", h(`p.health.${tone}`, answer), overview.location && h("code", overview.location));
  if (!overview.days) return h("article", heading);
  const { health, waiting, withheld, oldest, last_day, days, decided, tallies, top } = overview;
  const lost = (name, meaning) => {
    const field = name.toLowerCase();
    const ever = health[field] ? ` ${number(health[field])} since the queue was made.` : "";
    return tile(name, number(sum(days, field)), `${meaning}${ever}`, sum(days, field) > 0 && "loss");
  };
  const openOldest = oldest && h("button.link", { onclick: () => showCases({ search: oldest.id }) }, "Open the case");
  return h(
    "article",
    heading,
    h(
      "dl.tiles",
      tile("Arrived", number(last_day.arrived), "In 24 hours, lost ones included"),
      tile("Decided", number(last_day.decided), `In 24 hours, of ${number(decided)} in all`),
      tile("Waiting", number(waiting), `${number(withheld)} of them withheld`),
      tile("Oldest waiting", oldest ? ago(oldest.first_seen) : "none", openOldest || "Nothing waits"),
    ),
    byDay(days),
    h("div.pair", origins("source", top.source, waiting, showCases), origins("scope", top.scope, waiting, showCases)),
    h("h2", "Lost to review", h("small", `In ${days.length} days`)),
    h(
      "dl.tiles",
      lost("Refused", "Escalations that found no room in the queue."),
      lost("Dropped", "Other cases that found no room, or gave up theirs."),
      lost("Expired", "Cases that nobody reviewed in time."),
    ),
    h("div.pair", shares("zone", tallies, ZONE_MEANINGS), shares("channel", tallies)),
  );
}

/** The guard may have smaller limits than this server, so a full queue shows in what it refused. */
function assessment({ health, waiting, last_day: { arrived, decided, refused, dropped, expired } = {} }) {
  const trouble = health.problem ?? health.data_loss;
  if (trouble || waiting === undefined) return ["failing", `Not working: ${trouble ?? "the queue cannot be read"}.`];
  const pace = `In 24 hours, ${cases(arrived)} arrived and ${number(decided)} ${decided === 1 ? "was" : "were"} decided.`;
  if (refused) return ["failing", `The queue has been full: it refused ${cases(refused)} that needed a review. ${pace}`];
  if (dropped + expired) return ["loss", `Losing cases: ${number(dropped)} dropped and ${number(expired)} expired. ${pace}`];
  if (waiting && (arrived > decided || !decided)) return ["loss", `Falling behind. ${pace}`];
  return ["benign", `Keeping up. ${pace}`];
}

function tile(name, figure, meaning, tone) {
  return h(tone ? `div.card.${tone}` : "div.card", h("dt", name), h("dd.figure", figure), h("dd.aside", meaning));
}

function byDay(days) {
  const most = Math.max(...days.flatMap(({ arrived, decided }) => [arrived, decided]), 1);
  const kinds = ["arrived", "decided"];
  const columns = days.map((day) => {
    const title = `${dayName(day)}: ${number(day.arrived)} arrived, ${number(day.decided)} decided`;
    return h("li", { title, "aria-label": title }, kinds.map((kind) => h(`i.${kind}`, { "--share": day[kind] / most })));
  });
  return h(
    "section.card",
    h("h2", "Arrivals and decisions", h("small", `By day, in UTC`)),
    h("p.legend", kinds.map((kind) => h("span", h(`i.swatch.${kind}`), `${number(sum(days, kind))} ${kind}`))),
    h("div.scale", number(most)),
    h("ol.days", columns),
    h("div.scale", [days[0], days.at(-1)].map((day) => h("span", dayName(day)))),
  );
}

function origins(field, top, waiting, showCases) {
  const rows = top.map(({ name, can_filter, cases: count }) => {
    const label = name === null ? h("span.aside", `No ${field}`) : h("bdi", name);
    return bar(can_filter ? h("button.link", { onclick: () => showCases({ [field]: name }) }, label) : label, count, waiting);
  });
  return h("section.card", h("h2", `Top ${field}s`, h("small", "Of waiting cases")), rows.length ? h("table", rows) : h("p.aside", "None"));
}

function shares(field, tallies, meanings = {}) {
  const rows = Object.entries(NAMES[field]).map(([value, name]) => {
    const count = sum(tallies.filter((tally) => tally[field] === value), "cases");
    return bar([name, meanings[value] && h("small.aside", meanings[value])], count, sum(tallies, "cases"));
  });
  return h("section.card", h("h2", `By ${field}`, h("small", "Of the new cases")), h("table", rows));
}

function bar(label, count, total) {
  const share = h("i", { "--share": Math.min(count / (total || 1), 1) });
  return h("tr", h("th", { scope: "row" }, label), h("td.bar", share), h("td", number(count)));
}
