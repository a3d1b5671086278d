// The numbers of the token under the pointer, or else of the selected one.

function inspect(token, { row }) {
  const hex = token.bytes && [...token.bytes].map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
  return facts([
    ["token", h("span.token.sample", token.bytes ? hex : written(token))],
    token.bytes && ["part of", h("span.token.sample", written({ text: token.partOf }))],
    ["id", token.id],
    ["turn", token.turn],
    ["position", token.position],
    ["mask", token.mask],
    ["sampler logprob", number(token.sampler, 5)],
    ["trainer logprob", number(token.trainer, 5)],
    ["gap", number(token.gap)],
    ["advantage", token.mask ? signed(row.advantage) : NONE],
  ]);
}

/** `changed` hears of each token that is selected. */
function tokenInspector(episode, cards, owners, changed) {
  const element = h("div.inspector", { "aria-live": "polite" });
  const show = (token) => fill(element, token ? inspect(token, episode) : note("Point at a token, or use ← and →."));
  const select = (token, block = "nearest") => {
    if (!token) return;
    inspector.selected?.element.classList.remove("selected");
    inspector.selected = token;
    token.element.classList.add("selected");
    show(token);
    token.element.scrollIntoView({ block });
    changed(token);
  };
  const inspector = { element, select, selected: null };
  const under = (event) => owners.get(event.target.closest(".token"));
  // The page scrolling under a resting pointer must not take the inspector from the selected token.
  cards.onpointermove = (event) => (event.movementX || event.movementY) && show(under(event) ?? inspector.selected);
  cards.onpointerleave = () => show(inspector.selected);
  cards.onclick = (event) => (under(event)?.misread ? show(under(event)) : select(under(event)));
  show(null);
  return inspector;
}
