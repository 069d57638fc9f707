// The source beside the listing. An inlined instruction belongs to its own line and to each call site.

// `view` has the selected `row`, the `location` that this pane shows, and `select(row, location)`.
function createSourcePane(listing, view) {
  const element = h(".pane.source");
  if (!listing.sources.size) {
    setChildren(
      element,
      h(".heading", "Source"),
      renderEmpty(
        renderInlineCode(`No source lines. ${listing.noLinesReason ?? "The build's sources have changed or moved."}`),
      ),
    );
    return { element, update() {} };
  }
  const summariesByFile = Map.groupBy(listing.lines, (summary) => summary.file);
  const peak = getMax(listing.live.vgprs ?? []);
  const hasSpills = listing.lines.some((summary) => summary.spill_store_count + summary.spill_reload_count);
  const selectLine = ({ file, line }) =>
    view.select(findNext(findLineRows(listing, { file, line }), view.row), { file, line });
  const selectFile = (file) => selectLine(summariesByFile.get(file)[0]);
  const filePicker = renderSelect(
    "File",
    [...listing.sources.keys()].map((file) => [file, file]),
    "",
    selectFile,
  );
  const callStack = h("span.call-stack");
  const columns = [
    ["gutter", "line"],
    ["count.muted", "instr", "Instructions"],
    ["bar", "live", "The most VGPRs that are live on this line"],
    ["count", "peak", "VGPRs that this line defines and that are live at the peak"],
    ...(hasSpills
      ? [
          ["count.wide", "stores", "Spill stores"],
          ["count.wide", "reloads", "Spill reloads"],
        ]
      : []),
  ];
  const header = h(
    ".line.columns",
    columns.map(([className, text, title]) => h(`span.${className}`, { title }, text)),
  );
  let shownFile, list;

  const createList = (file) => {
    const texts = listing.sources.get(file),
      summaries = summariesByFile.get(file);
    const summaryByLine = new Map(summaries.map((summary) => [summary.line, summary]));
    const renderCount = (className, count) => h(`span.count.${className}`, count > 0 && String(count));
    const renderRow = (index) => {
      const summary = summaryByLine.get(index + 1);
      return h(
        summary ? ".line.used" : ".line",
        { onclick: (event) => summary && isRowClick(event) && selectLine(summary) },
        h("span.gutter", String(index + 1)),
        renderCount("muted", summary?.instruction_count),
        renderPressureBar(summary?.max_live_vgprs, peak),
        renderCount("at-peak", summary?.live_vgprs_at_peak),
        hasSpills && [
          renderCount("wide.store", summary?.spill_store_count),
          renderCount("wide.reload", summary?.spill_reload_count),
        ],
        h("span.text", highlightTokens(texts[index].slice(0, 1000), SOURCE_TOKENS)),
      );
    };
    const onmove = (index, direction) => {
      const next =
        direction > 0
          ? (summaries.find(({ line }) => line > index) ?? summaries.at(-1))
          : (summaries.findLast(({ line }) => line <= index + 1) ?? summaries[0]);
      view.select(findLineRows(listing, next)[0], { file, line: next.line });
    };
    const created = createVirtualList({
      label: "Source",
      count: texts.length,
      renderRow,
      getRowState: (index) => ({ current: isSameLine(view.location, { file, line: index + 1 }) }),
      getCurrent: () => (view.location?.line ?? 0) - 1,
      onmove,
    });
    created.element.addEventListener(
      "keydown",
      (event) => event.key === "Enter" && view.location && selectLine(view.location),
    );
    return created;
  };

  const update = () => {
    const stack = listing.stacks[view.row],
      readable = stack.filter(({ file }) => listing.sources.has(file));
    if (!readable.some((location) => isSameLine(location, view.location))) {
      view.location = readable.find(({ file }) => file === shownFile) ?? readable.at(shownFile ? 0 : -1);
    }
    const renderFrame = (location) =>
      h(
        "button.chip",
        {
          onclick: () => view.select(view.row, location),
          disabled: !readable.includes(location),
          "aria-current": isSameLine(location, view.location) && "true",
          title: formatLocation(location),
        },
        formatShortLocation(location),
      );
    setChildren(
      callStack,
      stack.length
        ? intersperse(stack.toReversed().map(renderFrame), " › ")
        : "The compiler gave this instruction no line.",
    );
    const file =
      view.location?.file ??
      shownFile ??
      listing.stacks.find((frames) => listing.sources.has(frames.at(-1)?.file))?.at(-1).file ??
      listing.sources.keys().next().value;
    if (shownFile !== (shownFile = file)) {
      const previous = list?.element;
      list = createList(file);
      if (previous) previous.replaceWith(list.element);
      else element.append(list.element);
      filePicker.querySelector("select").value = file;
      if (!view.location) list.reveal(summariesByFile.get(file)[0].line - 1);
    }
    if (view.location) list.reveal(view.location.line - 1);
    else list.redraw();
  };
  setChildren(element, h(".heading", filePicker, callStack), header);
  return { element, update };
}

const findLineRows = (listing, location) =>
  [...listing.stacks.keys()].filter((row) => listing.stacks[row].some((frame) => isSameLine(frame, location)));
