// How a token is written: white space and invisible characters get signs, and split characters are put together.

const SIGNS = { " ": "·", "\n": "↵", "\t": "→", "\r": "␍" };
const UNSEEN = /( +|(?![\u200d])[\p{Cc}\p{Cf}\p{Z}\p{Noncharacter_Code_Point}]|^[\u200d\ufe0f]$)/u;

/** Gives each token its `text`. One that is not whole characters also gets `bytes`, and the text that it is `partOf`. */
function spell(tokens, vocabulary) {
  const special = new Set(vocabulary.special);
  const continues = (token) => token?.bytes && (token.bytes[0] & 0xc0) === 0x80;
  for (const token of tokens) {
    const piece = vocabulary.pieces[token.id];
    token.special = special.has(token.id);
    if (Array.isArray(piece)) token.bytes = Uint8Array.from(piece);
    else token.text = piece ?? null;
  }
  for (let at = 0; at < tokens.length; at++) {
    if (!tokens[at].bytes) continue;
    const run = [tokens[at]];
    while (continues(tokens[at + 1])) run.push(tokens[++at]);
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    for (const token of run) token.text = decoder.decode(token.bytes, { stream: token !== run.at(-1) });
    const partOf = run.map((token) => token.text).join("");
    for (const token of run) token.partOf = partOf;
  }
}

function sign(characters) {
  const code = characters.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  const element = document.createElement("i");
  element.textContent = SIGNS[characters[0]]?.repeat(characters.length) ?? `U+${code}`;
  return element;
}

/** A split character shows in the token that completes it. */
function written({ id, text }) {
  if (text === null) return [`#${id}`];
  if (text === "") return [h("i", "…")];
  return text
    .split(UNSEEN)
    .map((part, at) => (at % 2 ? sign(part) : part))
    .filter(Boolean);
}
