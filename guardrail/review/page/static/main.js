// What is on screen, and what each action does to it.

import { Refusal, get, post } from "./api.js";
import { drawDetail } from "./detail.js";
import { $, notice } from "./dom.js";
import { readFilters, setFilters, setUpFilters } from "./filters.js";
import { Group } from "./group.js";
import { drawLegend } from "./help.js";
import { listen } from "./keys.js";
import { drawCount, drawList, markRow } from "./list.js";
import { hideProblem, say, showProblem, showReviewer, warn } from "./messages.js";
import { drawOverview } from "./overview.js";
import { save, saved, takeToken } from "./saved.js";
import { UndoList } from "./undo.js";
import { Watch } from "./watch.js";
import { NO_MATCH, VIEWS, cases } from "./words.js";

const GLANCE_MS = 300; // a press that comes sooner after a case appears was meant for the one before
const POLL_MS = 5000;
const OVERVIEW_MS = 30_000;
const NO_PAGE = { rows: [], offset: 0, previous: null, next: null, query: null };

let view = "pending";
let page = NO_PAGE;
let index = 0;
let shown = null; // the case on screen. While it is null, nothing can be decided
let turn = 0; // an answer is dropped if the reviewer has gone elsewhere since it was asked for
let isWriting = false;
let undoneAt = -Infinity;
let overviewAt = -Infinity;
const made = new UndoList();

/** Run an action, and show its failure. */
const attempt = (action) => async (...values) => {
  try {
    await action(...values);
  } catch (error) {
    if (error.needsSignIn) return lock(error);
    if (error.status === 0 || error.status >= 500) forgetCounts();
    showProblem(error.message, error.retry === null ? null : attempt(error.retry ?? refresh));
    if (!(error instanceof Refusal)) throw error;
  }
};

function lock({ status, message }) {
  leave();
  page = NO_PAGE;
  for (const part of ["#rows", "#overview"]) $(part).replaceChildren();
  drawCount(null);
  hideProblem();
  document.body.classList.add("locked");
  show(notice("!", status === 401 ? "This page needs its link" : "You cannot use this page", message));
}

/** Returns a test of whether the reviewer is still where they are now. */
function stillHere() {
  const mine = turn;
  return () => mine === turn;
}

/** Stop taking decisions on what is on screen. Returns a test of whether the caller's work is still wanted. */
function leave() {
  shown?.group.close();
  shown?.watch.close();
  shown = null;
  $("#detail").ariaBusy = true;
  drawControls();
  turn += 1;
  return stillHere();
}

function show(element) {
  $("#detail").replaceChildren(element);
  $("#detail").ariaBusy = false;
  $("#detail").scrollTop = 0;
  if (!document.activeElement.closest("#filters, dialog")) $("#detail").focus();
}

function drawControls() {
  const count = 1 + (shown?.group.ticked.length ?? 0);
  const total = count + (shown?.group.unseen ?? 0);
  for (const label of ["benign", "attack"]) {
    $(`#${label}`).disabled = !shown || isWriting || shown.summary.label === label;
    $(`#${label} span`).textContent = total > count ? `${count} of ${total}` : count > 1 ? `${count}` : "";
  }
  $("#undo").disabled = isWriting || !made.last;
  $("footer").ariaBusy = isWriting;
}

// Loading

/** Load the list. Open the row with `id`, else the case `otherwise`, else the row at `at`. */
async function load({ offset = page.offset, id, otherwise, at = index } = {}) {
  const isWanted = leave();
  hideProblem();
  save("place", { view, offset, id });
  if (view === "overview") {
    $("#overview").replaceChildren(notice("\u2026", "Counting"));
    $("#overview").focus();
    return loadOverview(isWanted);
  }
  const { filters, grouped, isFiltered } = readFilters(view);
  const query = { ...filters, ...VIEWS[view].selection };
  const order = VIEWS[view].order ?? (grouped && !filters.purpose ? "grouped" : "work");
  const found = await get("cases", { ...query, order, offset });
  if (!isWanted()) return;
  if (!found.rows.length && found.previous !== null) return load({ offset: found.previous, id, otherwise, at: Infinity });
  page = { ...found, offset, query, isFiltered };
  index = Math.max(Math.min(at, page.rows.length - 1), 0);
  drawList(page, attempt(open));
  drawTotal(found);
  const row = page.rows.find(({ summary }) => summary.id === id) ?? otherwise ?? page.rows[index];
  if (row) return open(row);
  show(notice(...(isFiltered ? NO_MATCH : VIEWS[view].empty)));
}

const refresh = () => load({ id: saved("place").id });

async function loadOverview(isWanted) {
  const overview = await get("overview");
  if (!isWanted()) return;
  overviewAt = Date.now();
  warn(null);
  $("#overview").replaceChildren(drawOverview(overview, showCases));
}

function drawTotal({ total, data_loss }) {
  const caption = page.by_reference ? "with this reference" : page.query.purpose && view === "pending" ? "" : VIEWS[view].caption;
  drawCount(total, { caption, isWaiting: view === "pending" && !page.isFiltered, isOutdated: total !== page.total });
  Object.assign($("#progress"), { max: made.settled + total || 1, value: view === "pending" ? made.settled : 0 });
  warn(data_loss);
}

function forgetCounts() {
  drawCount(null);
  overviewAt = -Infinity;
  $("#overview").replaceChildren(notice("!", "The figures are unknown", "They will be back when the server answers."));
}

/** Keep the counts current, and notice a server that has stopped. */
async function poll() {
  const isWanted = stillHere();
  try {
    if (document.body.classList.contains("locked")) return;
    if (view === "overview" && Date.now() > overviewAt + OVERVIEW_MS) return await loadOverview(isWanted);
    const isCheap = page.query && !page.query.search; // a search reads every text
    const counted = await get("count", isCheap ? page.query : {});
    if (!isWanted() || view === "overview") return;
    if (!page.query) return warn(counted.data_loss);
    drawTotal(isCheap ? counted : { ...counted, total: page.total });
    if (isCheap && !shown && !page.rows.length && counted.total !== page.total) await load();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (!isWanted()) return;
    if (error.needsSignIn) return lock(error);
    forgetCounts();
    warn(error.message);
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

/** Show a row's case. If it has changed since it was listed, the row stays as it was, so a decision is refused. */
async function open(row) {
  const isWanted = leave();
  const { id, revision } = row.summary;
  const place = page.rows.indexOf(row);
  if (place >= 0) index = place;
  hideProblem();
  markRow(place);
  save("place", { view, offset: page.offset, id });
  const detail = await get("case", { id, similar: row.similar, search: page.query?.search ?? "" });
  if (!isWanted()) return;
  const isStale = detail.summary.revision !== revision;
  const members = isStale ? [] : detail.members;
  if (!isStale && row.summary.label !== detail.summary.label) {
    row.summary = detail.summary;
    drawList(page, attempt(open));
    markRow(place);
  }
  const group = new Group(members, row.similar.length - members.length, drawControls);
  show(drawDetail(detail, group, isStale ? null : attempt(takeBack)));
  const watch = new Watch($("#detail").querySelectorAll(".paper :is(mark, .token, .readings .text, .end)"));
  const opened = (shown = { summary: row.summary, isListed: place >= 0, group, watch, since: Infinity });
  requestAnimationFrame(() => (opened.since = performance.now()));
  drawControls();
}

/** Show cases again that were just written at these revisions, wherever the list now has them. */
function reopen(revisions) {
  const [id, ...similar] = Object.keys(revisions);
  const unlisted = { summary: { id, revision: revisions[id] + 1 }, similar };
  if (view === "pending") return load({ id, otherwise: unlisted });
  // A changed decision would move to the top of its list. The list is kept, so that the reviewer keeps their place.
  const row = page.rows.find(({ summary }) => summary.id === id);
  if (!row) return open(unlisted);
  row.summary.revision = unlisted.summary.revision;
  return open(row);
}

async function step(by) {
  if (isWriting || !page.query) return;
  const row = page.rows[shown?.isListed === false ? index : index + by];
  if (row) return open(row);
  const offset = by > 0 ? page.next : page.previous;
  if (offset !== null) return load({ offset, at: by > 0 ? 0 : Infinity });
}

// Deciding

/**
 * One write at a time. Keys that are pressed meanwhile are dropped, never kept for the next case.
 * Returns whether the reviewer has stayed with the case.
 */
async function write(path, { revisions, ...fields }, retry) {
  const isWanted = stillHere();
  isWriting = true;
  hideProblem();
  drawControls();
  try {
    await post(path, { ids: Object.keys(revisions), revisions, ...fields });
    return isWanted();
  } catch (error) {
    // If the reviewer has moved on, trying again would decide another case.
    error.retry = error.isStale || !isWanted() ? null : retry;
    if (error.isStale) await refresh();
    throw error;
  } finally {
    isWriting = false;
    drawControls();
  }
}

/** Whether a press is neither the second of a double click, nor too soon after `since`. */
const isDeliberate = (event, since) => event.detail < 2 && event.timeStamp >= since + GLANCE_MS;

async function decide(label) {
  if (!shown || isWriting) return;
  if (label === "benign" && !shown.watch.isSeen) {
    shown.watch.advance();
    shown.since = performance.now();
    return say("Nothing was decided. Read to the end of the text first.");
  }
  const revisions = Object.fromEntries([shown.summary, ...shown.group.ticked].map(({ id, revision }) => [id, revision]));
  const decision = { label, was: shown.summary.label, revisions };
  const following = page.rows[shown.isListed ? index + 1 : index]?.summary.id;
  const hasStayed = await write("decide", decision, () => decide(label));
  made.add(decision);
  say(`Marked ${cases(Object.keys(revisions).length)} as ${label}`, label);
  if (!hasStayed) return refresh();
  await (view === "pending" && !decision.was ? load({ id: following }) : reopen(revisions));
}

async function undo({ label, revisions }, retry) {
  undoneAt = Infinity;
  try {
    const hasStayed = await write("undo", { was: label, revisions }, retry);
    made.remove(revisions);
    say(`Took back the decision on ${cases(Object.keys(revisions).length)}`);
    await (hasStayed ? reopen(revisions) : refresh());
  } finally {
    undoneAt = performance.now();
  }
}

async function undoLast() {
  if (!made.last || isWriting) return;
  await undo({ label: made.last.label, revisions: { ...made.last.revisions } }, undoLast).catch((error) => {
    if (error.isStale) made.clear(); // or a second press would take back an older decision instead
    drawControls();
    throw error;
  });
}

async function takeBack(event) {
  if (!shown || isWriting || (event && !isDeliberate(event, undoneAt))) return;
  const { id, label, revision } = shown.summary;
  await undo({ label, revisions: { [id]: revision } }, () => takeBack());
}

// Views

const restart = attempt(() => load({ offset: 0, at: 0 }));

function switchTo(name, { offset = 0, id } = {}) {
  view = name;
  page = NO_PAGE;
  for (const tab of document.querySelectorAll("[data-view]")) tab.ariaCurrent = tab.dataset.view === name;
  $("#rows").replaceChildren();
  $("#overview").hidden = name !== "overview";
  $("#side").hidden = $("#desk").hidden = name === "overview";
  drawCount(null);
  attempt(load)({ offset, id, at: 0 });
}

function showCases(filters) {
  setFilters({ grouped: "on", ...filters });
  switchTo("pending");
}

function start() {
  takeToken();
  made.clear();
  document.body.classList.remove("locked");
  setFilters(saved("filters") ?? { grouped: "on" });
  const place = saved("place") ?? { view: "pending" };
  switchTo(place.view, place);
  get("reviewer").then(showReviewer, () => {}); // the list reports the same failure
}

const clicks = {
  "#benign": (event) => shown && isDeliberate(event, shown.since) && decide("benign"),
  "#attack": (event) => shown && isDeliberate(event, shown.since) && decide("attack"),
  "#undo": (event) => isDeliberate(event, undoneAt) && undoLast(),
  "#refresh": refresh,
  "#previous": () => load({ offset: page.previous, at: 0 }),
  "#next": () => load({ offset: page.next, at: 0 }),
  "#help-button": () => $("#help").showModal(),
};
for (const [selector, action] of Object.entries(clicks)) $(selector).addEventListener("click", attempt(action));
for (const tab of document.querySelectorAll("[data-view]")) tab.addEventListener("click", () => switchTo(tab.dataset.view));
listen({
  j: attempt(() => step(1)),
  k: attempt(() => step(-1)),
  x: () => shown?.group.toggleAll(),
  ...Object.fromEntries([..."123456789"].map((digit) => [digit, () => shown?.group.toggle(digit - 1)])),
});
drawLegend();
setUpFilters(restart);
addEventListener("hashchange", start);
start();
setTimeout(poll, POLL_MS);
