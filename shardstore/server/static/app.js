// Draws the page that the address names, whenever the address changes.

import { addressOf, currentAddress, noRun } from "./address.js";
import { ask } from "./api.js";
import { batchesPage } from "./batches.js";
import { documentPage, documentsPage } from "./documents.js";
import { overviewPage } from "./overview.js";
import { byId, choice, element, errorNote, linkButton } from "./parts.js";
import { tokenizersPage } from "./tokenizers.js";
import { hideTip } from "./tokens.js";

/** @type {Map<string, (visit: import("./parts.js").Visit) => Promise<import("./parts.js").Child[]>>} */
const PAGES = new Map(
  Object.entries({
    overview: overviewPage,
    documents: documentsPage,
    document: documentPage,
    batches: batchesPage,
    tokenizers: tokenizersPage,
  }),
);
const TABS = ["Overview", "Documents", "Batches", "Tokenizers"];
const PATIENCE = 400; // milliseconds before the bar with the Cancel button appears

const coming = ask("contents", {});
let stopper = new AbortController();
let shownPage = "";

/**
 * @param {string} page
 * @param {string[]} splits
 * @param {string} data
 */
function drawHeader(page, splits, data) {
  const tab = page === "document" ? "documents" : page;
  const links = TABS.map((label) => {
    const name = label.toLowerCase();
    return element("a", { id: `tab-${name}`, href: addressOf(name), "aria-current": name === tab && "page" }, label);
  });
  byId("pages").replaceChildren(...links);
  // Another split has other documents, and its own run.
  const addressFor = (/** @type {string} */ other) => addressOf(tab, { ...noRun(), data: other });
  byId("chooser").replaceChildren(choice("Data", "data", splits, data, addressFor));
}

/**
 * @param {unknown} error
 * @param {string} page
 */
function failure(error, page) {
  const back = element("button", { type: "button" }, "← Back");
  back.addEventListener("click", () => history.back());
  const start = PAGES.has(page) && page !== "document" ? page : "documents";
  return [
    errorNote(error),
    element("div", "tools", back, linkButton("afresh", "Start afresh", addressOf(start, noRun()))),
  ];
}

async function draw() {
  stopper.abort();
  const own = new AbortController();
  stopper = own;
  const { page, values } = currentAddress();
  const focused = document.activeElement?.id;
  const timer = setTimeout(() => byId("busy").toggleAttribute("hidden", false), PATIENCE);

  let children;
  try {
    const contents = await coming;
    values.data ??= contents.splits[0];
    drawHeader(page, contents.splits, values.data);
    const drawPage = PAGES.get(page);
    if (!drawPage) throw new Error("There is no such page. Choose one above.");
    children = await drawPage({ values, contents, signal: own.signal });
  } catch (error) {
    children = failure(own.signal.aborted ? "Cancelled. Reload the page to try again." : error, page);
  }
  clearTimeout(timer);
  if (stopper !== own) return;

  hideTip();
  byId("busy").hidden = true;
  byId("main").replaceChildren(...element("div", {}, children).childNodes);
  document.title = `${document.querySelector("h1")?.textContent ?? "Error"} · shardstore`;
  if (page !== shownPage) scrollTo(0, 0);
  if (shownPage) (document.getElementById(focused ?? "") ?? byId("main")).focus({ preventScroll: true });
  document.querySelector("mark.token")?.scrollIntoView({ block: "center" });
  shownPage = page;
}

byId("cancel").addEventListener("click", () => stopper.abort());
addEventListener("hashchange", draw);
draw();
