// One episode: its heading, and one of its three views.

const STAGE_NOTES = new Map([
  ["audit", "One of the audit's scripted agents played this. No model saw it, and its lengths may count bytes."],
  ["warmup", "A reference solution, for the warm-up to imitate. It was not sampled, so it has no logprobs."],
  ["probe", "A sample that the checks drew from a fixed text. Its length is capped on purpose, and it is not graded."],
  [
    "sync_probe",
    "A sample that the checks drew to test a change of weights. Its length is capped on purpose, and it is not graded.",
  ],
]);

function episodeHeading(episode, rows, view) {
  const { row } = episode;
  const order = listed?.includes(row) ? listed : rows;
  const at = order.indexOf(row);
  const neighbour = (text, key, other) =>
    other
      ? h("a.button", { href: href({ episode: other.id, view }), "data-key": key }, text)
      : h("button", { disabled: true }, text);
  // In MLflow's frame the address is a blob's, which is of no use to anyone else.
  const address = () => (location.protocol === "blob:" ? `report.html${location.hash}` : location.href);
  const penalised = episode.train_reward != null && episode.train_reward !== row.reward;
  const numbers = (entries) => entries.map(([name, value]) => [name, number(value, 4)]);
  const details = [["task_id", link({ page: "episodes", task: row.task }, row.task)], ...episode.task];
  return h(
    "section.heading",
    h(
      "div.bar",
      h("h1", row.id),
      outcome(row),
      copyButton("Copy link", address),
      h(
        "span.bar.end",
        neighbour("Previous", "k", order[at - 1]),
        `${whole(at + 1)} of ${whole(order.length)}`,
        neighbour("Next", "j", order[at + 1]),
      ),
    ),
    facts([
      ["split", stageName(row.stage)],
      ["step", row.step],
      ["reward", number(row.reward, 4)],
      penalised && ["after the penalty", number(episode.train_reward, 4)],
      row.advantage != null && ["advantage", signed(row.advantage)],
      ["turns", row.turns],
      ["response tokens", whole(row.length)],
      row.gap != null && ["mean gap", number(row.gap, 2)],
      episode.seconds > 0 && ["time", `${number(episode.seconds)} s`],
    ]),
    STAGE_NOTES.has(row.stage) && note(STAGE_NOTES.get(row.stage)),
    folded("Task and metrics", () => pairs([...details, ...numbers(episode.metrics), ...numbers(episode.counts)])),
  );
}

function whyNoTokens({ row }) {
  const kind = row.stage === "audit" ? "The audit keeps text only" : "Eval episodes ask the engine for text only";
  return h(
    "p.notice",
    `There are no tokens to show. ${kind}, with no token ids or logprobs, so that they can never be trained on.`,
  );
}

async function episodePage(wanted) {
  const rows = await loadRows();
  const row = rows.find(({ id }) => id === wanted.episode);
  if (!row) {
    const missing = h(
      "p.notice.bad",
      "There is no episode ",
      h("code", wanted.episode),
      " here. ",
      link({ page: "episodes" }, "See the list"),
    );
    return { content: [missing, sampleNotice()] };
  }
  const episode = await loadEpisode(row);
  lastOpened = row.id;
  const siblings = rows.filter(
    (other) => other.stage === row.stage && other.step === row.step && other.group === row.group,
  );
  const view = ["transcript", "tokens", "group"].includes(wanted.view)
    ? wanted.view
    : wanted.token
      ? "tokens"
      : "transcript";
  const tab = (name, title, key) => {
    const target = () => href({ ...route, view: name, from: null });
    const onclick = (event) => (event.currentTarget.href = target()); // a token may have been selected since
    return h("a", { href: target(), onclick, "data-key": key, "aria-current": name === view && "page" }, title);
  };
  const tabs = h(
    "nav.tabs",
    tab("transcript", "Transcript", "1"),
    tab("tokens", "Tokens", "2"),
    tab("group", `Group of ${siblings.length}`, "3"),
  );
  const check = CHECKS.find(({ name, place }) => name === wanted.check && place?.episode_id === row.id);
  const turn = episode.calls[wanted.call] && /^\d+$/.test(wanted.call) ? Number(wanted.call) : null;
  const body =
    view === "group"
      ? await groupView(row, siblings, wanted)
      : view === "tokens" && episode.tokens
        ? tokenView(episode, turn, wanted)
        : transcriptView(episode, turn);
  return {
    content: [
      episodeHeading(episode, rows, view),
      check && findingCard(check, null),
      tabs,
      wanted.call && turn === null && h("p.notice.bad", `This episode has no turn ${wanted.call}.`),
      view === "tokens" && !episode.tokens && whyNoTokens(episode),
      body.content,
    ],
    shown: body.shown,
  };
}
