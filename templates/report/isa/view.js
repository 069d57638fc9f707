// The ISA view: a listing with its pressure curve, beside the source, the flow graph or another listing.
// The address holds the selected `row` of the cell's listing, the source `file` and `line`, and the search `q`.

const formatSide = (cell) =>
  cell.isBaseline
    ? `Baseline, ${formatTarget(cell)}`
    : formatTarget(cell) + (cell.variant === "default" ? "" : ` · ${cell.variant}`);

async function renderIsaView(parameters) {
  const cell = report.cellById.get(parameters.cell);
  if (!cell) return null;
  const functions = cell.code?.functions ?? [];
  const entry = parameters.name ? findFunction(cell, parameters.name) : functions[0];
  if (!entry) {
    const reason = report.codes
      ? (cell.code.error ?? "The binary has no such function.")
      : "Run `clforge report` to add the ISA.";
    return [
      renderTitle(parameters.name ?? "ISA", renderLink(getCellHash(cell), cell.id)),
      renderEmpty(renderInlineCode(reason)),
    ];
  }
  const { name } = entry,
    kernel = cell.kernels.find((candidate) => candidate.name === name);
  const siblings = report.cells
    .filter((other) => other.program === cell.program && hasListing(other, name))
    .sort(compareTargets);
  const comparable = new Map(
    [["baseline", cell.baseline], ...siblings.map((other) => [other.id, other])].filter(
      ([, other]) => entry.code != null && other !== cell && hasListing(other, name),
    ),
  );
  const besideOptions = [
    ...(entry.code == null
      ? []
      : [
          ["", "Source"],
          ["flow-graph", "Flow graph"],
        ]),
    ...(entry.live_registers == null ? [] : [["live-registers", `Live registers from ${cell.toolchain}`]]),
    ...(entry.flow_graph == null ? [] : [["vendor-graph", `Flow graph from ${cell.toolchain}`]]),
    ...[...comparable].map(([key, other]) => [
      key,
      formatSide(other) + (findFunction(other, name).code === entry.code ? " (same code)" : ""),
    ]),
  ];
  const [beside] = besideOptions.find(([key]) => key === parameters.beside) ?? besideOptions[0];
  const listing = entry.code == null ? null : await loadListing(cell, name);

  const view = { row: 0, navigate: (changes) => navigate(makeHash("isa", { ...parseHash()[1], name, ...changes })) };
  const changeTarget = async (id) => {
    const { row, file, line } = parseHash()[1];
    const otherRow =
      listing &&
      findCorrespondingRow(listing, +row || 0, await loadListing(report.cellById.get(id), name), { file, line: +line });
    view.navigate({ cell: id, row: otherRow, other_row: null, beside: beside === id ? cell.id : beside });
  };
  const toolbar = h(
    ".toolbar",
    renderSelect(
      "Function",
      functions.map((other) => [other.name, formatFunction(other.name)]),
      name,
      (other) => navigate(getIsaHash(cell, other, { beside })),
    ),
    renderSelect(
      "Target",
      getUnique([...siblings, cell]).map((other) => [other.id, formatSide(other)]),
      cell.id,
      changeTarget,
    ),
    renderSelect("Beside", besideOptions, beside, (other) => view.navigate({ beside: other, other_row: null })),
  );
  const title = renderIsaTitle(cell, name, kernel);
  const vendorPane =
    beside === "live-registers"
      ? createRgaRegistersPane(await loadBlob(entry.live_registers))
      : beside === "vendor-graph"
        ? createRgaFlowPane(await loadBlob(entry.flow_graph))
        : null;
  if (!listing) return [title, toolbar, h(".card.pane", vendorPane.element)];

  // A jump stays in this listing. A call links to the callee's listing, if the report has one.
  view.renderDestination = (text, row, owner = cell) => {
    if (row != null)
      return h(
        "a",
        { href: makeHash("isa", { ...parseHash()[1], ...layout.getParameters(row) }), "data-jump": row, tabindex: -1 },
        text,
      );
    return hasListing(owner, text) && !owner.isBaseline
      ? h("a", { href: getIsaHash(owner, text), tabindex: -1 }, formatFunction(text))
      : formatFunction(text);
  };
  const layout = comparable.has(beside)
    ? await createComparisonLayout(cell, comparable.get(beside), name, view, parameters)
    : createListingLayout(
        listing,
        kernel,
        view,
        parameters,
        vendorPane ?? (beside ? createFlowPane : createSourcePane)(listing, view),
      );
  let matches = new Set();

  const list = createVirtualList({
    label: "Instructions",
    count: layout.rowCount,
    renderRow: layout.renderRow,
    getRowState: (row) => ({ current: row === view.row, found: matches.has(row), related: layout.isRelated?.(row) }),
    getCurrent: () => view.row,
    onmove: (row) => view.select(row),
  });
  view.select = (row, location) => {
    Object.assign(view, { row, location });
    layout.update();
    updateHash(layout.getParameters(row, view.location));
    list.reveal(row);
  };
  addListingListeners(list.element, view);
  list.element.dataset.autofocus = "";
  const finder = createFinder(view, parameters.q, (query) => {
    const rows = layout.search(query);
    matches = new Set(rows);
    list.redraw();
    return rows;
  });
  toolbar.append(finder.element);
  title.append(renderExportButtons(listing, `${cell.id}.${name}.s`));
  const onMount = () => {
    view.select(...layout.initialSelection);
    finder.start(parameters.row == null);
  };
  return [title, toolbar, Object.assign(layout.wrap(list.element), { onMount })];
}

function renderIsaTitle(cell, name, kernel) {
  if (!kernel)
    return renderTitle(formatFunction(name), renderLink(getCellHash(cell), cell.id), "a function that kernels call");
  return renderTitle(
    renderLink(getKernelHash(cell, name), formatFunction(name)),
    renderLink(getCellHash(cell), cell.id),
    `${formatNumber(kernel.arch_vgprs)} VGPRs`,
    kernel.agprs && `${kernel.agprs} AGPRs`,
    `${formatNumber(kernel.sgprs)} SGPRs`,
    kernel.occupancy != null &&
      h("span", { title: kernel.explanation?.summary }, `occupancy ${kernel.occupancy} of ${cell.gpu.max_waves}`),
  );
}

function addListingListeners(element, view) {
  element.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && event.target === element && element.querySelector(".current a")?.click(),
  );
  element.addEventListener("click", (event) => {
    const row = event.target.closest("[data-row]")?.dataset.row,
      link = event.target.closest("a");
    if (row == null || (link ? event.ctrlKey || event.metaKey || event.shiftKey : !isRowClick(event))) return;
    view.select(+row);
    if (!link) return;
    // Back returns to this row, with the focus in the listing.
    event.preventDefault();
    saveViewState(element);
    if (!link.dataset.jump) return (location.hash = link.hash);
    history.pushState(null, "");
    view.select(+link.dataset.jump);
    flushHash(); // Back renders the view again only if the two entries differ.
  });
}

const parseRow = (text, listing) => clamp(parseInt(text) || 0, 0, listing.texts.length - 1);

// A layout maps the rows of the list to content and to the address, and wraps the list in its panes.
function createListingLayout(listing, kernel, view, parameters, sidePane) {
  const registerFiles = Object.keys(REGISTER_FILES).filter((file) => listing.live[file]);
  const registerFile = registerFiles.includes(parameters.live) ? parameters.live : "vgprs";
  const counts = listing.live[registerFile],
    peak = getMax(counts ?? []);
  const chart = createPressureChart(listing, registerFile, kernel, (row) => view.select(row));
  const blockStarts = new Set(listing.blocks.map((block) => block.start));
  const renderRow = (row) => {
    const stack = listing.stacks[row];
    return h(
      `.line${row && blockStarts.has(row) ? ".block-start" : ""}`,
      renderRowPrefix(listing, row),
      counts && renderPressureBar(counts[row], peak, `Live ${REGISTER_FILES[registerFile]}`),
      renderInstruction(listing, row, (text) => view.renderDestination(text, listing.jumps[row])),
      h(
        "span.origin",
        renderSpillMark(listing, row),
        stack.length > 0 && !isSameLine(stack[0], listing.stacks[row - 1]?.[0]) && formatShortLocation(stack[0]),
      ),
    );
  };
  const undecodedRows = [...listing.texts.keys()].filter((row) => listing.texts[row].startsWith("."));
  const heading = h(
    ".heading",
    formatCount(listing.texts.length, "instruction"),
    undecodedRows.length > 0 &&
      h(
        "button.worse",
        { onclick: () => view.select(findNext(undecodedRows, view.row)) },
        `${formatCount(undecodedRows.length, "word")} that LLVM cannot decode for this GPU`,
      ),
    registerFiles.length > 1 &&
      renderSelect(
        "Live",
        registerFiles.map((file) => [file, REGISTER_FILES[file]]),
        registerFile,
        (live) => view.navigate({ live }),
      ),
  );
  const location = parameters.file && { file: parameters.file, line: +parameters.line };
  const initialRow =
    parameters.row == null && location ? (findLineRows(listing, location)[0] ?? 0) : parseRow(parameters.row, listing);
  return {
    rowCount: listing.texts.length,
    initialSelection: [initialRow, location || undefined],
    renderRow,
    isRelated: (row) => view.location && listing.stacks[row].some((frame) => isSameLine(frame, view.location)),
    search: (query) => searchListing(listing, query),
    getParameters: (row, shown) => ({ row, file: shown?.file, line: shown?.line }),
    update() {
      sidePane.update();
      chart.update(view.row);
    },
    wrap: (list) => h(".card.workbench", chart.element, h(".panes", h(".pane", heading, list), sidePane.element)),
  };
}

async function createComparisonLayout(cell, other, name, view, parameters) {
  const cells = other.isBaseline ? [other, cell] : [cell, other],
    ownSide = cells.indexOf(cell);
  const sides = await Promise.all(
    cells.map(async (side) => ({ cell: side, title: formatSide(side), listing: await loadListing(side, name) })),
  );
  const comparison = createComparison(sides, view, Boolean(parameters.registers)),
    { pairs } = comparison;
  const [side, row] = parameters.other_row ? [1 - ownSide, parameters.other_row] : [ownSide, parameters.row];
  const initialRow = parseRow(row, sides[side].listing);
  // `other_row` identifies a pair that has no instruction of this cell; `row` is then the preceding one.
  const getParameters = (index) => {
    let ownIndex = index;
    while (ownIndex > 0 && pairs[ownIndex][ownSide] == null) ownIndex--;
    return {
      row: pairs[ownIndex][ownSide],
      other_row: pairs[index][ownSide] == null && pairs[index][1 - ownSide],
      file: null,
      line: null,
    };
  };
  return {
    ...comparison,
    rowCount: pairs.length,
    initialSelection: [pairs.findIndex((pair) => pair[side] === initialRow)],
    getParameters,
  };
}

// The row of `other` for `row` of `listing`: the aligned one, or else the nearest one of the same source line.
function findCorrespondingRow(listing, row, other, shownLocation) {
  const pairs = getAlignment([listing, other]),
    index = pairs.findIndex(([own]) => own === row);
  const aligned = pairs.findLast(([, otherRow], position) => position <= index && otherRow != null)?.[1] ?? 0;
  const location = shownLocation.file ? shownLocation : listing.stacks[row][0];
  const getDistance = (candidate) =>
    Math.abs(candidate - aligned) +
    (getOperation(other.texts[candidate]) === getOperation(listing.texts[row]) ? 0 : other.texts.length);
  return (location && getMinBy(findLineRows(other, location), getDistance)) ?? aligned;
}

// `search(query)` returns the matching rows in order.
function createFinder(view, initialQuery = "", search) {
  const status = h("span.muted.status", { role: "status" });
  let rows = [];
  const goToMatch = (direction) => {
    if (!rows.length) return;
    const row =
      direction < 0
        ? (rows.findLast((candidate) => candidate < view.row) ?? rows.at(-1))
        : findNext(rows, view.row + direction - 1);
    status.textContent = `${formatNumber(rows.indexOf(row) + 1)} of ${formatNumber(rows.length)}`;
    view.select(row);
  };
  const runSearch = (query, movesSelection) => {
    rows = search(query);
    status.textContent = query.trim() ? `${formatNumber(rows.length)} found` : "";
    updateHash({ q: query });
    if (movesSelection || rows.includes(view.row)) goToMatch(0);
  };
  const attributes = {
    placeholder: "v2, 0x1a4, a.cl:7, spill  ( / )",
    onkeydown: (event) => event.key === "Enter" && goToMatch(event.shiftKey ? -1 : 1),
  };
  const element = h(
    ".finder",
    renderSearchBox("Search the ISA", initialQuery, (query) => runSearch(query, true), attributes),
    h("button", { onclick: () => goToMatch(-1), "aria-label": "Previous match" }, "↑"),
    h("button", { onclick: () => goToMatch(1), "aria-label": "Next match" }, "↓"),
    status,
  );
  return { element, start: (movesSelection) => initialQuery && runSearch(initialQuery, movesSelection) };
}

function renderExportButtons(listing, fileName) {
  const save = () => {
    const href = URL.createObjectURL(new Blob([formatListing(listing)], { type: "text/plain" }));
    h("a", { href, download: fileName }).click();
    URL.revokeObjectURL(href);
  };
  const getLink = () => {
    flushHash();
    return location.href;
  };
  return h(
    ".buttons",
    renderCopyButton("Copy link", getLink),
    renderCopyButton("Copy listing", () => formatListing(listing)),
    h("button", { onclick: save }, "Save"),
  );
}
