// The page's address holds all its state, as in #/document?data=corpus/train&document=17.
// So the back button and a pasted link work, also under a proxy's prefix.

import { givenValues } from "./api.js";

/** @typedef {import("./api.js").Values} Values */

/** These choose the run whose batches are shown. */
export const RUN_SETTINGS = ["run", "view", "seq_len", "batch_size", "world_size", "shuffle", "seed"];
const KEPT = ["data", "spaces", ...RUN_SETTINGS];

export function currentAddress() {
  const [path, query] = location.hash.split(/\?(.*)/s);
  return { page: path.replace(/^#\/?/, "") || "overview", values: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * Returns the address of a page. The store and the run stay, unless `values` has others.
 * @param {string} page
 * @param {Values} values
 */
export function addressOf(page, values = {}) {
  const kept = Object.entries(currentAddress().values).filter(([name]) => KEPT.includes(name));
  const query = new URLSearchParams(givenValues({ ...Object.fromEntries(kept), ...values }));
  return `#/${page}${query.size ? "?" : ""}${query.toString().replaceAll("%2F", "/")}`;
}

/**
 * Returns the present address with some values changed.
 * @param {Values} changes
 */
export function changedAddress(changes) {
  const { page, values } = currentAddress();
  return addressOf(page, { ...values, ...changes });
}

/** @param {string} address */
export function go(address) {
  if (address === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = address;
}

/** Returns the values that undo all choices of a run. */
export function noRun() {
  return Object.fromEntries(RUN_SETTINGS.map((name) => [name, null]));
}
