// Grids with a column for each target and host width.

const REGRESSION_SYMBOL = "▼";
const MAX_INITIAL_MATRIX_CELLS = 1800;

const getRowKey = (cell) => getProgramKey(cell) + (report.toolchainsPerSlot > 1 ? cell.toolchain : "");

// `rows` have a `name`, an `href` and `items`. Each item has a `cell`, and `renderItem` returns its link.
function renderTargetGrid(rows, renderItem, legend) {
  const getColumnKey = (cell) => `${cell.target} ${cell.bits}`;
  const cells = rows.flatMap((row) => row.items.map((item) => item.cell));
  const columns = getGroups(cells, getColumnKey)
    .map(([cell]) => cell)
    .sort(compareTargets);
  const getRuns = (getName) =>
    columns.reduce((runs, cell) => {
      if (runs.at(-1)?.name === getName(cell)) runs.at(-1).span++;
      else runs.push({ name: getName(cell), span: 1, cell });
      return runs;
    }, []);
  const targets = getRuns((cell) => cell.target);
  const hasUprightLabels = targets.length * 64 > Math.min(innerWidth, 1350) - 290;
  const renderHead = () =>
    h(
      "thead",
      h(
        "tr.families",
        h("td"),
        getRuns((cell) => cell.gpu.family).map(({ name, span }) => h("th", { colspan: span }, h("span", name))),
      ),
      h(
        "tr.targets",
        h("td"),
        targets.map(({ name, span, cell }) =>
          h(
            hasUprightLabels ? "th.upright" : "th",
            { colspan: span, scope: "col", title: formatProducts(cell.gpu) },
            h("span", name),
          ),
        ),
      ),
      report.widths.length > 1 &&
        h(
          "tr.widths",
          h("td", "bits"),
          columns.map((cell) => h("th", String(cell.bits))),
        ),
    );
  const renderRow = ({ name, href, items }) => {
    const itemsByColumn = Map.groupBy(items, (item) => getColumnKey(item.cell));
    return h(
      "tr",
      h("th", { scope: "row", title: name }, href ? renderLink(href, name) : name),
      columns.map((column) => h("td", itemsByColumn.get(getColumnKey(column))?.map(renderItem))),
    );
  };
  const renderPage = (page) => {
    const grid = h(
      "table.matrix",
      { onkeydown: handleGridKey, onfocusin: moveTabStop, style: `--columns:${columns.length}` },
      renderHead(),
      h("tbody", page.map(renderRow)),
    );
    grid.querySelector("td a").tabIndex = 0;
    return h(
      ".card",
      h(".matrix-frame", grid),
      legend &&
        h(
          "p.legend",
          legend.map(([tone, symbol, meaning]) => h("span", renderBadge(tone, symbol), " ", meaning)),
        ),
    );
  };
  const pageSize = Math.max(10, Math.floor(MAX_INITIAL_MATRIX_CELLS / columns.length));
  const focusKey = history.state?.focusKey;
  const focusedRow = focusKey
    ? rows.findIndex((row) => row.items.some((item) => getCellHash(item.cell) === focusKey))
    : -1;
  return renderPaginated(rows, pageSize, renderPage, Math.max(pageSize, focusedRow + 1));
}

// `metric` is an element of METRICS, or undefined for the status.
function renderMatrix(cells, metric) {
  const getRank = (cell) => (getTone(cell) === "error" ? 3 : hasRegressed(cell) ? 2 : +(getTone(cell) === "warning"));
  const rows = getGroups(cells, getRowKey).map((group) => ({
    name: formatProgram(group[0]) + (report.toolchainsPerSlot > 1 ? ` · ${group[0].toolchain}` : ""),
    href: makeHash("kernels", { program: group[0].program }),
    items: group.map((cell) => ({ cell })),
    rank: getMax(group.map(getRank)),
  }));
  const maxValue = metric && getMax(cells.map(metric.getValue));
  const renderItem = ({ cell }) => {
    const tone = getTone(cell),
      value = metric?.getValue(cell);
    const regressions = cell.changes.filter((change) => change.regression).map((change) => change.description);
    const title = [
      `${cell.id}: ${formatStatus(cell)}`,
      cell.findings.length && formatCount(cell.findings.length, "finding"),
      formatList(regressions, 3),
    ]
      .filter(Boolean)
      .join(", ");
    const attributes = {
      href: getCellHash(cell),
      title,
      "aria-label": title + (value == null ? "" : `, ${metric.format(value)}`),
      tabindex: -1,
    };
    if (tone === "error") return h("a.error", attributes, TONE_SYMBOLS.error);
    if (value == null)
      return regressions.length
        ? h("a.regressed", attributes, REGRESSION_SYMBOL)
        : h(`a.${tone}`, attributes, TONE_SYMBOLS[tone]);
    const heat = metric.isLowerWorse ? 1 - value / cell.gpu.max_waves : value / (maxValue || 1);
    return h(
      regressions.length ? "a.heat.regressed" : "a.heat",
      { ...attributes, style: `--heat:${Math.round(heat * 60)}%` },
      metric.format(value),
    );
  };
  const legend = [
    ["good", TONE_SYMBOLS.good, "passed"],
    ["warning", TONE_SYMBOLS.warning, "passed with warnings"],
    ["error", TONE_SYMBOLS.error, "not passed"],
  ];
  if (report.baseline) legend.push(["regressed", REGRESSION_SYMBOL, "worse than the baseline"]);
  return renderTargetGrid(
    rows.sort((a, b) => b.rank - a.rank),
    renderItem,
    !metric && legend,
  );
}

// A grid is a single tab stop; the arrow keys move the focus inside it.
function moveTabStop({ currentTarget: grid, target }) {
  if (!target.matches("td a")) return;
  grid.querySelector("td a[tabindex='0']").tabIndex = -1;
  target.tabIndex = 0;
}

function handleGridKey(event) {
  const [columnStep, rowStep] =
    { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
  const start = event.target.closest("td");
  if (columnStep == null || !start || event.altKey || event.metaKey) return;
  event.preventDefault();
  const { rows } = start.closest("tbody");
  for (let distance = 1; ; distance++) {
    const next =
      rows[start.parentNode.sectionRowIndex + rowStep * distance]?.cells[start.cellIndex + columnStep * distance];
    if (!next?.matches("td")) return;
    if (next.firstChild) return next.firstChild.focus();
  }
}
