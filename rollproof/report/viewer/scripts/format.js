// Numbers and names as people read them. An unknown value is never shown as 0.

const NONE = "–";
const STAGES = new Map([
  ["train", "train"],
  ["eval_before", "eval before"],
  ["eval", "eval"],
  ["warmup", "warm-up"],
  ["sync_probe", "sync probe"],
  ["probe", "probe"],
  ["audit", "audit"],
]);
const STATUS_SIGNS = { fail: "✕", inconclusive: "?", waived: "~", pass: "✓", not_applicable: "–" };

const stageName = (stage) => STAGES.get(stage) ?? stage;
const isProbe = (stage) => stage.endsWith("probe");
const whole = (value) => (value == null ? "unknown" : value.toLocaleString("en"));
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => (share == null ? NONE : `${number(100 * share)}%`);
const fixed = (digits) => (value) => (value == null ? NONE : Number(value).toFixed(digits));
const signed = (value) => (value > 0 ? "+" : "") + number(value);
const budget = (cause) => h("code", RUN.budgets[cause].join("="));

function number(value, digits = 3) {
  if (value == null) return NONE;
  const size = Math.abs((value = Number(value)));
  if (!Number.isFinite(value)) return String(value);
  if (size && size < 1e-4) return value.toExponential(digits - 1).replace(/\.?0+e/, "e");
  return size >= 10 ** digits ? whole(Math.round(value)) : String(Number(value.toPrecision(digits)));
}

function badge(status) {
  const kind = Object.hasOwn(STATUS_SIGNS, status) ? status : "not_applicable";
  return h(`span.badge.${kind}`, h("b", { "aria-hidden": true }, STATUS_SIGNS[kind]), status.replace("_", " "));
}

/** How an episode ended, if not by itself. */
function outcome(row) {
  const cuts = row.causes.map((cause) => h("span.badge.inconclusive", `cut: ${cause}`));
  return [row.error != null && h("span.badge.fail", "error"), cuts];
}
