// The keyboard. A key presses whichever control of the page names it in `data-key`.

function listenToKeys() {
  const root = document.documentElement;
  find("#show-help").onclick = () => find("#help").showModal();
  find("#close-help").onclick = () => find("#help").close();
  find("#theme").onclick = () => {
    const dark = root.dataset.theme
      ? root.dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = dark ? "light" : "dark";
  };
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || find("#help").open) return;
    if (event.target.matches("input, select")) {
      if (event.key === "Escape") find("main").focus({ preventScroll: true });
      return;
    }
    if (press(event.key)) event.preventDefault();
  });
}

function press(key) {
  const control = findAll("[data-key]").find((element) => element.dataset.key === key);
  if (control) control.matches("input") ? control.select() : control.click();
  else if (key === "/") {
    focusSearch = true;
    find("#to-episodes").click();
  } else if (key === "j" || key === "k") moveFocus(findAll("main a.stop"), key === "j" ? 1 : -1);
  else if ((key === "n" || key === "p") && route.episode) moveFocus(findAll("main .turn"), key === "n" ? 1 : -1);
  else return false;
  return true;
}

function moveFocus(elements, by) {
  const visible = elements.filter((element) => !element.closest("details:not([open])"));
  const next = visible[Math.max(0, visible.indexOf(document.activeElement) + by)];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: next.matches("a") ? "nearest" : "start" });
}
