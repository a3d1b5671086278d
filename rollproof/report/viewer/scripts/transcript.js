// The conversation as the model saw it: a thread of messages for each agent.

let asWritten = false;

const prose = (content) => (content ? h("pre.text", content) : h("p.empty", "(empty)"));

function replyView(episode, item) {
  const { turn, reasoning, narration, calls } = item;
  const call = episode.calls[turn];
  const content = episode.contents[item.index];
  const lengths = call && [
    h(
      "span",
      `tokens: ${whole(call.prompt_tokens)} in, ${whole(call.response_tokens)} out`,
      call.reasoning_tokens != null && `, ${whole(call.reasoning_tokens)} of them reasoning`,
    ),
    episode.tokens && h("a.end", { href: href({ episode: episode.row.id, view: "tokens", call: turn }) }, "Tokens"),
  ];
  return [
    call?.forked &&
      h(
        "p.mark.fork",
        h("b", "Fork. "),
        `The template rewrote the history, so this prompt does not extend turn ${call.parent}'s tokens. It may lack earlier reasoning shown above.`,
      ),
    h(
      `article.message.assistant${call ? ".turn" : ""}`,
      { "data-turn": turn, tabindex: -1 },
      h("header", h("b", "assistant"), call && h("span", `turn ${turn}`), lengths),
      h("div.written", prose(content)),
      h(
        "div.parsed",
        reasoning !== "" && h("details.reasoning", { open: true }, h("summary", "reasoning"), prose(reasoning)),
        narration ? prose(narration) : !reasoning && !calls.length && prose(content),
      ),
      calls.map((each) => toolCall(episode, each)),
      replyCut(episode, turn),
    ),
  ].filter(Boolean);
}

function messageView(episode, item, declaration) {
  if (item.role === "assistant") return replyView(episode, item);
  const content = episode.contents[item.index];
  const kind = ["system", "user", "tool"].includes(item.role) ? item.role : "user";
  return h(
    `article.message.${kind}`,
    h(
      "header",
      h("b", kind === "tool" ? "result" : item.role),
      ordinal(item),
      Boolean(item.tool) && h("code", item.tool),
    ),
    (content || !declaration) && prose(content),
    declaration && h("div.declaration", h("p.dim", "The renderer declares the tools here:"), prose(declaration)),
  );
}

/** `from` and `to` select its messages, so that siblings can share their opening. */
function threadView(episode, thread, from = 0, to = Infinity) {
  const hasSystem = thread.items[0].role === "system";
  const { declaration } = episode;
  const declared = from === 0 && episode.tools.length > 0 && !declaration && toolDeclarations(episode);
  const item = (each, at) => [
    each.restart && restartMark(episode, thread, each.restart),
    at === 0 && !hasSystem && [declared, declaration && messageView(episode, { role: "system" }, declaration)],
    messageView(episode, each, each.role === "system" && at === 0 ? declaration : null),
    at === 0 && hasSystem && declared,
  ];
  const full = to === Infinity && episode.cuts.full_windows.includes(thread.agent);
  return h(
    "div.thread",
    thread.items.slice(from, to).map((each, at) => item(each, from + at)),
    full && cutMark(episode, "context", "The next prompt did not fit the window"),
  );
}

function conversation(episode, from = 0) {
  const { threads, cuts, error } = episode;
  return [
    threads.map((thread, at) => [
      threads.length > 1 && h("h3", thread.agent),
      threadView(episode, thread, at ? 0 : from),
    ]),
    !threads.length && note("No message was recorded."),
    cuts.ending.map((cause) => cutMark(episode, cause, ENDINGS[cause])),
    error != null &&
      h(
        "article.message.error",
        h("header", h("b", "error"), "The episode has no reward.", h("span.end", copyButton("Copy error", error))),
        h("pre.traceback", error),
      ),
  ];
}

function transcriptView(episode, turn) {
  const view = h("section.transcript", conversation(episode));
  const apply = () => {
    view.classList.toggle("as-written", asWritten);
    toggle.ariaPressed = String(asWritten);
  };
  const toggle = h(
    "button.small",
    { "data-key": "r", onclick: () => apply((asWritten = !asWritten)) },
    "Replies as written",
  );
  apply();
  const exact =
    episode.tokens && h("small.dim", "A chat template can add text of its own. Tokens has the exact prompt.");
  view.prepend(h("div.bar", exact, h("span.end", toggle)));
  const shown = () => {
    const target = view.querySelector(`[data-turn="${turn}"]`);
    if (!target) return;
    for (let outer = target; (outer = outer.parentElement.closest("details"));) outer.open = true;
    target.classList.add("target");
    target.focus({ preventScroll: true });
    target.scrollIntoView({ block: "nearest" });
  };
  return { content: view, shown };
}
