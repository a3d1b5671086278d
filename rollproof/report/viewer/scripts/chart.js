// A plot by step. Each series has its own marker and dash as well as its colour.

const PLOT = { width: 320, height: 180, left: 46, right: 308, top: 10, bottom: 146 };
const MARKERS = [
  "M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
  "M-3.2-3.2h6.4v6.4h-6.4z",
  "M0-4.4L4.2 3.2H-4.2z",
  "M0-4.6L4.2 0L0 4.6L-4.2 0z",
  "M0 4.4L4.2-3.2H-4.2z",
];

/** Round numbers that span the range. */
function ticks(low, high, intervals) {
  const rough = (high - low || 1) / intervals;
  const power = 10 ** Math.floor(Math.log10(rough));
  const size = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.floor(low / size + 1e-9);
  const count = Math.max(1, Math.ceil(high / size - 1e-9) - first);
  return Array.from({ length: count + 1 }, (_, at) => (first + at) * size);
}

/** A series is `{name, metric, stages, dots}`, where `dots` leaves its points unjoined. */
function chart(title, allSeries, { format = number, limit = null, cause = false } = {}) {
  const series = allSeries.map((each, style) => {
    const steps = RUN.steps.filter((step) => each.stages.includes(step.stage) && step.metrics[each.metric] != null);
    return { ...each, style, points: steps.map((step) => ({ ...step, value: Number(step.metrics[each.metric]) })) };
  });
  const drawn = series.filter((each) => each.points.length);
  const figure = (...content) => h("figure.card", h("figcaption", title), content);
  if (!drawn.length) return figure(note("Nothing was measured."));

  const points = drawn.flatMap((each) => each.points);
  const values = [0, limit ?? 0, ...points.map((point) => point.value).filter(Number.isFinite)];
  const levels = ticks(Math.min(...values), Math.max(...values), 4);
  const lastStep = Math.max(1, ...RUN.steps.map((step) => step.step));
  const x = (step) => PLOT.left + 8 + ((PLOT.right - PLOT.left - 16) * step) / lastStep;
  const share = (value) => (Number.isFinite(value) ? (value - levels[0]) / (levels.at(-1) - levels[0]) : 1);
  const y = (value) => PLOT.bottom - (PLOT.bottom - PLOT.top) * share(value);
  const rule = (shape, value) => h(shape, { x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value) });
  const label = (text, x, y, anchor) => h("svg:text", { x, y, "text-anchor": anchor }, text);

  const plot = (each) => {
    const scale = each.points.length > 30 ? 0.5 : 1;
    const line = each.points.filter(({ value }) => Number.isFinite(value)).map((at) => `${x(at.step)},${y(at.value)}`);
    const dot = ({ stage, step, value }) =>
      h(
        "svg:a",
        { href: href({ page: "episodes", stage, step, cause: cause && value ? each.name : null }), tabindex: -1 },
        h("svg:title", `${stageName(stage)}, step ${step}: ${each.metric} ${format(value)}`),
        Number.isFinite(value)
          ? h("svg:path", { d: MARKERS[each.style], transform: `translate(${x(step)} ${y(value)}) scale(${scale})` })
          : label("∞", x(step), PLOT.top + 4, "middle"),
      );
    return h(
      `svg:g.series-${each.style}`,
      !each.dots && h("svg:polyline", { points: line.join(" ") }),
      each.points.map(dot),
    );
  };
  const key = (each) =>
    h(
      "li",
      h(`svg:svg.series-${each.style}`, { viewBox: "-6 -6 12 12" }, h("svg:path", { d: MARKERS[each.style] })),
      each.name,
    );
  const stepTicks = ticks(0, lastStep, Math.min(lastStep, 6)).filter((step) => step <= lastStep);
  return figure(
    h(
      "svg:svg.plot",
      { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": `${title} by step` },
      levels.map((level) => [rule("svg:line.grid", level), label(format(level), PLOT.left - 6, y(level) + 4, "end")]),
      stepTicks.map((step) => label(step, x(step), PLOT.bottom + 16, "middle")),
      label("step", (PLOT.left + PLOT.right) / 2, PLOT.height - 3, "middle"),
      limit != null && [
        rule("svg:line.limit", limit),
        label(`limit ${number(limit)}`, PLOT.left + 4, y(limit) + 12, "start"),
      ],
      drawn.map(plot),
    ),
    h("ul.legend", drawn.map(key)),
  );
}
