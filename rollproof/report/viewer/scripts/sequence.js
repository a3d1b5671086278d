// An episode's tokens as sequences. A token belongs to the turn that added it, and is in the mask if it was sampled.

const floats = (packed) => packed && new Float32Array(fromBase64(packed).buffer);

/** For each turn, the tokens that it added: the new part of its prompt, and its reply. */
function tokensByTurn(episode) {
  return episode.tokens.map((call, turn) => {
    const sampler = episode.row.stage === "warmup" ? null : floats(call.logprobs);
    const trainer = floats(call.trainer_logprobs);
    const prompt = call.prompt_ids.map((id, at) => ({ id, turn, position: call.shared + at, mask: 0 }));
    const reply = call.sampled_ids.map((id, at) => {
      const gap = sampler && trainer ? Math.abs(sampler[at] - trainer[at]) : null;
      const position = call.shared + prompt.length + at;
      // As in the checks, a NaN counts as the largest gap.
      return {
        id,
        turn,
        position,
        mask: 1,
        sampler: sampler?.[at],
        trainer: trainer?.[at],
        gap: Number.isNaN(gap) ? Infinity : gap,
      };
    });
    return prompt.concat(reply);
  });
}

/** A turn's whole prompt and its reply. */
function wholeTurn(episode, byTurn, turn) {
  const parts = [];
  for (let end = Infinity; turn !== null; turn = episode.calls[turn].parent) {
    const { shared } = episode.tokens[turn];
    parts.unshift(byTurn[turn].slice(0, Math.max(0, end - shared)));
    end = Math.min(end, shared);
  }
  return parts.flat();
}

/** How a turn's prompt came about. */
function lineage(episode, turn) {
  const { parent, forked } = episode.calls[turn];
  if (parent === null) return h("span", "starts a conversation");
  if (!forked) return h("span", `extends turn ${parent}`);
  const before = episode.calls[parent].prompt_tokens + episode.calls[parent].response_tokens;
  const kept = `keeps ${whole(episode.tokens[turn].shared)} of turn ${parent}'s ${whole(before)} tokens`;
  return h("span.forked", h("b", "Fork"), `: ${kept}, and the template rewrote the rest`);
}
