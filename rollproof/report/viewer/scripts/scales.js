// What a token's colour stands for. Each scale is one hue that darkens, over an underline that thickens.

const LOGPROB_LEVELS = [0.05, 0.5, 2, 5];
const GAP_LEVELS = [0.001, 0.01, 0.1, 1];
const COLOURINGS = [
  ["mask", "Mask", "m"],
  ["logprob", "Logprob", "l"],
  ["gap", "Gap", "g"],
];

/** From 0 to 4. A NaN gets the last. */
const level = (size, levels) => levels.filter((edge) => !(size < edge)).length;

function tokenClasses({ mask, special, bytes, sampler, gap }) {
  let classes = `token mask-${mask}`;
  if (special) classes += " special";
  if (bytes) classes += " split";
  // A logprob above 0 is as wrong as one far below it.
  if (sampler != null) classes += ` logprob-${level(Math.abs(sampler), LOGPROB_LEVELS)}`;
  if (gap != null) classes += ` gap-${level(gap, GAP_LEVELS)}`;
  return classes;
}

function legend(colouring) {
  const key = (classes, label) => h("li", h(`span.token.${classes}`, label));
  const steps = (labels) => labels.map((label, at) => key(`mask-1.${colouring}-${at}`, label));
  const scale = {
    mask: () => [key("mask-1", "mask 1: sampled")],
    logprob: () => [
      "sampler's logprob",
      steps([`above -${LOGPROB_LEVELS[0]}`, ...LOGPROB_LEVELS.map((edge) => `≤ -${edge}`)]),
    ],
    gap: () => ["|sampler − trainer|", steps([`below ${GAP_LEVELS[0]}`, ...GAP_LEVELS.map((edge) => `≥ ${edge}`)])],
  };
  return h(
    "ul.legend",
    scale[colouring]().map((part) => (typeof part === "string" ? h("li", part) : part)),
    key("mask-0", "mask 0: given, never trained"),
    key("mask-0.special", "special"),
    key("mask-0.split", "part of a character"),
    h("li", "· space  ↵ newline  → tab"),
  );
}
