// Marks between messages: where a budget struck, and where the history was replaced.

const ENDINGS = {
  turns: "The episode ran out of turns here",
  tool_calls: "The episode ran out of tool calls here",
  time: "The episode ran out of time here",
};

/** The audit sets budgets of its own, so the run's would be the wrong ones to name. */
function cutMark({ row }, cause, what) {
  const at = row.stage !== "audit" && [cause === "time" ? ", at its task's own limit or at " : ", at ", budget(cause)];
  return h("p.mark.cut", h("b", `✂ Cut: ${cause}. `), what, at, ".");
}

function replyCut(episode, turn) {
  const cause = episode.cuts.replies[turn];
  if (cause && isProbe(episode.row.stage)) return h("p.mark.cut", "The probe stops its samples here.");
  const what = cause === "generation" ? "The reply was stopped here" : "This reply reached the end of the window";
  return cause && cutMark(episode, cause, what);
}

function restartMark(episode, thread, { after, compacted }) {
  const kept = thread.items.find((item) => item.index === after);
  const start = !kept
    ? "starts afresh"
    : kept.role === "system"
      ? "keeps only the system prompt"
      : `goes on from the earlier ${kept.role} message “${episode.contents[after].slice(0, 80)}”`;
  return h(
    "p.mark.fork",
    h("b", compacted ? "Compaction. " : "Branch. "),
    compacted && "The summary replaces the history. ",
    `From here the conversation ${start}.`,
  );
}
