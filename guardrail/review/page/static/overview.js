// The queue's health and losses, and its cases by day, zone and channel.

import { h } from "./dom.js";
import { NAMES, cases, number } from "./words.js";

const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
const sum = (tallies) => tallies.reduce((total, tally) => total + tally.cases, 0);
const where = (tallies, field, value) => tallies.filter((tally) => tally[field] === value);

export function drawOverview({ location, health, decided, days, tallies }) {
  const trouble = health.problem ?? health.data_loss;
  const state = trouble ? h("p.health.failing", trouble) : h("p.health", "The queue takes new cases.");
  return h(
    "article",
    h("div.heading", state, h("code", location)),
    h(
      "dl.tiles",
      tile("Withheld", health.escalated, "Texts that wait for your decision"),
      tile("Pending", health.pending, `In all, taking ${((health.pending_bytes ?? 0) / 1e6).toFixed(1)} MB`),
      tile("Decided", decided, "Cases with a standing decision"),
    ),
    h("section.card", h("h2", `New cases in ${days.length} days`, h("small", cases(sum(tallies)))), byDay(days, tallies)),
    h("div.pair", shares("zone", tallies), shares("channel", tallies)),
    h("h2", "Lost to review", h("small", "Since the queue was made")),
    h(
      "dl.tiles",
      tile("Refused", health.refused, "Escalations that found no room, and were blocked", "loss"),
      tile("Dropped", health.dropped, "Other cases that found no room or gave up theirs", "loss"),
      tile("Expired", health.expired, "Cases that nobody decided in time", "loss"),
    ),
  );
}

function tile(name, value, meaning, kind) {
  const figure = h("dd.figure", value === null ? "unknown" : number(value));
  return h(kind && value ? `div.card.${kind}` : "div.card", h("dt", name), figure, h("dd.aside", meaning));
}

function byDay(days, tallies) {
  const most = Math.max(...days.map((day) => sum(where(tallies, "day", day))), 1);
  const columns = days.map((day) => {
    const own = where(tallies, "day", day);
    const title = `${DAY.format(new Date(day))}: ${cases(sum(own))}`;
    const zones = Object.keys(NAMES.zone).map((zone) => h(`i.${zone}`, { "--share": sum(where(own, "zone", zone)) / most }));
    return h("li", { title, "aria-label": title }, zones);
  });
  const axis = [days[0], days.at(-1)].map((day) => h("span", DAY.format(new Date(day))));
  return [h("div.scale", number(most)), h("ol.days", columns), h("div.scale", axis)];
}

function shares(field, tallies) {
  const rows = Object.entries(NAMES[field]).map(([value, name]) => {
    const found = sum(where(tallies, field, value));
    const bar = h(`i.${value}`, { "--share": found / (sum(tallies) || 1) });
    return h("tr", h("th", { scope: "row" }, name), h("td.bar", bar), h("td", number(found)));
  });
  return h("section.card", h("h2", `By ${field}`), h("table", rows));
}
