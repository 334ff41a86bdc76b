// The overview: a store's sizes, the charts of its split, and each mixture's shares.

import { addressOf, changedAddress, noRun } from "./address.js";
import { ask } from "./api.js";
import {
  brief,
  card,
  choice,
  counted,
  element,
  factList,
  field,
  form,
  heading,
  later,
  note,
  percent,
  quoted,
  table,
  whole,
} from "./parts.js";

/** @typedef {import("./api.js").Answers} Answers */

const SERIES = 7; // sources that a chart tells apart. The others are summed.

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 5);
  return `${brief(bytes / 1000 ** power)} ${["bytes", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

/**
 * @param {string} className
 * @param {"width" | "height"} side
 * @param {number} share
 */
function sized(className, side, share) {
  const part = element("div", className);
  part.style[side] = `${100 * share}%`;
  return part;
}

/** @param {import("./api.js").Split} split */
function tiles({ tokens, documents, bytes }) {
  const figures = [
    [brief(tokens), "tokens"],
    documents !== null && [brief(documents), "documents"],
    bytes !== null && [size(bytes), "of text"],
    bytes !== null && [(bytes / tokens).toFixed(2), "bytes per token"],
  ].filter((figure) => figure !== false);
  return element(
    "div",
    "tiles",
    figures.map(([value, label]) => element("div", "card", element("b", {}, value), label)),
  );
}

/** @param {Answers["charts"]} charts */
function lengthsCard({ lengths, counted: count }) {
  const most = Math.max(...lengths.histogram.map((bin) => bin.documents));
  const columns = lengths.histogram.map((bin) => {
    const label = `${whole(bin.from)} to ${whole(bin.to)} tokens: ${counted(bin.documents, "documents")}`;
    const bar = sized("fill", "height", bin.documents / most);
    if (bin.documents / count >= 0.005) bar.append(element("span", {}, `${whole((100 * bin.documents) / count)}%`));
    const href = addressOf("documents", { where: `${bin.from} <= tokens <= ${bin.to}` });
    const start =
      bin.from < 1024 ? String(bin.from) : bin.from < 2 ** 20 ? `${bin.from / 1024}K` : `${bin.from / 2 ** 20}M`;
    return element(
      "a",
      { href, title: label, "aria-label": label },
      element("div", "column", bar),
      element("span", "tick", start),
    );
  });
  const facts = [lengths.min, lengths.percentiles[50], lengths.mean, lengths.percentiles[99], lengths.max];
  const names = ["Shortest", "Median", "Mean", "99th percentile", "Longest"];
  const summary = factList(names.map((name, place) => [name, whole(facts[place])]));
  return card("Documents by length in tokens", null, element("div", "histogram", columns), summary);
}

/** @param {Answers["charts"]} charts */
function groupsCard({ groups, columns, counted_tokens: total }) {
  if (!groups)
    return card("Tokens by input", null, note("This store records no origins or columns. Build it with --keep."));
  const rows = groups.largest.map(({ value, tokens }) => {
    const name = value === null ? "(none)" : groups.by === "input" ? value.split("/").slice(-2).join("/") : value;
    const bar = element("div", "track", sized("fill", "width", tokens / groups.largest[0].tokens));
    return element(
      "li",
      {},
      element("span", { title: value }, quoted(name)),
      bar,
      element("span", {}, percent(tokens / total)),
    );
  });
  const others = groups.count - rows.length;
  const rest = 1 - groups.largest.reduce((sum, { tokens }) => sum + tokens, 0) / total;
  return card(
    ["Tokens by ", quoted(groups.by)],
    columns.length > 1 && choice("By", "by", columns, groups.by),
    element("ul", "bars", rows),
    others > 0 && element("p", "quiet", `${whole(others)} more have the other ${percent(rest)}.`),
  );
}

/** @param {Answers["charts"]} charts */
function chartCards(charts) {
  const about = `These charts are from a sample: ${whole(charts.counted)} of ${whole(charts.total)} documents, in stretches across the split. \`shardstore stats\` counts them all.`;
  return [
    charts.counted < charts.total && note(about),
    element("div", "pair", lengthsCard(charts), groupsCard(charts)),
  ];
}

/** @param {Answers["shares"]} shares */
function stageChart({ tokens, stages, sources }) {
  const named = sources.slice(0, SERIES);
  const columns = stages.map((start, stage) => {
    const rest = sources.slice(SERIES).reduce((sum, source) => sum + source.shares[stage], 0);
    const parts = [
      ...named.map((source) => ({ name: source.name, share: source.shares[stage] })),
      { name: "others", share: rest },
    ];
    const column = sized("stage", "width", ((stages[stage + 1] ?? tokens) - start) / tokens);
    for (const [number, { name, share }] of parts.entries()) {
      if (!share) continue;
      const part = sized(`series-${number}`, "height", share);
      part.title = `${name}: ${percent(share)}`;
      if (share >= 0.07) part.append(quoted(name), `\u00a0${percent(share)}`);
      column.append(part);
    }
    column.append(element("span", "tick", brief(start)));
    return column;
  });
  return element("div", "stages", columns, element("span", "tick end", `${brief(tokens)} tokens`));
}

/**
 * @param {string} run
 * @param {Answers["shares"]} shares
 */
function mixtureCard(run, shares) {
  shares.sources.sort((one, other) => other.tokens - one.tokens);
  const rows = shares.sources.map(({ name, data, tokens, passes }, number) => [
    element(
      "span",
      {},
      element("span", `swatch series-${Math.min(number, SERIES)}`),
      data ? element("a", { href: addressOf("overview", { ...noRun(), data }) }, quoted(name)) : quoted(name),
    ),
    percent(tokens / shares.tokens),
    brief(tokens),
    passes.toFixed(2),
  ]);
  const length = form(changedAddress, "Apply", field("Tokens in the run", "tokens", brief(shares.tokens)));
  const figures = table(["Source", "Share", "Tokens, with padding", "Passes"], rows);
  return card(["Shares over the run of ", quoted(run)], length, element("div", "pair", stageChart(shares), figures));
}

/** @param {Answers["store"]} store */
function storeCards(store) {
  const rows = store.splits.map((split) => [
    element(
      "a",
      { href: addressOf("overview", { ...noRun(), data: `${store.name}/${split.name}` }) },
      quoted(split.name),
    ),
    whole(split.tokens),
    split.documents === null ? "unknown" : whole(split.documents),
    whole(split.shards),
  ]);
  const address = new URL(`stores/${store.name}${location.search}`, location.href);
  const opening = store.has_files && element("pre", {}, `shardstore.open("${address}")`);
  const about = factList([
    ["Name", quoted(store.tokenizer ?? "not recorded")],
    ["Vocabulary", store.vocab_size ? whole(store.vocab_size) : "unknown"],
    ["Ids", store.dtype],
    ["Before a document", store.framing.prefix.join(" ") || "nothing"],
    ["After it", store.framing.suffix.join(" ") || "nothing"],
  ]);
  const splits = card("Splits", null, table(["Split", "Tokens", "Documents", "Shards"], rows));
  return [
    element("div", "pair", splits, card("Tokenizer", null, about)),
    opening && element("details", "card", element("summary", {}, "Train from this server"), opening),
  ];
}

/** @param {import("./parts.js").Visit} visit */
export async function overviewPage({ values, contents, signal }) {
  const store = await ask("store", values, signal);
  const split = store.splits.find(({ name }) => `${store.name}/${name}` === values.data) ?? store.splits[0];
  const kind = store.preferences ? "Preference pairs" : split.masked ? "Text with a loss mask" : "Text";
  const mixtures = contents.runs
    .filter((run) => run.is_mixture)
    .map(({ name }) =>
      later(ask("shares", { ...values, run: name }, signal).then((shares) => mixtureCard(name, shares))),
    );
  return [
    heading(quoted(values.data), [`${kind}, at `, quoted(store.path)]),
    tiles(split),
    later(ask("charts", values, signal).then(chartCards)),
    ...mixtures,
    ...storeCards(store),
  ];
}
