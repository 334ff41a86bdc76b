// The list of documents, with its search and its filter, and the page of one document.

import { addressOf, changedAddress, go } from "./address.js";
import { ask } from "./api.js";
import {
  card,
  counted,
  describedOrigin,
  element,
  errorNote,
  factList,
  field,
  form,
  heading,
  later,
  linkButton,
  note,
  percent,
  quoted,
  tokenPager,
  visible,
  whole,
} from "./parts.js";
import { drawnTokens, legend, spacesSwitch } from "./tokens.js";

/**
 * @typedef {import("./api.js").Answers} Answers
 * @typedef {import("./parts.js").Visit} Visit
 */

const PAGE = 25; // documents
const LISTED_COLUMNS = 4;

/** @param {number} total */
function jumpTools(total) {
  const random = element("button", { id: "random", type: "button" }, "Random");
  random.addEventListener("click", () => go(addressOf("document", { document: Math.floor(Math.random() * total) })));
  const number = field("Document number", "document", "", { inputmode: "numeric", size: 10, required: true });
  return [form((values) => addressOf("document", values), "Go", number), random];
}

/**
 * @param {import("./api.js").Listed} listed
 * @param {string | undefined} search
 */
function listItem({ document, tokens, origin, columns, at, preview: [before, match, after] }, search) {
  const text = [visible(before), match && element("mark", {}, visible(match)), visible(after)];
  const chips = columns
    .slice(0, LISTED_COLUMNS)
    .map(([name, value]) => element("span", "chip", quoted(name), ": ", quoted(value ?? "null")));
  const place =
    origin &&
    element("span", "origin", quoted(describedOrigin({ ...origin, input: origin.input.split("/").at(-1) ?? "" })));
  return element(
    "li",
    {},
    element(
      "a",
      { href: addressOf("document", { document, search, at: at || null }) },
      element(
        "span",
        "about",
        element("b", {}, `#${whole(document)}`),
        element("span", {}, counted(tokens, "tokens")),
        place,
        chips,
      ),
      element("span", { class: "preview", dir: "auto" }, text),
    ),
  );
}

/**
 * Says what a listing has found, and offers the next page.
 * @param {Visit["values"]} values
 * @param {{first: number, next: number, total: number, found: number, wasCancelled: boolean}} end
 */
function listingEnd(values, { first, next, total, found, wasCancelled }) {
  const isFiltered = Boolean(values.search || values.where);
  const range = `${whole(first)} to ${whole(next - 1)}`;
  let summary = `Documents ${range} of ${whole(total)}`;
  if (isFiltered) summary = `${wasCancelled ? "Cancelled. " : ""}Found ${whole(found)} among the documents ${range}`;
  const advice = values.search
    ? "The search is exact, so check the letter case, or try fewer words."
    : "Loosen the condition.";
  const back = isFiltered
    ? changedAddress({ from: null })
    : changedAddress({ from: Math.max(first - PAGE, 0) || null });
  return [
    !found &&
      !wasCancelled &&
      note(isFiltered ? `No ${first ? "further " : ""}document fits. ${advice}` : "There are no more documents."),
    element(
      "div",
      "pager",
      linkButton("previous", isFiltered ? "← First" : "← Previous", first > 0 && back),
      next > first && element("span", "quiet", summary),
      linkButton("next", wasCancelled ? "Go on →" : "Next →", next < total && changedAddress({ from: next })),
    ),
  ];
}

/**
 * Lists documents as they are found. Each answer says where the next question should go on.
 * @param {Visit} visit
 * @param {Answers["documents"]} firstAnswer
 */
function listing({ values, signal }, firstAnswer) {
  const list = element("ul", "documents");
  const bar = element("progress", { max: firstAnswer.total, "aria-label": "Searching" });
  const words = element("span", "quiet");
  const cancel = element("button", { id: "stop", type: "button" }, "Cancel");
  const foot = element("div", { role: "status" }, element("div", "pager", bar, words, cancel));
  const stopper = new AbortController();
  cancel.addEventListener("click", () => stopper.abort());

  async function fill() {
    let answer = firstAnswer;
    while (true) {
      list.append(...answer.documents.map((listed) => listItem(listed, values.search)));
      if (list.childElementCount >= PAGE || answer.next >= answer.total) break;
      bar.value = answer.next;
      words.textContent = `Looked through ${percent(answer.next / answer.total)} of the documents`;
      const further = { ...values, from: answer.next, count: PAGE - list.childElementCount };
      try {
        answer = await ask("documents", further, AbortSignal.any([signal, stopper.signal]));
      } catch (error) {
        if (!stopper.signal.aborted) throw error;
        break;
      }
    }
    const end = {
      ...answer,
      first: Number(values.from ?? 0),
      found: list.childElementCount,
      wasCancelled: stopper.signal.aborted,
    };
    return element("div", {}, listingEnd(values, end));
  }

  fill()
    .catch(errorNote)
    .then((end) => foot.replaceChildren(end));
  return element("section", "card", list, foot);
}

/** @param {Visit} visit */
export async function documentsPage(visit) {
  const { values, signal } = visit;
  const finder = form(
    (entered) => addressOf("documents", entered),
    "Find",
    field("Search for a text", "search", values.search, { type: "search", dir: "auto" }),
    field("Filter by a condition", "where", values.where, {
      type: "search",
      placeholder: "tokens > 1000 and 'wiki' in input",
    }),
  );
  try {
    const answer = await ask("documents", values, signal);
    const head = heading("Documents", [`${whole(answer.total)} in `, quoted(values.data)], jumpTools(answer.total));
    return [head, element("section", "card", finder), listing(visit, answer)];
  } catch (error) {
    if (signal.aborted) throw error;
    return [heading("Documents", quoted(values.data)), element("section", "card", finder), errorNote(error)];
  }
}

/** @param {Answers["steps"]} answer */
function stepLinks({ settings, about, steps, ranks, count, places }) {
  const links = places.map(({ step, rank, row }) => {
    const label = `Step ${whole(step)}${ranks > 1 ? `, rank ${whole(rank)}` : ""}, row ${whole(row)}`;
    return element("a", { class: "button", href: addressOf("batches", { ...settings, step, rank, row }) }, label);
  });
  const run = ["In ", counted(steps, "steps"), " of ", quoted(String(settings.run)), ` (${about}). `];
  const other = element("a", { href: addressOf("batches") }, "Change the run");
  return [
    element("p", "quiet", run, other),
    element("div", "tools", links, count > links.length && `and ${whole(count - links.length)} more`),
    !count &&
      note("No step has this document. The run may not read it, or drops it as too long, or at an epoch's end."),
  ];
}

/** @param {Visit} visit */
export async function documentPage({ values, signal }) {
  const answer = await ask("document", values, signal);
  const { document: number, sides, total } = answer;
  const showsSpaces = Boolean(values.spaces);
  const moves = [
    linkButton("previous", "← Previous", number > 0 && addressOf("document", { document: number - 1 })),
    linkButton("next", "Next →", number < total - 1 && addressOf("document", { document: number + 1 })),
    ...jumpTools(total),
  ];
  const drawn = sides.map((side, place) =>
    element(
      "div",
      {},
      sides.length > 1 && element("h3", {}, ["Chosen", "Rejected"][place]),
      drawnTokens(side, showsSpaces),
    ),
  );
  const tools = [
    sides[0].scored && legend(false),
    spacesSwitch(showsSpaces),
    element("a", { href: addressOf("tokenizers", { document: number }) }, "Compare tokenizers"),
  ];
  const pager = tokenPager(answer, Math.max(...sides.map((side) => side.length)));
  const origin = quoted(answer.origin ? describedOrigin(answer.origin) : "Its origin isn't recorded.");
  return [
    heading(`Document ${whole(number)}`, origin, moves),
    answer.columns.length > 0 &&
      element("section", "card", factList(answer.columns.map(([name, value]) => [name, quoted(value ?? "null")]))),
    card(counted(answer.tokens, "tokens"), tools, element("div", sides.length > 1 ? "pair" : "", drawn), pager),
    card("Steps that have it", null, later(ask("steps", values, signal).then(stepLinks))),
  ];
}
