// The results of `clforge test`.

const TEST_STATUSES = {
  passed: ["good", "✓"],
  failed: ["error", "✕"],
  timeout: ["error", "T"],
  unsupported: ["warning", "?"],
};

const renderTestBadge = (status) => renderBadge(TEST_STATUSES[status][0], status);

function renderTestFinding(finding) {
  const facts = [h("code", finding.rule), finding.file && h("code", formatLocation(finding))].filter(Boolean);
  return h(
    `.version.${finding.severity}`,
    h("p.message", finding.message),
    h("p.muted", intersperse(facts, " · ")),
    renderExcerpt(finding),
    finding.trace.map((step) => h("p.step", h("code.muted", formatLocation(step)), " · ", step.message)),
    renderFix(finding.fix),
  );
}

// The results of one cell.
function renderTestTable(results) {
  const renderRow = (result) => [
    result.test,
    renderTestBadge(result.status),
    formatSeconds(result.seconds),
    h(".prose", report.shared[result.findings].map(renderTestFinding)),
  ];
  return renderTable(["Test", "Result", "#CPU time", "Findings"], results.map(renderRow));
}

// Results with equal findings share a card.
function renderTestDetails(results) {
  const [{ test, cell, status, findings }] = results;
  return h(
    `article.card.finding.${TEST_STATUSES[status][0]}`,
    h("h3", renderTestBadge(status), ` ${cell.program}: ${test}`),
    report.shared[findings].map(renderTestFinding),
    h("p.hits", renderChips(results.map((result) => result.cell))),
  );
}

function renderTestResults({ q }) {
  const query = parseQuery(q),
    matches = createWordMatcher(query);
  const isPassed = (result) => result.status === "passed";
  const results = report.tests.filter(
    ({ test, status, cell }) =>
      matchesGpu(query, cell.target) && matches(() => `${test} ${status} ${cell.id} ${cell.program}`),
  );
  if (!results.length) return renderEmpty("Nothing matches.");
  const rows = getGroups(results, ({ test, cell }) => JSON.stringify([getRowKey(cell), test]))
    .sort((a, b) => a.every(isPassed) - b.every(isPassed))
    .map((items) => ({ name: `${formatProgram(items[0].cell)}: ${items[0].test}`, items }));
  const renderItem = ({ test, cell, status }) => {
    const [tone, symbol] = TEST_STATUSES[status],
      title = `${test} on ${cell.id}: ${status}`;
    return h(`a.${tone}`, { href: getCellHash(cell), title, "aria-label": title, tabindex: -1 }, symbol);
  };
  const notable = results
    .filter((result) => !isPassed(result) || report.shared[result.findings].length)
    .sort((a, b) => isPassed(a) - isPassed(b));
  const groups = getGroups(notable, ({ test, cell, status, findings }) =>
    JSON.stringify([cell.program, test, status, findings]),
  );
  return [
    renderTargetGrid(
      rows,
      renderItem,
      Object.entries(TEST_STATUSES).map(([status, [tone, symbol]]) => [tone, symbol, status]),
    ),
    groups.length > 0 &&
      renderSection(
        renderCountedTitle("Findings", groups.length),
        renderPaginated(groups, 30, (page) => page.map(renderTestDetails)),
      ),
  ];
}

function renderTestsView(filter) {
  if (!report.tests.length) return null;
  const [results, update] = createFilteredResults(filter, renderTestResults);
  return [
    renderTitle("Tests", report.test_summary, "run in an emulator on the CPU, not on a GPU"),
    h(
      ".toolbar",
      renderSearchBox("Search tests", filter.q, (q) => update({ q })),
    ),
    results,
  ];
}
