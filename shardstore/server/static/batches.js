// The batch at any step: a bar for each row, and the tokens of the chosen one.

import { addressOf, changedAddress, noRun } from "./address.js";
import { ask } from "./api.js";
import {
  card,
  choice,
  counted,
  element,
  field,
  form,
  heading,
  linkButton,
  note,
  percent,
  quoted,
  tokenPager,
  whole,
} from "./parts.js";
import { drawnTokens, legend, spacesSwitch } from "./tokens.js";

/** @typedef {import("./api.js").Answers["batch"]} Batch */

const KINDS = ["padding", "unscored", "scored"];
const LABELS = {
  view: "View",
  seq_len: "Row length",
  batch_size: "Batch size",
  world_size: "Ranks",
  shuffle: "Shuffle",
  seed: "Seed",
};
const MOST_LINKS = 200;
const FROM_THE_TOP = { row: null, at: null };

/** @param {Batch} batch */
function settingsForm({ settings, choices, step, rank, ranks }) {
  const inputs = Object.entries(LABELS)
    .filter(([name]) => name in settings)
    .map(([name, label]) =>
      choices[name]
        ? choice(label, name, choices[name], settings[name], (value) =>
            changedAddress({ [name]: value, ...FROM_THE_TOP }),
          )
        : field(label, name, settings[name]),
    );
  const runs =
    choices.run.length > 1 &&
    choice("Run", "run", choices.run, settings.run, (run) => addressOf("batches", { ...noRun(), run }));
  const place = [field("Step", "step", step), ranks > 1 && field("Rank", "rank", rank)];
  return form((values) => changedAddress({ ...values, ...FROM_THE_TOP }), "Show", runs, inputs, place);
}

/** @param {import("./api.js").Bar} bar */
function drawnBar({ stretches, starts, length }) {
  const parts = stretches.map(([kind, tokens]) => {
    const part = element("span", KINDS[kind]);
    part.style.flexGrow = String(tokens);
    return part;
  });
  const edges = starts.filter(Boolean).map((start) => {
    const edge = element("span", "edge");
    edge.style.left = `${(100 * start) / length}%`;
    return edge;
  });
  return element("span", "row-bar", parts, edges);
}

/** @param {Batch} batch */
function rowsCard({ rows, row: chosen, batch_size: size }) {
  const items = rows.map(({ row, source, documents, bars, scored, padding }) => {
    const facts = [
      counted(documents, "documents"),
      `${percent(scored)} scored`,
      padding > 0 && `${percent(padding)} padding`,
    ];
    const link = {
      id: `row-${row}`,
      href: changedAddress({ row, at: null }),
      "aria-current": row === chosen && "true",
    };
    return element(
      "a",
      link,
      element(
        "span",
        {},
        element("b", {}, `Row ${whole(row)}`),
        " ",
        source !== null && element("span", "chip", quoted(source)),
      ),
      element("span", "row-bars", bars.map(drawnBar)),
      element("span", "quiet", facts.filter(Boolean).join(" · ")),
    );
  });
  const [first, stop] = [rows[0].row, rows[0].row + rows.length];
  const pager = [
    linkButton("earlier-rows", "← Earlier rows", first > 0 && changedAddress({ row: first - 1 })),
    linkButton("later-rows", "Later rows →", stop < size && changedAddress({ row: stop })),
  ];
  const key = ["scored", "not scored", "padding"].map((name, place) =>
    element("span", {}, element("span", `swatch ${KINDS[2 - place]}`), name),
  );
  const tools = element(
    "span",
    "legend quiet",
    key,
    element("span", {}, element("span", "swatch edge"), "a document starts"),
  );
  return card(
    counted(size, "rows"),
    tools,
    element("div", "rows", items),
    rows.length < size && element("div", "pager", pager),
  );
}

/**
 * @param {import("./api.js").Linked} linked
 * @param {Batch["settings"]} settings
 */
function documentLink({ source, data, document }, settings) {
  const label = [source !== null && quoted(source), source !== null && ": ", `document ${whole(document)}`];
  return data
    ? element("a", { href: addressOf("document", { ...settings, data, document }) }, label)
    : element("span", {}, label);
}

/**
 * @param {Batch} batch
 * @param {boolean} showsSpaces
 */
function rowCard(batch, showsSpaces) {
  const { row, tracks, documents, at } = batch;
  const links = documents.map((linked) => documentLink(linked, batch.settings));
  const areStartsKnown = tracks.length === 1 && tracks[0].starts.length >= documents.length - 1;
  const drawn = tracks.map((track) => {
    const starts = areStartsKnown ? track.starts.slice(0, documents.length) : [];
    const dividers = new Map(
      starts.map((start, place) => [start - at, element("div", "divider", links[place].cloneNode(true))]),
    );
    return element(
      "div",
      {},
      track.name && element("h3", {}, quoted(track.name)),
      drawnTokens(track, showsSpaces, dividers),
    );
  });
  const isAllLinked = areStartsKnown && tracks[0].length <= batch.page;
  return card(
    `Row ${whole(row)}`,
    [legend(true), spacesSwitch(showsSpaces)],
    !isAllLinked && element("p", "tools", links.slice(0, MOST_LINKS)),
    element("div", tracks.length > 1 ? "pair" : "", drawn),
    tokenPager(batch, tracks[0].length),
  );
}

/** @param {import("./parts.js").Visit} visit */
export async function batchesPage({ values, signal }) {
  const batch = await ask("batch", values, signal);
  const { step, steps, rank, ranks } = batch;
  history.replaceState(null, "", changedAddress({ step })); // A running Loader moves on, and this page's links mustn't.
  const moves = [
    linkButton("previous", "← Previous step", step > 0 && changedAddress({ step: step - 1, ...FROM_THE_TOP })),
    linkButton("next", "Next step →", changedAddress({ step: step + 1, ...FROM_THE_TOP })),
  ];
  return [
    heading(`Step ${whole(step)}${ranks > 1 ? `, rank ${whole(rank)} of ${whole(ranks)}` : ""}`, batch.about, moves),
    element("section", "card", settingsForm(batch)),
    step >= steps &&
      note(`This step lies past the first ${whole(steps)}, so it comes only if the run goes on for further epochs.`),
    rowsCard(batch),
    rowCard(batch, Boolean(values.spaces)),
  ];
}
