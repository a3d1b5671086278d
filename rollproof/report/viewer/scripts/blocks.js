// A turn's tokens on the page.

const BLOCK_TOKENS = 400; // the browser lays out only the blocks that are in sight

/** Gives each token its `element`, and notes in `owners` the token of each element. */
function tokenBlocks(tokens, owners) {
  const blocks = [];
  let count = Infinity;
  let lineEnded = true;
  for (const token of tokens) {
    if (count >= BLOCK_TOKENS * (lineEnded ? 1 : 3)) {
      blocks.push(h("div.block"));
      count = 0;
    }
    const element = (token.element = document.createElement("span"));
    element.className = tokenClasses(token);
    element.append(...written(token));
    owners.set(element, token);
    blocks.at(-1).append(element);
    if ((lineEnded = token.text?.endsWith("\n"))) blocks.at(-1).append(document.createElement("br"));
    count++;
  }
  return blocks;
}

/** The prompt that the engine says it read, where that is not the one it was sent. */
function misreadPrompt(episode, turn, sent, owners) {
  const ids = episode.tokens[turn].engine_prompt_ids;
  if (!ids) return null;
  const tokens = ids.map((id, position) => ({ id, turn, position, mask: 0, misread: true }));
  spell(tokens, episode.vocabulary);
  const length = episode.calls[turn].prompt_tokens;
  const differs = tokens.find(({ id, position }) => position >= length || id !== sent[position].id);
  const blocks = tokenBlocks(tokens, owners);
  differs?.element.classList.add("differs");
  const lengths = `${counted(ids.length, "token")} for the ${whole(length)} sent, differing from position ${differs?.position ?? ids.length}`;
  return h("div.misread", h("header", h("b", "The engine read another prompt"), lengths), blocks);
}

function turnCard(episode, byTurn, turn, tokens, owners) {
  spell(tokens, episode.vocabulary);
  const { agent, response_tokens, version } = episode.calls[turn];
  const origin = episode.row.stage === "warmup" ? "to imitate" : `sampled from version ${version}`;
  const sent = episode.tokens[turn].engine_prompt_ids && wholeTurn(episode, byTurn, turn);
  return h(
    "article.card.sequence",
    h(
      "header",
      h("b", `turn ${turn}`),
      agent !== "main" && h("code", agent),
      lineage(episode, turn),
      h("span", `${whole(response_tokens)} ${origin}`),
    ),
    tokenBlocks(tokens, owners),
    replyCut(episode, turn),
    misreadPrompt(episode, turn, sent, owners),
  );
}
