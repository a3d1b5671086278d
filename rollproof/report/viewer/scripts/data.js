// The run's data: inside this page in compressed chunks, or with the server that sent it.

const RUN = JSON.parse(document.getElementById("overview").textContent);
const SERVED = RUN.held === null;
const CHECKS = RUN.summary?.checks ?? [];
const TOTAL = RUN.steps.reduce((sum, step) => sum + step.metrics.episodes, 0);
const pageRead = new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));

function once(compute) {
  let result;
  return () => (result ??= compute());
}

/** Every episode that can be opened, in the table's own order. */
const loadRows = once(async () => {
  await pageRead;
  const rows = findAll("script.rows").flatMap((element) => {
    const chunk = { element, rows: JSON.parse(element.textContent) };
    return chunk.rows.map((row, at) => Object.assign(row, { chunk, at }));
  });
  const order = [...STAGES.keys()];
  const rank = (row) => order.indexOf(row.stage);
  const { compare } = new Intl.Collator("en", { numeric: true });
  return rows.sort((a, b) => rank(a) - rank(b) || a.step - b.step || a.group - b.group || compare(a.id, b.id));
});

function fromBase64(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

function unpack(element) {
  const packed = new Response(fromBase64(element.textContent)).body;
  return new Response(packed.pipeThrough(new DecompressionStream("gzip"))).json();
}

async function ask(path, query) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`).catch(() => {
    throw new Error("`rollproof view` does not answer. Start it again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

let lastChunk = {};

/** Its row, its text, and its tokens if it has any. */
async function loadEpisode(row) {
  let text, tokens;
  if (SERVED) [text, tokens] = await ask("episode", { id: row.id });
  else {
    if (lastChunk.chunk !== row.chunk) {
      const first = row.chunk.element.nextElementSibling;
      lastChunk = { chunk: row.chunk, parts: Promise.all([first, first.nextElementSibling].map(unpack)) };
    }
    [text, tokens] = await lastChunk.parts;
    text = text[row.at];
  }
  return { ...text, row, tokens: new Map(tokens.episodes).get(row.id), vocabulary: tokens.vocabulary };
}

const loadSearchable = once(async () => {
  for (const chunk of new Set((await loadRows()).map((row) => row.chunk))) {
    const texts = await unpack(chunk.element.nextElementSibling);
    for (const row of chunk.rows) {
      row.searchable = [row.id, row.task, texts[row.at].error, ...texts[row.at].contents].join("\0").toLowerCase();
    }
    await new Promise((resolve) => setTimeout(resolve)); // typing goes on meanwhile
  }
});

/** The ids of the episodes with this text in their id, task id, error or any message. */
async function search(text) {
  if (SERVED) return new Set(await ask("search", { text }));
  await loadSearchable();
  const wanted = text.toLowerCase();
  return new Set((await loadRows()).filter((row) => row.searchable.includes(wanted)).map((row) => row.id));
}

function sampleNotice() {
  if (SERVED || RUN.held === TOTAL) return null;
  return h(
    "p.notice",
    `This file holds ${whole(RUN.held)} of the run's ${whole(TOTAL)} episodes: all that a check points to, `,
    "and as many others as fit. Plots and totals cover the whole run. To see every episode, run ",
    h("code", "rollproof view"),
    " on the run's folder.",
  );
}
