// The changes since the baseline.

// `getCells` returns the cells to show for a change.
function renderChangeTable(changes, getCells) {
  const renderRow = (change) => {
    const cells = getCells(change).toSorted(compareTargets);
    const comparable = cells.find(
      (cell) => hasListing(cell, change.kernel) && hasListing(cell.baseline, change.kernel),
    );
    const name = change.kernel && formatFunction(change.kernel);
    const spec = `${change.regression ? "b.worse" : "span"}${change.what === "arguments" ? "" : ".nowrap"}`;
    return [
      h("span.nowrap", formatProgram(change)),
      name && change.new != null ? renderLink(getKernelHash(change, change.kernel), name) : name,
      h(".prose", h(spec, change.description.replace(" -> ", " → ")), change.reason && renderNote(change.reason)),
      cells.length ? renderChips(cells, { limit: 4 }) : change.where,
      comparable &&
        h("a.nowrap", { href: getIsaHash(comparable, change.kernel, { beside: "baseline" }) }, "Compare ISA"),
    ];
  };
  return renderPaginated(changes, 100, (page) =>
    renderTable(["Program", "Kernel", "Change", "Targets", ""], page.map(renderRow)),
  );
}

function renderChangeResults({ q }) {
  const query = parseQuery(q),
    matches = createWordMatcher(query);
  const oldCellById = new Map(report.baseline.cells.map((cell) => [cell.id, cell]));
  const getMatchingIds = (change) =>
    change.cells.filter((id) => {
      const { target } = report.cellById.get(id) ?? oldCellById.get(id);
      return (
        matchesGpu(query, target) &&
        matches(() => `${formatProgram(change)} ${change.kernel ?? ""} ${change.description} ${id} ${target}`)
      );
    });
  const changes = report.baseline.changes.filter((change) => getMatchingIds(change).length);
  if (!changes.length) return renderEmpty(q ? "Nothing matches." : "Nothing has changed.");
  const getCells = (change) => getMatchingIds(change).flatMap((id) => report.cellById.get(id) ?? []);
  return [...Map.groupBy(changes, (change) => (change.regression ? "Regressions" : "Other changes"))].map(
    ([title, group]) => renderSection(renderCountedTitle(title, group.length), renderChangeTable(group, getCells)),
  );
}

function renderChangesView(filter) {
  if (!report.baseline) return null;
  const [results, update] = createFilteredResults(filter, renderChangeResults);
  const { name, cells, summary } = report.baseline;
  return [
    renderTitle(
      "Changes",
      `Since ${name}, built with ${getUnique(cells.map((cell) => cell.toolchain)).join(", ")}`,
      summary,
    ),
    h(
      ".toolbar",
      renderSearchBox("Search changes", filter.q, (q) => update({ q })),
    ),
    results,
  ];
}
