// What an evaluation found, in all and for each task.

const TASK_COLUMNS = [
  {
    key: "name",
    title: "Task",
    value: (task) => task.name,
    cell: (task) => h("a.stop", { href: href({ page: "episodes", stage: "eval", task: task.task_id }) }, task.name),
  },
  ...["attempts", "reward", "passed", "truncated", "errors"].map((key) => ({
    key,
    title: key[0].toUpperCase() + key.slice(1),
    numeric: true,
    cell: (task) => number(task[key]),
  })),
  { key: "broken", title: "Broken", cell: (task) => task.broken },
];

const worstFirst = (a, b) => !a.broken - !b.broken || b.errors - a.errors || a.reward - b.reward;

function estimate({ mean, low, high }) {
  const interval = low == null || high == null ? "no interval" : `95%: ${number(low)} to ${number(high)}`;
  return [number(mean), h("small", interval)];
}

function evalResults() {
  const results = RUN.summary?.results;
  if (!results) return null;
  const skipped = Object.entries(results.skipped ?? {});
  return h(
    "section.results",
    h("h2", "Results"),
    h(
      "div.card",
      facts([
        ["reward", estimate(results.reward)],
        results.sound_reward && ["without broken tasks", estimate(results.sound_reward)],
        ...Object.entries(results.pass_at).map(([attempts, share]) => [`pass@${attempts}`, percent(share)]),
      ]),
      facts([
        ...Object.entries(results.counts).map(([name, count]) => [name, whole(count)]),
        ...Object.entries(results.tokens).map(([name, count]) => [`${name} tokens`, whole(count)]),
      ]),
    ),
    localTable(TASK_COLUMNS, results.tasks.toSorted(worstFirst)),
    skipped.length > 0 && folded(counted(skipped.length, "skipped task"), () => pairs(skipped)),
  );
}
