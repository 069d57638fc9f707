// The live-register report and the flow graph that RGA or CodeXL wrote.

const MAX_RGA_BLOCK_LINES = 6;

// The report has a row such as `17 | 3 | vv^ | global_load_dword …` for each instruction.
function createRgaRegistersPane(text) {
  const lines = text.split(/\r?\n/);
  const counts = lines.map((line) => line.match(/^\s*\d+\s*\|\s*(\d+)\s*\|/)?.[1]).map((count) => count && +count);
  const peak = getMax(counts);
  const renderRow = (row) =>
    h(peak != null && counts[row] === peak ? ".line.found" : ".line", h("span.text", lines[row]));
  const list = createVirtualList({ label: "Live registers", count: lines.length, renderRow });
  const button =
    peak != null && h("button", { onclick: () => list.reveal(counts.indexOf(peak)) }, `Peak: ${peak} live VGPRs`);
  return { element: h(".pane", h(".heading", "As the vendor's tool counts them", button), list.element), update() {} };
}

function createRgaFlowPane(dot) {
  const nodes = [...dot.matchAll(/^\s*"([^"\n]+)"\s*\[\s*label\s*=\s*"((?:[^"\\]|\\.)*)"/gms)];
  const indexById = new Map(nodes.map(([, id], index) => [id, index]));
  const blocks = nodes.map(([, , label]) => {
    const lines = label
      .split(/\\[ln]|\r?\n/)
      .map((line) => line.trim())
      .filter(Boolean);
    const omittedCount = lines.length - MAX_RGA_BLOCK_LINES;
    return {
      successors: [],
      title: lines.slice(0, 60).join("\n"),
      lines: omittedCount > 1 ? lines.toSpliced(4, omittedCount, `… ${omittedCount} more`) : lines,
    };
  });
  for (const [, from, to] of dot.matchAll(/^\s*"([^"\n]+)"(?::\w+)?\s*->\s*"([^"\n]+)"/gm)) {
    if (indexById.has(to)) blocks[indexById.get(from)]?.successors.push(indexById.get(to));
  }
  const content = blocks.length ? drawFlowGraph(blocks).element : h("pre.log", dot);
  return {
    element: h(
      ".pane",
      h(".heading", `${formatCount(blocks.length, "block")}, as the vendor's tool found them`),
      content,
    ),
    update() {},
  };
}
