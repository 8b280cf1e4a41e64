// The part of the help that explains the zones.

import { $, h } from "./dom.js";
import { NAMES, ZONE_MEANINGS } from "./words.js";

export function drawLegend() {
  const zones = Object.entries(NAMES.zone).flatMap(([zone, name]) => [h("dt", name), h("dd", ZONE_MEANINGS[zone])]);
  $("#zones").replaceChildren(...zones);
}
