// Findings, each once for all cells.

const MAX_SPILL_LINES = 4;

function renderExcerpt({ excerpt, excerpt_error: error, line: currentLine }) {
  if (error) return renderNote(renderInlineCode(error));
  const renderLine = ([line, text]) =>
    h(
      line === currentLine ? "span.line.current" : "span.line",
      h("span.gutter", String(line)),
      highlightTokens(text, SOURCE_TOKENS),
    );
  return excerpt.length > 0 && h("pre.excerpt", { tabindex: 0 }, excerpt.map(renderLine));
}

// On the page of one `cell`, `message` is that cell's version of the finding.
function renderFinding(finding, { cell, message, isExpanded } = {}) {
  const rule = report.rules?.[finding.rule];
  const renderCells = (cells) =>
    isExpanded
      ? [...Map.groupBy(cells, formatProgram)].map(([name, group]) =>
          h("p.hits", h("span.muted", name), renderChips(group, { limit: 100 })),
        )
      : h(
          "p.hits",
          h("span.muted", formatList(getUnique(cells.map((member) => member.program)), 4)),
          renderChips(cells, { limit: 10 }),
        );
  const kernelCell = (cell ? [cell] : finding.cells).find((member) => member.kernelNames.includes(finding.kernel));
  const hasVersions = !cell && finding.messages.length > 1;
  const facts = [
    h("code", finding.rule),
    finding.file && h("code", formatLocation(finding)),
    kernelCell && renderLink(getKernelHash(kernelCell, finding.kernel), `kernel ${formatFunction(finding.kernel)}`),
    hasVersions && !isExpanded && "the numbers differ by target",
  ];
  const formatStepLocation = (step) =>
    step.file === finding.file && step.line ? `line ${step.line}` : formatLocation(step);
  return h(
    `article.card.finding.${finding.severity}`,
    h(
      "h3",
      renderBadge(finding.severity, finding.severity),
      " ",
      renderLink(makeHash("finding", { id: finding.id }), message ?? finding.message),
    ),
    h("p.muted", intersperse(facts.filter(Boolean), " · ")),
    renderExcerpt(finding),
    finding.trace.map((step) => h("p.step", h("code.muted", formatStepLocation(step)), " · ", step.message)),
    finding.rule === "spills" && hasListing(kernelCell, finding.kernel) && renderSpillLines(kernelCell, finding.kernel),
    isExpanded && rule?.why && h("p", h("b", "Why "), renderInlineCode(rule.why)),
    renderFix(finding.fix ?? rule?.fix),
    !cell &&
      (isExpanded && hasVersions
        ? finding.messages.map(([text, cells]) => h(".version", h("p", text), renderCells(cells)))
        : renderCells(finding.cells)),
  );
}

// The finding is at the kernel's definition. Only the ISA shows which lines spill.
function renderSpillLines(cell, name) {
  const container = h(
    "p.step",
    renderLink(getIsaHash(cell, name, { q: "spill" }), `The spills on ${formatTarget(cell)}`),
  );
  const getCount = (line) => line.spill_store_count + line.spill_reload_count;
  const renderLine = ({ file, line, spill_store_count: stores, spill_reload_count: reloads }) => [
    " · ",
    renderLink(getIsaHash(cell, name, { file, line }), h("code", formatShortLocation({ file, line }))),
    " ",
    [stores && formatCount(stores, "store"), reloads && formatCount(reloads, "reload")].filter(Boolean).join(", "),
  ];
  const appendLines = ({ lines }) =>
    container.append(
      h(
        "span",
        lines
          .filter(getCount)
          .sort((a, b) => getCount(b) - getCount(a))
          .slice(0, MAX_SPILL_LINES)
          .map(renderLine),
      ),
    );
  const blobIndex = findFunction(cell, name).lines;
  if (blobIndex != null) loadBlob(blobIndex).then(appendLines);
  return container;
}

function filterFindings(query) {
  const matches = createWordMatcher(query);
  return report.findings.filter((finding) =>
    finding.cells.some(
      (cell) =>
        matchesGpu(query, cell.target) && matches(() => `${getFindingKeywords(finding)} ${getCellKeywords(cell)}`),
    ),
  );
}

function renderFindingsView(filter) {
  const [results, update] = createFilteredResults(filter, ({ q, rule }) => {
    const findings = filterFindings(parseQuery(q)).filter((finding) => !rule || finding.rule === rule);
    if (!findings.length) return renderEmpty(report.findings.length ? "Nothing matches." : "There are no findings.");
    return renderPaginated(findings, 30, (page) => page.map((finding) => renderFinding(finding)));
  });
  const rules = [...Map.groupBy(report.findings, (finding) => finding.rule)].map(([rule, group]) => [
    rule,
    `${rule} (${formatNumber(group.length)})`,
  ]);
  return [
    renderTitle("Findings", "Worst first, each once for all targets"),
    h(
      ".toolbar",
      renderSearchBox("Search findings", filter.q, (q) => update({ q })),
      renderSelect("Rule", [["", "All"], ...rules], filter.rule, (rule) => update({ rule })),
    ),
    results,
  ];
}

function renderFindingView({ id }) {
  const finding = report.findings.find((candidate) => candidate.id === id);
  return (
    finding && [
      renderTitle(finding.rule, report.rules?.[finding.rule]?.summary, formatCount(finding.cells.length, "cell")),
      renderFinding(finding, { isExpanded: true }),
    ]
  );
}
