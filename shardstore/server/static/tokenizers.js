// How each tokenizer cuts a text.

import { addressOf, changedAddress } from "./address.js";
import { ask } from "./api.js";
import { card, counted, element, errorNote, field, form, heading, note, quoted, whole } from "./parts.js";
import { drawnTokens, spacesSwitch } from "./tokens.js";

const EXAMPLE =
  "Tokenizers cut text in their own ways: 1234567, naïve, 東京, مرحبا, 🦊.\n\ndef area(r):\n    return 3.14159 * r**2";
const PAUSE = 150; // milliseconds after a key, before the text is cut again

/**
 * @param {import("./api.js").Answers["cuts"]} answer
 * @param {boolean} showsSpaces
 */
function resultCards({ text, bytes, results }, showsSpaces) {
  if (!text) return [note("Type a text above, or give a document's number.")];
  const cards = results.map(({ name, vocab_size: size, is_exact: isExact, tokens }) => {
    const count = tokens.ids.length;
    const figures = [
      element("b", {}, counted(count, "tokens")),
      element("span", "quiet", `${(bytes / Math.max(count, 1)).toFixed(2)} bytes each · vocabulary of ${whole(size)}`),
      !isExact && element("span", "chip", "changes the text"),
    ];
    return card(quoted(name), figures, drawnTokens(tokens, showsSpaces));
  });
  return results.length > 1
    ? cards
    : [...cards, note("To compare other tokenizers, start the server with -t NAME for each.")];
}

/** @param {import("./parts.js").Visit} visit */
export async function tokenizersPage({ values, signal }) {
  const showsSpaces = Boolean(values.spaces);
  const first = await ask("cuts", { text: EXAMPLE, ...values }, signal);
  const results = element("div", "stack", resultCards(first, showsSpaces));
  const input = element("textarea", { id: "text", rows: 5, dir: "auto", spellcheck: "false" });
  input.value = first.text;

  async function cutAgain() {
    if (signal.aborted) return;
    const text = input.value;
    history.replaceState(null, "", changedAddress({ text, document: null })); // Typing shouldn't fill the history.
    const cards = await ask("cuts", { data: values.data, text }, signal).then(
      (answer) => resultCards(answer, showsSpaces),
      (error) => [errorNote(error)],
    );
    if (text === input.value) results.replaceChildren(...cards);
  }

  let timer = 0;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(cutAgain, PAUSE);
  });
  const number = field("Or the start of document", "document", values.document, {
    inputmode: "numeric",
    size: 10,
    required: true,
  });
  const picker = form((entered) => addressOf("tokenizers", entered), "Take", number);
  return [
    heading(
      "Tokenizers",
      "Point at a token, or use the arrow keys, to see its id and its bytes.",
      spacesSwitch(showsSpaces),
    ),
    element("section", "card", element("label", "wide", element("span", {}, "A text"), input), picker),
    results,
  ];
}
