// Attempts at the same task, side by side, after the opening that they share.

const GROUP_COLUMNS = 16;

function sharedOpening(episodes) {
  const opening = (episode, at) => {
    const item = episode.threads[0]?.items[at];
    return item && item.role !== "assistant" ? `${item.role} ${episode.contents[item.index]}` : null;
  };
  const tools = new Set(episodes.map((episode) => JSON.stringify(episode.tools)));
  let count = 0;
  const same = (episode) => opening(episode, count) === opening(episodes[0], count);
  while (tools.size === 1 && opening(episodes[0], count) !== null && episodes.every(same)) count++;
  return count;
}

async function groupView(current, siblings, wanted) {
  const from = pageStart(wanted.from ?? siblings.indexOf(current), siblings.length, GROUP_COLUMNS);
  const episodes = [];
  for (const row of siblings.slice(from, from + GROUP_COLUMNS)) episodes.push(await loadEpisode(row));
  const shared = sharedOpening(episodes);
  const column = ({ row, ...episode }) =>
    h(
      `section.sibling${row === current ? ".current" : ""}`,
      h("h3", link({ episode: row.id }, row.id), outcome(row)),
      facts([
        ["reward", number(row.reward)],
        row.advantage != null && ["advantage", signed(row.advantage)],
        ["tokens", whole(row.length)],
      ]),
      conversation({ row, ...episode }, shared),
    );
  const opening = () => threadView(episodes[0], episodes[0].threads[0], 0, shared);
  const columns = h("div.siblings", { tabindex: 0 }, episodes.map(column));
  return {
    content: [
      sampleNotice(),
      shared > 0 && folded(`The opening that they share: ${counted(shared, "message")}`, opening),
      pager(from, siblings.length, GROUP_COLUMNS, (next) => go({ ...wanted, from: next })),
      columns,
    ],
    shown: () => columns.scrollTo((columns.querySelector(".current")?.offsetLeft ?? 0) - columns.clientWidth / 3, 0),
  };
}
