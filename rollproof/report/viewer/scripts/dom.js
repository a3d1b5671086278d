// Elements are built here and nowhere else. Strings become text nodes, so nothing that a model wrote is ever parsed.

/** `shape` is a tag with classes, such as "p.note". Properties are optional; `onclick` and the like are listeners. */
function h(shape, ...rest) {
  const [tag, ...classes] = shape.split(".");
  const element = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, rest);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

const find = (selector) => document.querySelector(selector);
const findAll = (selector) => [...document.querySelectorAll(selector)];
const note = (...text) => h("p.note", text);
const pairs = (entries) =>
  h(
    "dl.pairs",
    entries.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
const facts = (entries) =>
  h(
    "dl.facts",
    entries.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

/** A folded section, built when it is first opened. */
function folded(title, build) {
  const details = h("details", h("summary", title));
  details.addEventListener("toggle", () => details.append(h("div", build())), { once: true });
  return details;
}

function choice(label, options, value, onchange) {
  const select = h("select", { name: label, onchange: () => onchange(select.value) });
  for (const [key, text] of options) select.append(new Option(text, key, false, String(key) === String(value ?? "")));
  return h("label", h("span", label), select);
}

/** MLflow's frame is denied `navigator.clipboard`, but not the copy command. */
function copyButton(label, text) {
  const put = (event) => {
    event.clipboardData.setData("text/plain", typeof text === "function" ? text() : text);
    event.preventDefault();
  };
  const copy = () => {
    document.addEventListener("copy", put);
    button.textContent = document.execCommand("copy") ? "Copied" : "Could not copy";
    document.removeEventListener("copy", put);
    setTimeout(() => (button.textContent = label), 1200);
  };
  const button = h("button.small", { onclick: copy }, label);
  return button;
}
