// Every token of an episode, or of one turn with its whole prompt.

const GAP_CHECKS = ["logprobs_agree", "weights_synced"];
let colouring = "mask";

function whyNotScored({ row, tokens }) {
  if (row.stage === "warmup" || !tokens.length || tokens.some((call) => call.trainer_logprobs)) return null;
  const reason =
    row.error != null
      ? ", since it ended in an error"
      : row.advantage === 0
        ? ": a group with equal rewards is skipped"
        : "";
  return note(`The trainer did not score this episode${reason}. It has no trainer logprobs and no gaps.`);
}

const keyed = (text, key, title, onclick, disabled = false) =>
  h("button", { "data-key": key, "aria-label": title, title, onclick, disabled }, text);

/** `turn` is null for the whole episode. */
function turnPicker({ row, calls }, turn) {
  const open = (call) => go({ episode: row.id, view: "tokens", call });
  const options = calls.map(({ agent }, at) => [at, `turn ${at}${agent === "main" ? "" : `, ${agent}`}`]);
  const next = turn === null ? 0 : turn + 1;
  return [
    choice("Show", [["", "whole episode"], ...options], turn, open),
    h(
      "span.joined",
      keyed("‹", "p", "Previous turn", () => open(turn ? turn - 1 : null), turn === null),
      keyed("›", "n", "Next turn", () => open(next), next === calls.length),
    ),
  ];
}

function colourPicker(view, key) {
  const buttons = COLOURINGS.map(([name, title, letter]) =>
    h("button", { name, "data-key": letter, onclick: () => colour(name) }, title),
  );
  const colour = (name) => {
    view.dataset.colouring = colouring = name;
    for (const button of buttons) button.ariaPressed = String(button.name === name);
    fill(key, legend(name));
  };
  colour(colouring);
  return h("span.joined", { role: "group", "aria-label": "Colour by" }, buttons);
}

function tokenPicker(tokens, inspector) {
  const move = (by) => () => {
    const { selected } = inspector;
    inspector.select(selected ? tokens[tokens.indexOf(selected) + by] : tokens.find((token) => token.mask));
  };
  const largest = tokens.reduce((most, token) => (token.gap > (most?.gap ?? 0) ? token : most), null);
  const masked = tokens.filter((token) => token.mask).length;
  return [
    h(
      "span.joined",
      keyed("←", "ArrowLeft", "Previous token", move(-1)),
      keyed("→", "ArrowRight", "Next token", move(1)),
    ),
    keyed("Largest gap", "w", "Largest gap", () => inspector.select(largest, "center"), !largest),
    h("span.dim.end", `${counted(tokens.length, "token")}, ${whole(masked)} in the mask`),
  ];
}

function tokenView(episode, turn, wanted) {
  if (!episode.calls.length) return { content: note("The model was never called.") };
  if (GAP_CHECKS.includes(wanted.check)) colouring = "gap";
  const byTurn = tokensByTurn(episode);
  const single = turn !== null && wanted.scope !== "episode";
  const parts = single ? [[turn, wholeTurn(episode, byTurn, turn)]] : [...byTurn.entries()];
  const owners = new Map();
  const cards = h(
    "div",
    parts.map(([each, tokens]) => turnCard(episode, byTurn, each, tokens, owners)),
  );
  const inspector = tokenInspector(episode, cards, owners, (token) =>
    amend({
      view: "tokens",
      call: single ? turn : token.turn,
      token: token.position,
      scope: single ? null : "episode",
    }),
  );
  const asked = turn !== null && Boolean(wanted.token);
  const target = asked && wholeTurn(episode, byTurn, turn).find(({ position }) => String(position) === wanted.token);
  const [view, key] = [h("section.tokens"), h("div")];
  const tokens = parts.flatMap(([, each]) => each);
  const controls = h(
    "div.bar",
    turnPicker(episode, single ? turn : null),
    colourPicker(view, key),
    tokenPicker(tokens, inspector),
  );
  const { problem } = episode.vocabulary;
  fill(
    view,
    problem && h("p.notice", `Tokens are shown by their ids, because ${problem}.`),
    asked && !target && h("p.notice.bad", `Turn ${turn} has no token ${wanted.token}.`),
    h("div.controls", controls, key),
    whyNotScored(episode),
    cards,
    inspector.element,
  );
  const shown = () => {
    if (target) inspector.select(target, "center");
    else if (single && !asked) byTurn[turn].find((token) => token.mask)?.element.scrollIntoView({ block: "nearest" });
  };
  return { content: view, shown };
}
