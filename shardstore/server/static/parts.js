// The pieces that all pages are made of. A text only ever becomes a text node, so it is never read as HTML.

import { changedAddress, go } from "./address.js";

/**
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {Record<string, string | number | boolean | null | undefined>} Attributes
 * @typedef {{values: Record<string, string>, contents: import("./api.js").Answers["contents"], signal: AbortSignal}} Visit
 */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} attributes or just the class
 * @param {...(Child | Child[])} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (value || value === 0) made.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

const WHOLE = new Intl.NumberFormat("en");
const BRIEF = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} number */
export const whole = (number) => WHOLE.format(Math.round(number));
/** @param {number} number */
export const brief = (number) => BRIEF.format(number);
/** @param {number} share */
export const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;
/** @type {(number: number, plural: string) => string} */
export const counted = (number, plural) => `${whole(number)} ${number === 1 ? plural.slice(0, -1) : plural}`;

/**
 * Replaces the characters that a browser would hide or obey, such as those that reverse the text after them.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069\ufeff]/gu, (character) => {
    const code = character.charCodeAt(0);
    if (character === "\n" || character === "\t") return character;
    return code < 0x20 ? String.fromCharCode(0x2400 + code) : `‹U+${code.toString(16).toUpperCase().padStart(4, "0")}›`;
  });
}

/**
 * Shows a user's text, which can't turn the words around it.
 * @param {string} text
 */
export const quoted = (text) => element("bdi", {}, visible(text));

/** @param {import("./api.js").Origin} origin */
export function describedOrigin({ input, member, line, row }) {
  return `${input}${member ? `, member ${member}` : ""}, ${line ? `line ${whole(line)}` : `row ${whole(row ?? 0)}`}`;
}

/**
 * @param {Child | Child[]} title
 * @param {Child | Child[]} tools what stands to the right of the title
 * @param {...(Child | Child[])} children
 */
export function card(title, tools, ...children) {
  const head = element("div", "card-head", element("h2", {}, title), element("div", "tools", tools));
  return element("section", "card", head, ...children);
}

/**
 * @param {Child | Child[]} title
 * @param {Child | Child[]} about
 * @param {Child | Child[]} tools
 */
export function heading(title, about, tools = null) {
  const words = element("div", {}, element("h1", {}, title), element("p", "quiet", about));
  return element("div", "heading", words, element("div", "tools", tools));
}

/** @param {unknown} error */
export function errorNote(error) {
  return element("p", { class: "note error", role: "alert" }, error instanceof Error ? error.message : String(error));
}

/** @param {...Child} children */
export const note = (...children) => element("p", "note", ...children);

/**
 * Returns a place for something slow, which is filled when that is ready. The rest of the page needn't wait.
 * @param {Promise<Child | Child[]>} coming
 */
export function later(coming) {
  const place = element("div", "later", element("progress", { "aria-label": "Loading" }));
  coming.catch(errorNote).then((ready) => place.replaceChildren(...element("div", {}, ready).childNodes));
  return place;
}

/**
 * A link that looks like a button. Without an address it is greyed out.
 * @param {string} id so that it keeps the focus when the page is drawn again
 * @param {string} label
 * @param {string | false} address
 */
export function linkButton(id, label, address) {
  if (!address) return element("span", { class: "button", "aria-disabled": "true" }, label);
  return element("a", { id, class: "button", href: address }, label);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string | number | null | undefined} value
 * @param {Attributes} attributes
 */
export function field(label, name, value, attributes = { inputmode: "numeric", size: 7 }) {
  const input = element("input", { id: `field-${name}`, name, value, autocomplete: "off", ...attributes });
  return element("label", attributes.size ? "" : "wide", element("span", {}, label), input);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string[]} options
 * @param {unknown} chosen
 * @param {(value: string) => string} addressFor
 */
export function choice(label, name, options, chosen, addressFor = (value) => changedAddress({ [name]: value })) {
  const items = options.map((value) => element("option", { value, selected: value === chosen }, visible(value)));
  const select = element("select", { id: `field-${name}` }, items);
  select.addEventListener("change", () => go(addressFor(select.value)));
  return element("label", {}, element("span", {}, label), select);
}

/**
 * @param {(values: Record<string, string>) => string} addressFor
 * @param {string} action the button's label
 * @param {...(Child | Child[])} children
 */
export function form(addressFor, action, ...children) {
  const button = element("button", { id: `submit-${action.toLowerCase()}`, type: "submit" }, action);
  const made = element("form", "fields", ...children, button);
  made.addEventListener("submit", (event) => {
    event.preventDefault();
    go(addressFor(/** @type {Record<string, string>} */ (Object.fromEntries(new FormData(made)))));
  });
  return made;
}

/**
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
export function table(headings, rows) {
  const head = element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)));
  const body = rows.map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell))));
  return element("div", "scrolls", element("table", {}, element("thead", {}, head), element("tbody", {}, body)));
}

/** @param {[string, Child][]} facts */
export function factList(facts) {
  const items = facts.map(([name, value]) =>
    element("div", {}, element("dt", {}, quoted(name)), element("dd", {}, value)),
  );
  return element("dl", "facts", items);
}

/**
 * Pages through a long document or row.
 * @param {{at: number, page: number}} place
 * @param {number} length
 */
export function tokenPager({ at, page }, length) {
  if (length <= page) return null;
  const stop = Math.min(at + page, length);
  return element(
    "div",
    "pager",
    linkButton("earlier-tokens", "← Earlier", at > 0 && changedAddress({ at: at - page })),
    element("span", "quiet", `Tokens ${whole(at)} to ${whole(stop - 1)} of ${whole(length)}`),
    linkButton("later-tokens", "Later →", stop < length && changedAddress({ at: stop })),
    form(changedAddress, "Jump", field("To token", "at", "")),
  );
}
