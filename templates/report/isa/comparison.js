// Two listings side by side.

let cachedAlignment;

function getAlignment(listings) {
  if (!listings.every((listing, side) => listing === cachedAlignment?.listings[side])) {
    const hasSource = listings.every((listing) => listing.sources.size);
    // Source text identifies a line after an edit has moved it. Without it, line numbers are not comparable.
    const getSide = (listing) => ({
      texts: listing.texts,
      sourceTexts: listing.stacks.map((stack) => (hasSource ? getSourceText(listing, stack[0]) : "")),
    });
    cachedAlignment = { listings, pairs: alignListings(...listings.map(getSide)) };
  }
  return cachedAlignment.pairs;
}

// `sides` have a `cell`, a `listing` and a `title`. The rows of `view` are the aligned pairs.
function createComparison(sides, view, countsRegisters) {
  const pairs = getAlignment(sides.map(({ listing }) => listing));
  const pairIndices = sides.map((_, side) => new Map(pairs.map((pair, index) => [pair[side], index])));
  const differences = pairs.map((pair) => {
    const [left, right] = pair.map((row, side) => sides[side].listing.texts[row]);
    if (left === right) return "";
    if (!left || !right || getOperation(left) !== getOperation(right)) return "operation";
    return countsRegisters || getInstructionShape(left) !== getInstructionShape(right) ? "operands" : "";
  });
  const renderSide = (row, side) => {
    if (row == null) return h(".line.absent");
    const { cell, listing } = sides[side],
      [location] = listing.stacks[row];
    const renderDestination = (name) => view.renderDestination(name, pairIndices[side].get(listing.jumps[row]), cell);
    return h(
      ".line",
      { title: formatInstruction(listing, row) },
      renderRowPrefix(listing, row),
      renderInstruction(listing, row, renderDestination),
      renderSpillMark(listing, row),
      location && h("span.origin", formatShortLocation(location)),
    );
  };
  const rowsOf = (kind) => [...differences.keys()].filter((index) => differences[index] === kind);
  const starts = [...differences.keys()].filter((index) => differences[index] && !differences[index - 1]);
  const renderHeading = ({ title, listing }) => {
    const spillCount = Object.keys(listing.spills).length;
    const facts = [
      formatCount(listing.texts.length, "instruction"),
      listing.live.vgprs && `peak ${getMax(listing.live.vgprs)} VGPRs`,
      spillCount && formatCount(spillCount, "spill"),
    ];
    return h(".heading", h("b", title), facts.filter(Boolean).join(" · "));
  };
  const sourceLines = h(".both.source-lines");
  const renderSourceLine = (row, side) => {
    const { listing } = sides[side],
      location = listing.stacks[row]?.[0];
    return h(
      ".line",
      location && [
        h("span.muted", formatShortLocation(location)),
        h("span.text", highlightTokens(getSourceText(listing, location), SOURCE_TOKENS)),
      ],
    );
  };
  const legend = starts.length
    ? [
        h("button", { onclick: () => view.select(findNext(starts, view.row)) }, "Next difference"),
        h(
          "span",
          `${formatNumber(rowsOf("operation").length + rowsOf("operands").length)} of ${formatCount(pairs.length, "row")} differ`,
        ),
        renderBadge("warning", `${formatNumber(rowsOf("operation").length)} in the operation`),
        renderBadge("note", `${formatNumber(rowsOf("operands").length)} in operands`),
      ]
    : h("span", countsRegisters ? "The code is the same." : "The code is the same, apart from any register numbers.");
  const checkbox = h("input", {
    type: "checkbox",
    checked: countsRegisters,
    "aria-label": "Count register numbers",
    onchange: () => view.navigate({ registers: checkbox.checked && "1" }),
  });
  return {
    pairs,
    renderRow: (index) => h(`.both.${differences[index] || "none"}-differs`, pairs[index].map(renderSide)),
    search: (query) =>
      getUnique(
        sides.flatMap(({ listing }, side) => searchListing(listing, query).map((row) => pairIndices[side].get(row))),
      ).sort((a, b) => a - b),
    update: () => setChildren(sourceLines, pairs[view.row].map(renderSourceLine)),
    wrap: (list) =>
      h(
        ".card.pane.comparison",
        h(".both.headings", sides.map(renderHeading)),
        list,
        sides.some(({ listing }) => listing.lines.length) && sourceLines,
        h("p.legend", legend, h("label", checkbox, "Count register numbers")),
      ),
  };
}
