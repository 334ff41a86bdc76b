// Draws tokens. Those that make one character together are drawn as one *group*:
//
//     tokens   [f0 9f] [a6] [8a]   [" f"]   ["ox"]
//     groups   🦊                  " f"     "ox"

import { changedAddress, go } from "./address.js";
import { byId, element, quoted, visible, whole } from "./parts.js";

/**
 * @typedef {import("./api.js").Tokens} Tokens
 * @typedef {{first: number, stop: number, text: string}} Group
 */

const DECODER = new TextDecoder("utf-8", { ignoreBOM: true });
const SEGMENTER = new Intl.Segmenter();
const COLOURS = 4;
const MOST_IN_TIP = 8; // tokens
const WHITESPACE = { " ": "space", "\u00a0": "space hard", "\t": "tab", "\n": "newline" };

/** @param {string} hex */
const bytesIn = (hex) => hex.match(/../g) ?? [];
/** @param {string} hex */
const decoded = (hex) => DECODER.decode(Uint8Array.from(bytesIn(hex), (byte) => Number.parseInt(byte, 16)));

/**
 * @param {Tokens} tokens
 * @param {Map<number, Node>} dividers
 * @returns {Group[]}
 */
function groupsOf(tokens, dividers) {
  /** @type {(place: number) => boolean} */
  const mayJoin = (place) =>
    place > 0 &&
    !dividers.has(place) &&
    !tokens.special[place - 1] &&
    tokens.padding?.[place] === tokens.padding?.[place - 1];

  // First join the tokens that go on with a character's bytes.
  const starts = tokens.bytes.flatMap((hex, place) => (mayJoin(place) && /^[89ab]/.test(hex) ? [] : [place]));
  const characters = starts.map((first, number) => {
    const stop = starts[number + 1] ?? tokens.ids.length;
    return { first, stop, text: decoded(tokens.bytes.slice(first, stop).join("")) };
  });

  // Then join the characters that a reader sees as one, such as a letter and its accent.
  const text = characters.map((group) => group.text).join("");
  const edges = new Set(Array.from(SEGMENTER.segment(text), (segment) => segment.index));
  /** @type {Group[]} */
  const groups = [];
  let offset = 0;
  for (const group of characters) {
    const last = groups.at(-1);
    const isInside = group.text !== "" && !edges.has(offset) && !group.text.startsWith("\n");
    if (last && isInside && mayJoin(group.first) && tokens.scored?.[group.first] === tokens.scored?.[last.first]) {
      last.stop = group.stop;
      last.text += group.text;
    } else {
      groups.push(group);
    }
    offset += group.text.length;
  }
  return groups;
}

/**
 * @param {string} text
 * @param {boolean} showsSpaces
 */
function drawnText(text, showsSpaces) {
  if (!showsSpaces) return [visible(text)];
  return text.split(/([ \u00a0\t\n])/).map((part) => {
    const kind = WHITESPACE[/** @type {keyof typeof WHITESPACE} */ (part)];
    return kind ? element("span", kind, part) : visible(part);
  });
}

/**
 * @param {Tokens} tokens
 * @param {number} place
 */
function kindOf(tokens, place) {
  if (tokens.padding?.[place]) return "padding";
  if (!tokens.scored) return "plain";
  return tokens.scored[place] ? "scored" : "unscored";
}

/**
 * @param {Tokens} tokens
 * @param {Group} group
 */
function tipOf(tokens, { first, stop, text }) {
  const rows = [element("div", "tip-text", quoted(JSON.stringify(text.slice(0, 80))))];
  for (let place = first; place < Math.min(stop, first + MOST_IN_TIP); place++) {
    const facts = [
      `token ${whole((tokens.first ?? 0) + place)}`,
      kindOf(tokens, place).replace("plain", "").replace("unscored", "not scored"),
      ...Object.entries(tokens.fields ?? {}).map(([name, values]) => `${name} ${values[place]}`),
    ];
    const bytes = bytesIn(tokens.bytes[place]).slice(0, 32).join(" ");
    rows.push(
      element("div", {}, element("b", {}, `id ${tokens.ids[place]}`), " ", element("code", {}, bytes)),
      element("div", "quiet", facts.filter(Boolean).join(" · ")),
    );
  }
  if (stop - first > MOST_IN_TIP) rows.push(element("div", "quiet", `and ${whole(stop - first - MOST_IN_TIP)} more`));
  return rows;
}

export function hideTip() {
  byId("tip").hidden = true;
  document.querySelector(".token.current")?.classList.remove("current");
}

/**
 * Lets the pointer and the arrow keys choose a token, whose id and bytes are then shown.
 * @param {HTMLElement} box
 * @param {HTMLElement[]} spans
 * @param {(number: number) => Node[]} tipFor
 */
function addTips(box, spans, tipFor) {
  let current = 0;

  /** @param {number} number */
  function show(number) {
    hideTip();
    if (!spans[number]) return;
    current = number;
    spans[number].classList.add("current");
    const tip = byId("tip");
    tip.replaceChildren(...tipFor(number));
    tip.hidden = false;
    const place = spans[number].getClientRects()[0] ?? spans[number].getBoundingClientRect();
    const fitsBelow = place.bottom + tip.offsetHeight + 16 < innerHeight;
    tip.style.left = `${scrollX + Math.max(8, Math.min(place.left, innerWidth - tip.offsetWidth - 24))}px`;
    tip.style.top = `${scrollY + (fitsBelow ? place.bottom + 8 : place.top - tip.offsetHeight - 8)}px`;
  }

  box.addEventListener("pointerover", (event) => {
    const span = /** @type {HTMLElement} */ (event.target).closest(".token");
    show(spans.indexOf(/** @type {HTMLElement} */ (span)));
  });
  box.addEventListener("pointerleave", hideTip);
  box.addEventListener("focus", () => box.matches(":focus-visible") && show(current));
  box.addEventListener("blur", hideTip);
  box.addEventListener("keydown", (event) => {
    /** @type {Record<string, number>} */
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -20, ArrowDown: 20, Home: -Infinity, End: Infinity };
    if (event.key === "Escape") hideTip();
    if (!(event.key in steps) || event.altKey || !spans.length) return;
    event.preventDefault();
    const next = Math.max(0, Math.min(current + steps[event.key], spans.length - 1));
    spans[next].scrollIntoView({ block: "nearest" });
    show(next);
  });
}

/**
 * Joins each stretch of padding into one group.
 * @param {Tokens} tokens
 * @param {Group[]} groups
 */
function withPaddingFolded(tokens, groups) {
  /** @type {Group[]} */
  const folded = [];
  for (const group of groups) {
    const last = folded.at(-1);
    if (last && tokens.padding?.[group.first] && tokens.padding[last.first]) last.stop = group.stop;
    else folded.push(group);
  }
  return folded;
}

/**
 * @param {Tokens} tokens
 * @param {boolean} showsSpaces
 * @param {Map<number, Node>} dividers what to put before some of the tokens
 */
export function drawnTokens(tokens, showsSpaces, dividers = new Map()) {
  for (const place of tokens.lines ?? []) dividers.set(place, element("br"));
  const groups = withPaddingFolded(tokens, groupsOf(tokens, dividers));
  const label = "Tokens. The arrow keys show each one's id and bytes.";
  const box = element("div", { class: "tokens", tabindex: 0, role: "group", "aria-label": label });
  const spans = groups.map(({ first, stop, text }, number) => {
    const kind = kindOf(tokens, first);
    const isMatch = tokens.matches?.some(([start, end]) => start < stop && first < end);
    const classes = ["token", kind, `colour-${number % COLOURS}`, tokens.special[first] ? "special" : ""].join(" ");
    const content = kind === "padding" ? `${visible(text)} × ${whole(stop - first)}` : drawnText(text, showsSpaces);
    const span = element(isMatch ? "mark" : "span", classes, content);
    box.append(dividers.get(first) ?? "", span);
    return span;
  });
  addTips(box, spans, (number) => tipOf(tokens, groups[number]));
  return box;
}

/** @param {boolean} showsSpaces */
export function spacesSwitch(showsSpaces) {
  const box = element("input", { id: "spaces", type: "checkbox", checked: showsSpaces });
  box.addEventListener("change", () => go(changedAddress({ spaces: box.checked ? "1" : null })));
  return element("label", "switch", box, "Show whitespace");
}

/** @param {boolean} hasPadding */
export function legend(hasPadding) {
  return element(
    "span",
    "legend",
    element("span", "token scored colour-0", "scored"),
    element("span", "token unscored", "not scored"),
    hasPadding && element("span", "token padding", "padding"),
  );
}
