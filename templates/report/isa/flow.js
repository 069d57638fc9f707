// Flow graphs. Blocks are in code order, with forward edges on the right and back edges on the left.

const FLOW = { width: 330, lineHeight: 16, gap: 22, laneWidth: 12, maxLanesWidth: 120, maxLineLength: 43 };

// Each block has `lines` of text, `successors`, and optionally a `className`, a `title` and a `fill` from 0 to 1.
function drawFlowGraph(blocks, onselect) {
  const { width, lineHeight, gap } = FLOW;
  let height = gap / 2;
  const boxes = blocks.map(({ lines }) => {
    const box = { top: height, bottom: height + lines.length * lineHeight + 14 };
    height = box.bottom + gap;
    return box;
  });
  const edges = blocks.flatMap(({ successors }, from) =>
    successors.map((to) => ({ from, to, kind: to === from + 1 ? "next" : to > from ? "forward" : "back" })),
  );
  const laneCounts = Object.fromEntries(
    ["back", "forward"].map((kind) => [
      kind,
      assignLanes(
        edges.filter((edge) => edge.kind === kind),
        blocks.length,
      ),
    ]),
  );
  const getLaneOffset = (kind, lane) =>
    FLOW.laneWidth + (lane + 1) * Math.min(FLOW.laneWidth, FLOW.maxLanesWidth / laneCounts[kind]);
  const renderEdge = ({ from, to, kind, lane }) => {
    const [side, direction] = kind === "forward" ? [width, 1] : [0, -1];
    const d =
      kind === "next"
        ? `M${width / 2} ${boxes[from].bottom}V${boxes[to].top}`
        : `M${side} ${boxes[from].bottom - 8}h${direction * getLaneOffset(kind, lane)}V${boxes[to].top + 8}H${side}`;
    return createSvgElement("path", { class: `edge ${kind}`, d });
  };
  const truncate = (text) => (text.length > FLOW.maxLineLength ? `${text.slice(0, FLOW.maxLineLength - 1)}…` : text);
  const nodes = blocks.map(({ lines, className = "", title, fill }, index) => {
    const { top, bottom } = boxes[index];
    return createSvgElement(
      "g",
      { class: `block ${className}`, onclick: () => onselect?.(index) },
      title && createSvgElement("title", title),
      createSvgElement("rect", { y: top, width, height: bottom - top, rx: 6 }),
      fill > 0 && createSvgElement("path", { class: "fill", d: `M10 ${bottom - 5}h${fill * (width - 20)}` }),
      lines.map((line, lineIndex) =>
        createSvgElement("text", { x: 10, y: top + (lineIndex + 1) * lineHeight + 1 }, truncate(line)),
      ),
    );
  });
  const [left, right] = ["back", "forward"].map((kind) => getLaneOffset(kind, laneCounts[kind]));
  const arrowhead = createSvgElement(
    "marker",
    { id: "arrowhead", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
    createSvgElement("path", { d: "M0 0L8 4L0 8Z" }),
  );
  const svg = createSvgElement(
    "svg",
    { class: "flow", width: left + width + right, viewBox: `${-left} 0 ${left + width + right} ${height}` },
    arrowhead,
    edges.map(renderEdge),
    nodes,
  );
  return { element: h(".graph", { tabindex: 0, role: "region", "aria-label": "Flow graph" }, svg), nodes };
}

// Gives each edge a lane outside the shorter edges that it overlaps. Returns the number of lanes.
function assignLanes(edges, blockCount) {
  const laneCounts = new Uint16Array(2 * blockCount); // for the top and the bottom of each block
  for (const edge of edges.toSorted((a, b) => Math.abs(a.to - a.from) - Math.abs(b.to - b.from))) {
    const ends = [2 * edge.from + 1, 2 * edge.to];
    const span = laneCounts.subarray(Math.min(...ends), Math.max(...ends) + 1);
    edge.lane = getMax(span);
    span.fill(edge.lane + 1);
  }
  return getMax(laneCounts) ?? 0;
}

function createFlowPane(listing, view) {
  const peak = getMax(listing.live.vgprs ?? []),
    loopHeaders = new Set(listing.loops.map((loop) => loop.header));
  const blocks = listing.blocks.map(({ start, end, successors, loop_depth: depth }, index) => {
    const rows = Array.from({ length: end - start }, (_, offset) => start + offset);
    const live = getMax(listing.live.vgprs?.slice(start, end) ?? []),
      spillCount = rows.filter((row) => listing.spills[row]).length;
    const locations = rows.flatMap((row) => listing.stacks[row].slice(-1)),
      lines = locations.map(({ line }) => line);
    const [firstLine, lastLine] = [getMin(lines), getMax(lines)];
    const source =
      locations.length &&
      formatShortLocation({ ...locations[0], line: firstLine === lastLine ? firstLine : `${firstLine}–${lastLine}` });
    const loop = depth && `${loopHeaders.has(index) ? "loop" : "in loop"}${depth > 1 ? `, depth ${depth}` : ""}`;
    const callees = getUnique(rows.flatMap((row) => listing.calls[row] ?? []));
    const textLines = [
      [getBlockName(listing, index), loop, source],
      [
        `${formatNumber(rows.length)} instr`,
        live != null && `${live} live VGPRs`,
        spillCount && formatCount(spillCount, "spill"),
      ],
      [callees.length && `calls ${callees.map(formatFunction).join(", ")}`],
    ];
    return {
      successors,
      fill: live / peak,
      className: `${depth ? "in-loop" : ""} ${spillCount ? "spilling" : ""}`,
      lines: textLines.map((parts) => parts.filter(Boolean).join(" · ")).filter(Boolean),
    };
  });
  let current;
  const selectBlock = (index) => view.select(listing.blocks[clamp(index, 0, blocks.length - 1)].start);
  const { element, nodes } = drawFlowGraph(blocks, selectBlock);
  element.addEventListener("keydown", (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1, Home: -blocks.length, End: blocks.length }[event.key];
    if (!step) return;
    event.preventDefault();
    selectBlock(current + step);
  });
  const update = () => {
    nodes[current]?.classList.remove("current");
    current = listing.blocks.findLastIndex(({ start }) => start <= view.row);
    nodes[current].classList.add("current");
    const [box, frame] = [nodes[current], element].map((node) => node.getBoundingClientRect());
    if (box.top < frame.top || box.bottom > frame.bottom) element.scrollTop += box.top - frame.top - frame.height / 3;
  };
  const heading = h(
    ".heading",
    `${formatCount(blocks.length, "block")}, ${formatCount(listing.loops.length, "loop")}. Back edges are on the left.`,
  );
  return { element: h(".pane", heading, element), update };
}
