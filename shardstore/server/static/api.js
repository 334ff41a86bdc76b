// The server's answers, and the way to ask for one. server/api.py has the other side.

/**
 * @typedef {Record<string, string | number | null | undefined>} Values
 * @typedef {{input: string, member?: string, line?: number, row?: number}} Origin
 * @typedef {{document: number, tokens: number, origin: Origin | null, columns: [string, string | null][]}} Facts
 * @typedef {Facts & {at: number, preview: [string, string, string]}} Listed
 * @typedef {{source: string | null, data: string | null, document: number}} Linked
 * @typedef {{stretches: [kind: number, length: number][], starts: number[], length: number}} Bar
 * @typedef {{row: number, source: string | null, documents: number, bars: Bar[], scored: number, padding: number}} Row
 * @typedef {{from: number, to: number, documents: number, tokens: number}} Bin
 * @typedef {{name: string, data: string | null, tokens: number, passes: number, shares: number[]}} Source
 */

/**
 * Some tokens in a row. Each array has an item for each token, but for `matches`, `lines` and `starts`.
 * @typedef {object} Tokens
 * @property {number[]} ids
 * @property {string[]} bytes in hexadecimal
 * @property {boolean[]} special
 * @property {boolean[] | null} scored null if there is no loss mask
 * @property {boolean[]} [padding]
 * @property {number} [first] the place of the first of them in their document or row
 * @property {[number, number][]} [matches] the first token of each match, and the one after its last
 * @property {number[]} [lines] the tokens that start a line, in a store of sentences
 * @property {Record<string, number[]>} [fields] the batch's other arrays
 */

/**
 * @typedef {object} Split
 * @property {string} name
 * @property {number} tokens
 * @property {number | null} documents
 * @property {number | null} bytes
 * @property {number} shards
 * @property {boolean} masked
 * @property {string[]} columns
 */

/**
 * @typedef {object} Answers
 * @property {{splits: string[], runs: {name: string, is_mixture: boolean}[]}} contents
 * @property {{name: string, path: string, has_files: boolean, dtype: string, vocab_size: number | null,
 *   tokenizer: string | null, framing: {prefix: number[], suffix: number[]}, preferences: boolean, splits: Split[]}} store
 * @property {{counted: number, counted_tokens: number, total: number, columns: string[],
 *   lengths: {min: number, mean: number, max: number, percentiles: Record<string, number>, histogram: Bin[]},
 *   groups: {by: string, count: number, largest: {value: string | null, tokens: number}[]} | null}} charts
 * @property {{tokens: number, stages: number[], sources: Source[]}} shares
 * @property {{documents: Listed[], next: number, total: number}} documents
 * @property {Facts & {sides: (Tokens & {length: number})[], at: number, page: number, total: number}} document
 * @property {{settings: Values, choices: Record<string, string[]>, about: string, step: number, steps: number,
 *   rank: number, ranks: number, batch_size: number, rows: Row[], row: number, at: number, page: number,
 *   tracks: (Tokens & {name: string, length: number, starts: number[]})[], documents: Linked[]}} batch
 * @property {{settings: Values, about: string, steps: number, ranks: number, count: number,
 *   places: {step: number, rank: number, row: number, source: string | null}[]}} steps
 * @property {{text: string, bytes: number,
 *   results: {name: string, vocab_size: number, is_exact: boolean, tokens: Tokens}[]}} cuts
 */

/**
 * @param {Values} values
 * @returns {[string, string][]} the values that are given, as texts
 */
export function givenValues(values) {
  return Object.entries(values)
    .filter(([, value]) => value !== null && value !== undefined && value !== "")
    .map(([name, value]) => [name, String(value)]);
}

/**
 * Asks the server. An error's message says what the user can do.
 * @template {keyof Answers} Name
 * @param {Name} name
 * @param {Values} values
 * @param {AbortSignal} [signal]
 * @returns {Promise<Answers[Name]>}
 */
export async function ask(name, values, signal) {
  const body = JSON.stringify(Object.fromEntries(givenValues(values)));
  const reply = await fetch(`api/${name}`, { method: "POST", body, signal }).catch((error) => {
    throw signal?.aborted ? error : new Error("The server doesn't answer. Check that `shardstore serve` still runs.");
  });
  if (reply.ok) return reply.json();
  if (reply.headers.get("Content-Type")?.includes("json")) throw new Error((await reply.json()).error);
  if (reply.status === 403) throw new Error(await reply.text());
  throw new Error(`The server failed with status ${reply.status}. Its terminal has the details.`);
}
