// All that is shown follows from the address's fragment, so every view has a link.

let route = {};
let drawings = 0;

function href(target) {
  return `#${new URLSearchParams(Object.entries(target).filter(([, value]) => value != null && value !== ""))}`;
}

const link = (target, ...text) => h("a", { href: href(target) }, text);

/** Change the address without drawing the page again. */
function amend(changes) {
  history.replaceState(null, "", href({ ...route, ...changes }));
  route = readRoute();
}

function go(target) {
  history.pushState(null, "", href(target));
  draw();
}

const readRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** A page is `{content, shown}`, where `shown` runs once the content is in the document. */
async function draw() {
  route = readRoute();
  const drawing = ++drawings;
  const main = find("main");
  const build = route.episode ? episodePage : route.page === "episodes" ? episodesPage : overviewPage;
  main.ariaBusy = "true";
  const page = await build(route).catch((error) => ({ content: failure(error) }));
  if (drawing !== drawings) return;
  find("#to-overview").ariaCurrent = build === overviewPage ? "page" : null;
  find("#to-episodes").ariaCurrent = build === overviewPage ? null : "page";
  fill(main, page.content);
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  await page.shown?.();
  main.ariaBusy = "false";
}

const failure = (error) => h("p.notice.bad", { role: "alert" }, `This could not be shown. ${error.message}`);

function start() {
  addEventListener("popstate", draw);
  // MLflow's sandboxed frame may change its history, but may not follow a link to itself.
  document.addEventListener("click", (event) => {
    const target = event.target.closest("a")?.getAttribute("href");
    if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(Object.fromEntries(new URLSearchParams(target.slice(1))));
  });
  listenToKeys();
  draw();
}
