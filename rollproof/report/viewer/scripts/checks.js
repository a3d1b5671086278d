// The verdict and the checks, each with a link to its evidence.

const SCOPES = new Map([
  ["any_trainer", "Environment, template and budgets (true for any trainer)"],
  ["rollproof", "Engine and trainer (true for rollproof's own)"],
]);
const NEEDS_A_LOOK = ["fail", "inconclusive"];

function verdictBanner() {
  const settings = new Map(RUN.settings);
  const withModel =
    ["smoke", "evaluate"].includes(settings.get("flow")) || RUN.steps.some((step) => step.stage !== "audit");
  const parts = ["env", "harness", ...(withModel ? ["model", "engine", "hardware"] : [])];
  const verdict = RUN.summary?.verdict;
  const kind = Object.hasOwn(STATUS_SIGNS, verdict) ? verdict : "not_applicable";
  const count = (status) => CHECKS.filter((check) => check.status === status).length;
  const tally = Object.keys(STATUS_SIGNS)
    .filter(count)
    .map((status) => `${count(status)} ${status.replace("_", " ")}`);
  const unfinished = RUN.broke
    ? ["The run broke. Its traceback is in ", h("code", "logs/error.log"), "."]
    : `The run was stopped or is still going.${SERVED ? " Reload to see newer episodes." : ""}`;
  return h(
    `section.card.verdict.${kind}`,
    h("h1", h("b", { "aria-hidden": true }, STATUS_SIGNS[kind]), verdict ?? "no verdict"),
    h(
      "p",
      RUN.summary ? `${counted(CHECKS.length, "check")}${tally.length ? ": " : ""}${tally.join(", ")}.` : unfinished,
    ),
    facts([
      ...parts.map((part) => [part, settings.get(`${part}.name`) ?? NONE]),
      ["episodes", link({ page: "episodes" }, whole(TOTAL))],
    ]),
    RUN.traceback && h("pre.traceback", RUN.traceback),
  );
}

function evidenceLink({ place, name }) {
  if (!place) return null;
  const { episode_id: episode, call, token } = place;
  const where = [episode, call != null && `turn ${call}`, token != null && `token ${token}`].filter(Boolean).join(", ");
  return h("a.stop.evidence", { href: href({ episode, call, token, check: name }) }, `See ${where}`);
}

function findingCard(check, evidence = evidenceLink(check)) {
  const advice = [
    ["Likely cause", check.cause],
    ["Change", check.fix],
  ].filter(([, text]) => text);
  return h(
    "article.card.finding",
    h("h3", badge(check.status), h("code", check.name)),
    h("p", check.summary ?? check.detail),
    advice.length > 0 && pairs(advice),
    evidence,
  );
}

function openFindings() {
  const open = NEEDS_A_LOOK.flatMap((status) => CHECKS.filter((check) => check.status === status));
  return (
    open.length > 0 &&
    h(
      "section",
      h("h2", "Needs a look"),
      open.map((check) => findingCard(check)),
    )
  );
}

function otherChecks() {
  const others = CHECKS.filter((check) => !NEEDS_A_LOOK.includes(check.status));
  const line = (check) =>
    h(
      "li",
      badge(check.status),
      h("code", check.name),
      h("span", check.summary ?? check.detail, " ", evidenceLink(check)),
    );
  const list = (scope) => [
    h("h3", SCOPES.get(scope) ?? scope),
    h("ul.card.checks", others.filter((check) => check.scope === scope).map(line)),
  ];
  const scopes = [...new Set(others.map((check) => check.scope))];
  return (
    others.length > 0 &&
    h("section", h("h2", others.length < CHECKS.length ? "Other checks" : "Checks"), scopes.map(list))
  );
}
