// The first view: the verdict, the matrix, the findings and the coverage.

const createMetric = (title, pick, getKernelValue, options) => ({
  title,
  getValue: (cell) => pick(cell.kernels.map(getKernelValue)),
  format: String,
  ...options,
});
const METRICS = new Map([
  ["vgprs", createMetric("Most VGPRs", getMax, (kernel) => kernel.arch_vgprs)],
  ["occupancy", createMetric("Lowest occupancy", getMin, (kernel) => kernel.occupancy, { isLowerWorse: true })],
  ["spills", createMetric("Most VGPR spills", getMax, (kernel) => kernel.vgpr_spills)],
  ["sgpr-spills", createMetric("Most SGPR spills", getMax, (kernel) => kernel.sgpr_spills)],
  [
    "lds",
    createMetric("Most LDS, in KiB", getMax, (kernel) => kernel.lds_bytes, {
      format: (bytes) => String(Math.ceil(bytes / 1024)),
    }),
  ],
  [
    "seconds",
    {
      title: "Compile time, in s",
      getValue: (cell) => cell.seconds,
      format: (value) => value.toFixed(value < 9.95 ? 1 : 0),
    },
  ],
]);
const MAX_VERDICT_ERRORS = 3;

function renderOverview(filter) {
  const [results, update] = createFilteredResults(filter, renderOverviewResults);
  const toolbar = h(
    ".toolbar",
    renderSearchBox("Search GPUs, programs, kernels, findings", filter.q, (q) => update({ q })),
    renderSelect(
      "Show",
      [
        ["", "Everything"],
        ["warning", "Warnings and errors"],
        ["error", "Errors"],
      ],
      filter.only,
      (only) => update({ only }),
    ),
    renderSelect(
      "Matrix",
      [["", "Status"], ...[...METRICS].map(([key, { title }]) => [key, title])],
      filter.metric,
      (metric) => update({ metric }),
    ),
  );
  return [renderVerdict(), toolbar, results];
}

function renderOverviewResults({ q, only, metric }) {
  const query = parseQuery(q),
    matches = createWordMatcher(query);
  const isSevereEnough = (tone) => !only || tone === "error" || tone === only;
  const getText = (cell) =>
    [
      getCellKeywords(cell),
      ...cell.kernelNames.map(formatFunction),
      ...cell.findings.map(({ finding }) => getFindingKeywords(finding)),
    ].join(" ");
  const cells = report.cells.filter(
    (cell) =>
      isSevereEnough(hasRegressed(cell) ? "error" : getTone(cell)) &&
      matchesGpu(query, cell.target) &&
      matches(() => getText(cell)),
  );
  const answer = query.gpus && renderGpuAnswer(query);
  if (!cells.length)
    return answer ?? renderEmpty(report.cells.length ? "No cell or known GPU matches." : "The build has no cells.");
  const findings = filterFindings(query).filter((finding) => isSevereEnough(finding.severity));
  const targets = new Set(cells.map((cell) => cell.target));
  const platforms = report.coverage.filter(
    (platform) => platform.is_built && (cells.length === report.cells.length || targets.has(platform.target)),
  );
  const fraction = cells.length < report.cells.length ? `${formatNumber(cells.length)} of ` : "";
  return [
    answer,
    renderSection(
      ["Matrix ", h("small", { role: "status" }, fraction + formatCount(report.cells.length, "cell"))],
      renderMatrix(cells, METRICS.get(metric)),
    ),
    findings.length > 0 &&
      renderSection(
        renderCountedTitle("Findings", findings.length),
        renderPaginated(findings, 15, (page) => page.map((finding) => renderFinding(finding))),
      ),
    !answer &&
      platforms.length > 0 &&
      renderSection("GPUs", renderCoverageTable(platforms), renderRuntimeRequirement()),
  ];
}

function renderVerdict() {
  const findingsBySeverity = Map.groupBy(report.findings, (finding) => finding.severity);
  const errors = findingsBySeverity.get("error") ?? [];
  const counts = [...findingsBySeverity].map(([severity, findings]) => formatCount(findings.length, severity));
  const tone = report.passed ? "good" : "error";
  const describeCells = (cells) =>
    `${formatList(getUnique(cells.map((cell) => cell.program)), 2)} on ${formatList(getUnique(cells.toSorted(compareTargets).map((cell) => cell.target)), 3)}`;
  const renderError = (finding) =>
    h(
      "li",
      renderLink(makeHash("finding", { id: finding.id }), finding.message),
      " ",
      h("span.muted", [formatLocation(finding), describeCells(finding.cells)].filter(Boolean).join(" · ")),
    );
  const { baseline } = report;
  const baselineTone = baseline?.changes.some((change) => change.regression) ? "regressed" : "good";
  const testsTone = report.cells.some(hasFailedTest) ? "error" : "good";
  const platforms = report.coverage.filter((platform) => platform.is_built);
  return h(
    `section.verdict.${tone}`,
    h(
      ".lead",
      h(
        "h1",
        h("span.seal", { "aria-hidden": "true" }, TONE_SYMBOLS[tone]),
        h("span", report.verdict, " ", h("span.scope", report.scope)),
      ),
      h("p", [report.status_summary, counts.join(", ") || "no findings"].join(" · ")),
      h(
        "p.chips",
        report.tests.length > 0 && h(`a.badge.${testsTone}`, { href: "#tests" }, report.test_summary),
        baseline &&
          h(`a.badge.${baselineTone}`, { href: "#changes" }, `Baseline ${baseline.name}: ${baseline.summary}`),
      ),
    ),
    h(".tiles", [...Map.groupBy(platforms, (platform) => platform.runtime)].map(renderRuntimeTile)),
    errors.length + report.problems.length > 0 &&
      h(
        "ul.reasons",
        report.problems.map((problem) => h("li", renderInlineCode(problem))),
        errors.slice(0, MAX_VERDICT_ERRORS).map(renderError),
        errors.length > MAX_VERDICT_ERRORS &&
          h("li", renderLink("#findings", formatCount(errors.length - MAX_VERDICT_ERRORS, "more error"))),
      ),
  );
}

function renderRuntimeTile([runtime, platforms]) {
  const targets = getGroups(
    platforms.filter((platform) => platform.state !== "no-driver"),
    (platform) => platform.target,
  );
  const coveredCount = targets.filter((widths) => widths.every((platform) => platform.state !== "nothing")).length;
  const isRequired = report.runtimes.includes(runtime);
  const text = targets.length
    ? [h("b", formatNumber(coveredCount)), ` of ${formatCount(targets.length, "target")}`]
    : "no driver";
  return h(
    "a.tile",
    { href: makeHash("coverage", { q: runtime }), title: "Targets that have this driver, and get every program" },
    h("span.muted", RUNTIME_TITLES[runtime], isRequired && " · required"),
    renderMeter(
      coveredCount,
      targets.length,
      text,
      coveredCount === targets.length ? "good" : isRequired ? "error" : "warning",
    ),
  );
}
