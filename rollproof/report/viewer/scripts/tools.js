// Tools in a transcript: their declarations, and each call with the sub-agents that it started.

const TOOL_PLACES = new Map([
  ["template", "declared by the chat template, before the conversation"],
  ["api", "declared to the API with each request"],
]);

const OPEN_SUB_AGENTS = 4;

const ordinal = ({ number }) => number && h("span", `#${number}`);

function toolDeclarations({ tools, declared_by }) {
  const tool = ([name, description, schema]) =>
    folded([h("code", name), " ", h("span.dim", description)], () => pairs(schema));
  return h(
    "article.message.tools",
    h("header", h("b", "tools"), TOOL_PLACES.get(declared_by) ?? "on offer"),
    tools.map(tool),
  );
}

function toolCall(episode, call) {
  if (call.problem) return h("div.call.unread", h("header", h("b", "call"), ordinal(call), `not run: ${call.problem}`));
  const code = call.fields.length === 1 && call.fields[0][0] === "code" ? call.fields[0][1] : null;
  const subAgent = (thread) => {
    const turns = thread.items.filter((item) => item.turn != null).length;
    const title = h("summary", h("b", `sub-agent ${thread.agent}`), h("span.dim", ` ${counted(turns, "turn")}`));
    return h("details.agent", { open: call.threads.length <= OPEN_SUB_AGENTS }, title, threadView(episode, thread));
  };
  return h(
    "div.call",
    h(
      "header",
      h("b", "call"),
      ordinal(call),
      h("code", call.name),
      !call.answered && "no result was recorded",
      h("span.end", code !== null && copyButton("Copy code", code), copyButton("Copy arguments", call.json)),
    ),
    code !== null ? h("pre.code", code) : call.fields.length > 0 && pairs(call.fields),
    call.threads.map(subAgent),
  );
}
