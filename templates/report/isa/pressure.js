// The curve of live registers along a function, with its loops and spills.

const REGISTER_FILES = { vgprs: "VGPRs", sgprs: "SGPRs", agprs: "AGPRs" };
const MAX_CHART_COLUMNS = 1200;

// `onselect(row)` is called for a click. `kernel` is undefined for a function that a kernel calls.
function createPressureChart(listing, registerFile, kernel, onselect) {
  const counts = listing.live[registerFile],
    name = REGISTER_FILES[registerFile],
    rowCount = listing.texts.length;
  if (!counts)
    return {
      element: h("p.heading.wrapped", renderInlineCode(`The live registers are unknown. ${listing.unknown_reason}`)),
      update() {},
    };
  const peak = getMax(counts),
    peakRow = counts.indexOf(peak);
  const allocated = kernel?.[registerFile === "vgprs" ? "arch_vgprs" : registerFile];
  const limit = kernel?.explanation?.limits.find(({ resource }) => resource === registerFile);
  const ceiling = kernel?.agprs && registerFile === "vgprs" ? null : limit?.ceiling; // AGPRs count against it too
  const top = Math.max(peak, allocated ?? 0, 1) * 1.05;

  // A column shows the maximum of its rows, so that no peak or spill is lost.
  const columnCount = Math.min(rowCount, MAX_CHART_COLUMNS),
    getColumn = (row) => Math.floor((row * columnCount) / rowCount);
  const columnRows = [];
  counts.forEach((count, row) => {
    if (!(count <= counts[columnRows[getColumn(row)]])) columnRows[getColumn(row)] = row;
  });
  const getY = (count) => 100 - (100 * count) / top;
  const renderPath = (className, d) => d && createSvgElement("path", { class: className, d });
  const renderLevel = (className, count) => count != null && renderPath(className, `M0 ${getY(count)}H${columnCount}`);
  const renderTicks = (className, rows, y, height) =>
    renderPath(
      className,
      getUnique(rows.map(getColumn))
        .map((x) => `M${x} ${y}h1v${height}h-1z`)
        .join(""),
    );
  const spillRows = Object.keys(listing.spills)
    .map(Number)
    .filter((row) => listing.spills[row].startsWith("SGPR") === (registerFile === "sgprs"));
  const { store: stores = [], reload: reloads = [] } = Object.groupBy(spillRows, (row) => getSpillKind(listing, row));
  const loopRows = listing.blocks
    .filter((block) => block.loop_depth)
    .flatMap(({ start, end }) => Array.from({ length: end - start }, (_, index) => start + index));
  const plot = createSvgElement(
    "svg",
    {
      viewBox: `0 0 ${columnCount} ${spillRows.length ? 124 : 100}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `Live ${name} along the code, at most ${peak}`,
    },
    renderTicks("loops", loopRows, 0, 100),
    renderPath(
      "curve",
      `M0 100${columnRows.map((row, x) => `V${getY(counts[row]).toFixed(1)}H${x + 1}`).join("")}V100Z`,
    ),
    renderLevel("allocated", allocated),
    renderLevel("ceiling", ceiling),
    renderTicks("store", stores, 103, 9),
    renderTicks("reload", reloads, 114, 9),
  );

  const cursor = h("i.cursor", { hidden: true }),
    readout = h("span.readout");
  let currentRow = -1;
  const describeRow = (row) =>
    row < 0
      ? ""
      : [
          `${counts[row]} live at ${formatOffset(listing.offsets[row])}`,
          ...listing.stacks[row].slice(0, 1).map(formatShortLocation),
        ].join(" · ");
  const getPointerRow = (event) => {
    const { left, width } = plot.getBoundingClientRect();
    return columnRows[clamp(Math.floor(((event.clientX - left) / width) * columnCount), 0, columnCount - 1)];
  };
  const listeners = {
    onclick: (event) => onselect(getPointerRow(event)),
    onpointermove: (event) => (readout.textContent = describeRow(getPointerRow(event))),
    onpointerleave: () => (readout.textContent = describeRow(currentRow)),
  };
  const renderKey = (className, text) => h("span", h(`i.key.${className}`), text);
  const renderSpillButton = (kind, rows) =>
    rows.length > 0 &&
    h(
      "button",
      { onclick: () => onselect(findNext(rows, currentRow)) },
      h(`i.key.${kind}`),
      formatCount(rows.length, `spill ${kind}`),
    );
  const legend = h(
    "p.legend",
    h(
      "button",
      { onclick: () => onselect(peakRow), title: "Go to the peak" },
      h("i.key.curve"),
      `Peak: ${peak} live ${name}`,
    ),
    renderSpillButton("store", stores),
    renderSpillButton("reload", reloads),
    allocated != null && renderKey("allocated", `${allocated} allocated`),
    ceiling != null && renderKey("ceiling", `${ceiling} for ${kernel.explanation.next_waves} waves`),
    loopRows.length > 0 && renderKey("loops", "loops"),
    readout,
  );
  const update = (row) => {
    readout.textContent = describeRow((currentRow = row));
    cursor.hidden = false;
    cursor.style.left = `${(100 * (row + 0.5)) / rowCount}%`;
  };
  return { element: h(".pressure", h(".plot", listeners, plot, cursor), legend), update };
}

// A bar with a number, for a row of the listing or the source.
const renderPressureBar = (count, peak, title) =>
  h(
    count === peak ? "span.bar.peak" : "span.bar",
    count != null && { style: `--fill:${(100 * count) / (peak || 1)}%`, title },
    count != null && String(count),
  );
