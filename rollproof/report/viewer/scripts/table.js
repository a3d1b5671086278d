// A table that sorts, and shows one page of its rows at a time.

const PAGE_ROWS = 100;

/** `sort` is a column's key, after "-" to descend. Unknown values go last either way. */
function sortRows(rows, columns, sort) {
  const column = columns.find(({ key }) => key === sort?.replace(/^-/, ""));
  if (!column) return rows;
  const sign = sort.startsWith("-") ? -1 : 1;
  const { compare } = new Intl.Collator("en", { numeric: true });
  const value = column.value ?? ((row) => row[column.key]);
  return rows.toSorted((first, second) => {
    const [a, b] = [value(first), value(second)];
    if (a == null || b == null) return (a == null) - (b == null);
    return sign * (column.numeric ? a - b : compare(a, b));
  });
}

/** A column is `{key, title, cell, value, numeric}`. `state` is `{sort, from}`, and `change` gets the next one. */
function table(columns, sorted, state, change) {
  const from = pageStart(state.from, sorted.length, PAGE_ROWS);
  const shape = (tag, column) => `${tag}.${column.key}${column.numeric ? ".numeric" : ""}`;
  const heading = (column) => {
    const order = state.sort === column.key ? "ascending" : state.sort === `-${column.key}` ? "descending" : null;
    const onclick = () => change({ sort: order === "ascending" ? `-${column.key}` : column.key, from: null });
    return h(shape("th", column), { "aria-sort": order }, h("button", { onclick, name: column.key }, column.title));
  };
  const line = (row) =>
    h(
      "tr",
      columns.map((column) => h(shape("td", column), column.cell(row))),
    );
  const body = h("tbody", sorted.slice(from, from + PAGE_ROWS).map(line));
  return [
    h("div.card.scrolls", h("table", h("thead", h("tr", columns.map(heading))), body)),
    pager(from, sorted.length, PAGE_ROWS, (next) => change({ sort: state.sort, from: next || null })),
  ];
}

const pageStart = (from, count, size) => (from > 0 && from < count ? from - (from % size) : 0);

function pager(from, count, size, move) {
  if (count <= size) return null;
  const button = (name, key, to) =>
    h("button", { name, "data-key": key, disabled: to < 0 || to >= count, onclick: () => move(to) }, name);
  const range = `${whole(from + 1)}–${whole(Math.min(from + size, count))} of ${whole(count)}`;
  return h("div.bar.pager", button("Previous", "p", from - size), range, button("Next", "n", from + size));
}

/** Replace a table, and leave the focus on the button that had it. */
function refill(holder, ...content) {
  const name = holder.contains(document.activeElement) && document.activeElement.name;
  fill(holder, content);
  [...holder.querySelectorAll("button")].find((button) => button.name === name)?.focus({ preventScroll: true });
  if (holder.getBoundingClientRect().top < 0) holder.scrollIntoView();
}

/** A table whose order and page are its own, not the address's. */
function localTable(columns, rows) {
  const holder = h("div");
  const show = (state) => refill(holder, table(columns, sortRows(rows, columns, state.sort), state, show));
  show({});
  return holder;
}
