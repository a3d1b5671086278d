// The table of episodes, with its filters.

let listed = null; // the rows as last filtered and sorted, which an episode's Next and Previous follow
let lastOpened = null;
let focusSearch = false;

const groupLink = (row) => link({ episode: row.id, view: "group" }, row.group);
const EPISODE_COLUMNS = [
  { key: "id", title: "Episode", cell: (row) => h("a.stop", { href: href({ episode: row.id }) }, row.id) },
  { key: "stage", title: "Split", cell: (row) => stageName(row.stage) },
  { key: "step", title: "Step", numeric: true, cell: (row) => row.step },
  { key: "group", title: "Group", numeric: true, cell: groupLink },
  { key: "reward", title: "Reward", numeric: true, cell: (row) => number(row.reward) },
  { key: "advantage", title: "Adv.", numeric: true, cell: (row) => signed(row.advantage) },
  { key: "turns", title: "Turns", numeric: true, cell: (row) => row.turns },
  { key: "length", title: "Tokens", numeric: true, cell: (row) => whole(row.length) },
  { key: "gap", title: "Gap", numeric: true, cell: (row) => number(row.gap, 2) },
  { key: "cause", title: "Cut by", value: (row) => row.causes[0], cell: (row) => outcome(row)[1] },
  {
    key: "error",
    title: "Error",
    cell: (row) => row.error != null && h("span.clip", { title: row.error }, outcome(row)[0], row.error),
  },
  { key: "prompt", title: "Prompt", cell: (row) => h("span.clip", { title: row.prompt }, row.prompt) },
  { key: "reply", title: "Last reply", cell: (row) => h("span.clip", { title: row.reply }, row.reply) },
];
const FILTERS = {
  stage: (row, stage) => row.stage === stage,
  step: (row, step) => row.step === Number(step),
  task: (row, task) => row.task === task,
  min: (row, least) => row.reward != null && row.reward >= Number(least),
  max: (row, most) => row.reward != null && row.reward <= Number(most),
  cause: (row, cause) =>
    cause === "none" ? !row.causes.length : row.causes.some((each) => cause === each || cause === "any"),
  error: (row, wanted) => (row.error != null) === (wanted === "yes"),
};

async function filtered(rows, wanted) {
  const found = wanted.text ? await search(wanted.text) : null;
  const active = Object.entries(FILTERS).filter(([name]) => wanted[name]);
  return rows.filter(
    (row) => (!found || found.has(row.id)) && active.every(([name, holds]) => holds(row, wanted[name])),
  );
}

function filterBar(rows, change) {
  const pick = (label, name, options) =>
    choice(label, [["", "all"], ...options], route[name], (value) => change({ [name]: value, from: null }));
  const field = (label, name, properties) => {
    let timer;
    const oninput = () => {
      clearTimeout(timer);
      timer = setTimeout(() => input.isConnected && change({ [name]: input.value, from: null }), 150);
    };
    const input = h("input", { name, value: route[name], oninput, ...properties });
    return h(`label.${properties.type}`, h("span", label), input);
  };
  const distinct = (key) => [...new Set(rows.map((row) => row[key]))];
  return h(
    "div.bar.filters",
    field("Text", "text", { type: "search", placeholder: "in any message, error or id", "data-key": "/" }),
    pick(
      "Split",
      "stage",
      distinct("stage").map((stage) => [stage, stageName(stage)]),
    ),
    pick(
      "Step",
      "step",
      distinct("step")
        .sort((a, b) => a - b)
        .map((step) => [step, step]),
    ),
    field("Reward from", "min", { type: "number", step: "any" }),
    field("Reward to", "max", { type: "number", step: "any" }),
    pick("Cut by", "cause", [
      ["any", "any cause"],
      ["none", "not cut"],
      ...Object.keys(RUN.budgets).map((cause) => [cause, cause]),
    ]),
    pick("Error", "error", [
      ["yes", "with"],
      ["no", "without"],
    ]),
  );
}

async function episodesPage() {
  const rows = await loadRows();
  const [status, holder] = [h("p.note", { role: "status" }), h("div.episodes")];
  const show = async () => {
    const wanted = route;
    holder.ariaBusy = "true";
    if (wanted.text) fill(status, "Searching…");
    const found = await filtered(rows, wanted).catch((error) => error);
    if (wanted !== route) return;
    holder.ariaBusy = "false";
    if (found instanceof Error) return fill(holder, failure(found));
    listed = sortRows(found, EPISODE_COLUMNS, wanted.sort);
    find("#to-episodes").href = href(wanted);
    const narrowed = ["text", ...Object.keys(FILTERS)].some((name) => wanted[name]);
    const count = `${narrowed ? `${whole(found.length)} of ` : ""}${counted(rows.length, "episode")}`;
    const task = wanted.task && [", of task ", h("code", wanted.task)];
    fill(status, count, task, ". ", narrowed && link({ page: "episodes" }, "Clear the filters"));
    refill(holder, found.length > 0 && table(EPISODE_COLUMNS, listed, wanted, change));
  };
  const change = (changes) => {
    amend(changes);
    show();
  };
  const shown = async () => {
    await show();
    // Coming back from an episode, the reader finds their place again.
    const place = findAll("main a.stop").find((each) => each.textContent === lastOpened);
    (focusSearch ? find("input[name=text]") : place)?.focus();
    focusSearch = false;
  };
  return { content: [sampleNotice(), filterBar(rows, change), status, holder], shown };
}
