// Start-up and routing.

const VIEWS = new Map(
  Object.entries({
    overview: renderOverview,
    findings: renderFindingsView,
    finding: renderFindingView,
    cell: renderCellView,
    kernels: renderKernelsView,
    kernel: renderKernelView,
    isa: renderIsaView,
    coverage: renderCoverageView,
    gpu: renderGpuView,
    tests: renderTestsView,
    changes: renderChangesView,
  }),
);
const TAB_BY_VIEW = { finding: "findings", kernel: "kernels", isa: "kernels", cell: "overview", gpu: "coverage" };
const THEME_KEY = "clforge-theme";
const main = document.querySelector("main");
let latestRequest;

async function renderCurrentView() {
  const [view, parameters] = parseHash(),
    request = (latestRequest = {});
  const focusKey =
    history.state?.focusKey ?? (document.activeElement.matches("select") && getFocusKey(document.activeElement));
  main.ariaBusy = "true";
  const content = await VIEWS.get(view)?.(parameters);
  if (request !== latestRequest) return;
  setChildren(
    main,
    content ?? [renderTitle("Not in this report"), h("p", renderLink("#overview", "Back to the overview"))],
  );
  main.dataset.view = view;
  main.ariaBusy = null;
  for (const tab of document.querySelectorAll("nav a"))
    tab.ariaCurrent = tab.hash === `#${TAB_BY_VIEW[view] ?? view}` ? "page" : null;
  for (const child of main.children) child.onMount?.();
  document.title = `${report.name}: ${view === "overview" ? report.verdict : main.querySelector("h1").textContent}`;
  // A cell's link can occur several times; the one in the matrix holds the keyboard position.
  const candidates = focusKey
    ? [...main.querySelectorAll(".matrix a"), ...main.querySelectorAll("a, [aria-label]")]
    : [];
  (
    candidates.find((element) => getFocusKey(element) === focusKey) ??
    main.querySelector("[data-autofocus]") ??
    main
  ).focus();
  scrollTo(0, history.state?.scrollY ?? 0);
}

// localStorage throws in a sandboxed frame, which is how some CI systems show a page.
function callStorage(method, ...values) {
  try {
    return localStorage[method](THEME_KEY, ...values);
  } catch {
    return null;
  }
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  callStorage("setItem", (dataset.theme = isDark ? "light" : "dark"));
}

function renderFrame() {
  const tabs = [
    ["overview", "Overview"],
    ["findings", "Findings", report.findings.length],
    ["kernels", "Kernels"],
    ["coverage", "GPUs"],
    report.tests.length > 0 && ["tests", "Tests", report.tests.filter((result) => result.status !== "passed").length],
    report.baseline && ["changes", "Changes", report.baseline.changes.length],
  ].filter(Boolean);
  setChildren(
    document.querySelector("header"),
    h("a.brand", { href: "#overview" }, h(`i.swatch.${report.passed ? "good" : "error"}`), report.name),
    h(
      "nav",
      tabs.map(([view, title, count]) => renderLink(`#${view}`, title, count > 0 && h("small", formatNumber(count)))),
    ),
    h("button", { onclick: toggleTheme, "aria-label": "Switch between light and dark", title: "Light or dark" }, "◐"),
  );
  setChildren(
    document.querySelector("footer"),
    h(
      "p",
      `Built by clforge ${report.versions.join(", ")} with ${report.toolchains.join(", ") || "no compiler"} in ${formatSeconds(report.seconds)}. `,
      "No kernel was run on a GPU. ",
      !report.codes && renderInlineCode("For the ISA and the release checks, run `clforge report`."),
    ),
  );
}

function focusSearchBox(event) {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target === search) return;
  event.preventDefault();
  search.select();
}

document.documentElement.dataset.theme = callStorage("getItem") ?? "";
decodeBlob("data").then((data) => {
  report = resolveReport(data);
  renderFrame();
  history.scrollRestoration = "manual";
  addEventListener("popstate", () => (pendingHash = null));
  addEventListener("hashchange", renderCurrentView);
  addEventListener("click", ({ target }) => target.closest("a") && saveViewState(target.closest("a")), true);
  addEventListener("keydown", focusSearchBox);
  return renderCurrentView();
});
