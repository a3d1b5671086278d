// The first page: the verdict, what needs a look, and the run by step.

const EVALS = ["eval_before", "eval"];
const metricColumn = (key, title, metric, format) => ({
  key,
  title,
  numeric: true,
  value: (step) => step.metrics[metric],
  cell: (step) => format(step.metrics[metric]),
});

function plots() {
  const train = (name, metric) => ({ name, metric, stages: ["train"] });
  const dots = (name, metric, stages) => ({ name, metric, stages, dots: true });
  const limit = CHECKS.find((check) => check.name === "logprobs_agree")?.threshold;
  const lengths = ["mean", "p95", "max"].map((name) => train(name, `response_tokens/${name}`));
  const causes = Object.keys(RUN.budgets).map((cause) => train(cause, `truncated/${cause}`));
  const seen = ({ metric }) => RUN.steps.some((step) => step.stage === "train" && step.metrics[metric]);
  // A cause that never struck keeps its place in the list, so that each has the same colour in every run.
  const struck = causes.map((each) => (seen(each) ? each : { ...each, stages: [] }));
  const truncation = causes.some(seen) ? struck : [train("any cause", "truncated")];
  return h(
    "div.plots",
    chart("Reward", [train("train", "reward"), dots("eval", "reward", EVALS)]),
    chart("Truncation by cause", truncation, { format: percent, cause: true }),
    chart("Response tokens", [...lengths, dots("eval mean", "response_tokens/mean", EVALS)]),
    chart("Mean logprob gap", [train("train", "logprob_gap"), dots("probe", "logprob_gap", ["probe"])], { limit }),
  );
}

function stepTable(steps) {
  const causesOf = ({ metrics }) => Object.keys(RUN.budgets).filter((cause) => metrics[`truncated/${cause}`]);
  const name = ({ stage, step }) => (stage === "train" ? `step ${step}` : stageName(stage));
  return localTable(
    [
      {
        key: "stage",
        title: "Stage",
        value: name,
        cell: (at) => link({ page: "episodes", stage: at.stage, step: at.step }, name(at)),
      },
      metricColumn("episodes", "Episodes", "episodes", whole),
      metricColumn("reward", "Reward", "reward", fixed(3)),
      metricColumn("errors", "Errors", "errors", percent),
      metricColumn("turns", "Turns", "turns", fixed(1)),
      metricColumn("length", "Response tokens", "response_tokens/mean", (mean) =>
        mean == null ? "unknown" : whole(Math.round(mean)),
      ),
      metricColumn("gap", "Logprob gap", "logprob_gap", number),
      metricColumn("truncated", "Truncated", "truncated", percent),
      {
        key: "causes",
        title: "First cause",
        value: (at) => causesOf(at)[0],
        cell: (at) =>
          causesOf(at)
            .map((cause) => `${cause} ${percent(at.metrics[`truncated/${cause}`])}`)
            .join(", "),
      },
    ],
    steps,
  );
}

function byStep() {
  const steps = ["eval_before", "train", "eval"].flatMap((stage) => RUN.steps.filter((step) => step.stage === stage));
  const trained = steps.some((step) => step.stage === "train");
  return (
    steps.length > 0 &&
    h("section.steps", h("h2", trained ? "By step" : "Episodes"), trained && plots(), stepTable(steps))
  );
}

function timeByStage() {
  const { "time/total": total, ...metrics } = RUN.summary?.metrics ?? {};
  const times = Object.entries(metrics).filter(([name]) => name.startsWith("time/"));
  const longest = Math.max(total ?? 0, ...times.map(([, seconds]) => seconds));
  const bar = ([name, seconds]) => {
    const filled = h("i");
    filled.style.width = `${(100 * seconds) / longest}%`;
    return h("li", name.slice("time/".length), h("span.track", filled), h("span.numeric", `${number(seconds)} s`));
  };
  const bars = [...times.sort((a, b) => b[1] - a[1]), ...(total == null ? [] : [["time/total", total]])].map(bar);
  return bars.length > 0 && h("section", h("h2", "Time by stage"), h("ul.card.times", bars));
}

async function overviewPage() {
  const metrics = Object.entries(RUN.summary?.metrics ?? {}).map(([name, value]) => [name, number(value, 4)]);
  return {
    content: [
      verdictBanner(),
      sampleNotice(),
      openFindings(),
      evalResults(),
      byStep(),
      timeByStage(),
      otherChecks(),
      h(
        "section",
        folded("Settings and pins", () => pairs(RUN.settings)),
        metrics.length > 0 && folded("Last value of each metric", () => pairs(metrics)),
      ),
    ],
  };
}
