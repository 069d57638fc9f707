// One kernel on all targets.

const MAX_VGPRS = 256;
const MAX_SGPRS = 108; // the addressable SGPRs, VCC and the other reserved registers
const MAX_PRESSURE_LINES = 12;
const getLdsLimit = (gpu) =>
  getMin([gpu.lds_bytes, ...report.runtimes.map((runtime) => gpu.runtimes[runtime]?.lds_bytes)]);
const getScratchLimit = (gpu, kernel) =>
  (gpu.scratch_bytes * gpu.wave_sizes[0]) / (kernel.wave_size || gpu.wave_sizes[0]);

// Names the limiting resources, and the reduction that reaches the next occupancy level.
function renderOccupancyLimits({ explanation, vgprs, arch_vgprs: archVgprs }) {
  if (!explanation) return "–";
  if (!explanation.limits.length) return h("span.muted", "the GPU's maximum");
  const names = { vgprs: vgprs === archVgprs ? "VGPRs" : "VGPRs + AGPRs", sgprs: "SGPRs", lds_bytes: "LDS" };
  const renderLimit = ({ resource, used, ceiling }) =>
    ceiling == null
      ? h("p.nowrap", names[resource] ?? "work-group size")
      : h(
          "p.nowrap",
          h("b", names[resource]),
          `: ${formatNumber(used - ceiling)} ${resource === "lds_bytes" ? "B less" : "fewer"}`,
        );
  return h(
    "div",
    { title: explanation.summary },
    explanation.limits.map(renderLimit),
    explanation.next_waves && h("p.muted.nowrap", `for ${explanation.next_waves} waves`),
  );
}

// Each row has a `cell`, one of its kernels, and the `label` for the column `labelTitle`.
function renderResourceTable(labelTitle, rows) {
  const [maxSpills, maxCodeBytes] = ["vgpr_spills", "code_bytes"].map((field) =>
    getMax(rows.map(({ kernel }) => kernel[field])),
  );
  const renderUsage = (value, limit, format = formatNumber) =>
    renderMeter(value, limit, [format(value), h("span.muted", ` / ${format(limit)}`)], value > limit ? "error" : "");
  const renderRow = ({ cell, kernel, label }) => [
    label,
    [renderUsage(kernel.arch_vgprs, MAX_VGPRS), kernel.agprs > 0 && h("p.muted.nowrap", `+ ${kernel.agprs} AGPRs`)],
    renderUsage(kernel.sgprs, MAX_SGPRS),
    renderUsage(kernel.lds_bytes, getLdsLimit(cell.gpu), formatBytes),
    [
      renderUsage(kernel.scratch_bytes, getScratchLimit(cell.gpu, kernel), formatBytes),
      kernel.dynamic_stack && renderNote("+ stack"),
    ],
    [
      renderMeter(kernel.vgpr_spills, maxSpills, formatNumber(kernel.vgpr_spills), "error"),
      kernel.sgpr_spills > 0 && h("p.muted.nowrap", `+ ${kernel.sgpr_spills} SGPRs`),
    ],
    renderMeter(kernel.code_bytes, maxCodeBytes, formatBytes(kernel.code_bytes)),
    renderMeter(
      kernel.occupancy,
      cell.gpu.max_waves,
      [
        formatNumber(kernel.occupancy),
        h("span.muted", ` / ${cell.gpu.max_waves}`, kernel.wave_size && ` · wave${kernel.wave_size}`),
      ],
      kernel.occupancy * 2 < cell.gpu.max_waves ? "warning" : "good",
    ),
    renderOccupancyLimits(kernel),
    findFunction(cell, kernel.name) && renderLink(getIsaHash(cell, kernel.name), "ISA"),
  ];
  return renderTable(
    [labelTitle, "VGPRs", "SGPRs", "LDS", "Scratch", "Spills", "Code", "Occupancy", "Limited by", ""],
    rows.map(renderRow),
    "resources",
  );
}

async function renderKernelView({ program, variant, name, cell: selectedId }) {
  const cells = (report.cellsByProgram.get(getProgramKey({ program, variant })) ?? []).toSorted(compareTargets);
  const instances = cells.flatMap((cell) =>
    cell.kernels.filter((kernel) => kernel.name === name).map((kernel) => ({ cell, kernel })),
  );
  if (!instances.length) return null;
  const groupInstances = (getKey) =>
    getGroups(instances, (instance) => JSON.stringify(getKey(instance))).map((group) => ({
      ...group[0],
      cells: group.map(({ cell }) => cell),
    }));
  const rows = groupInstances(({ cell, kernel }) => [
    kernel,
    findFunction(cell, name)?.code,
    cell.gpu.max_waves,
    getLdsLimit(cell.gpu),
  ]);
  const listedRows = rows.filter(({ cell }) => hasListing(cell, name));
  const signatures = groupInstances(({ kernel }) => kernel.arguments);
  const findings = report.findings.filter(
    (finding) => finding.kernel === name && finding.cells.some((cell) => cells.includes(cell)),
  );
  const missingCells = cells.filter((cell) => !cell.kernelNames.includes(name));
  const { required_workgroup_size: requiredSize, max_workgroup_size: maxSize } = instances[0].kernel;
  const noListing = renderInlineCode(
    report.codes
      ? (cells[0].code.error ?? "There is no disassembly of this kernel.")
      : "Run `clforge report` to add the register pressure and the ISA.",
  );
  return [
    renderTitle(
      formatFunction(name),
      renderLink(makeHash("kernels", { program }), formatProgram(cells[0])),
      formatCount(instances.length, "cell"),
      requiredSize ? `work-groups of ${requiredSize.join(" × ")}` : maxSize && `work-groups of up to ${maxSize}`,
    ),
    findings.map((finding) => renderFinding(finding)),
    renderSection(
      "Resources",
      renderResourceTable(
        "Targets",
        rows.map((row) => ({ ...row, label: renderChips(row.cells, { limit: 5 }) })),
      ),
      renderNote(
        "Occupancy is in waves per SIMD. Scratch is per work-item. Bars without a limit are scaled to the largest value.",
      ),
      missingCells.length > 0 && h("p.hits", h("span.muted", "No such kernel on"), renderChips(missingCells)),
    ),
    renderSection(
      "Register pressure",
      listedRows.length ? await renderPressureSummary(listedRows, name, selectedId) : renderNote(noListing),
    ),
    listedRows.length > 0 && renderSection("Instruction mix", renderInstructionMix(listedRows, name)),
    renderSection(
      "Arguments",
      signatures.map(({ kernel, cells: group }) => [
        signatures.length > 1 && h("p", renderChips(group)),
        renderArguments(kernel),
      ]),
    ),
  ];
}

function renderArguments(kernel) {
  const renderRow = ({ name, type, kind, size }, index) => [
    h("code", name ?? "–"),
    String(index),
    h("code", type ?? "–"),
    kind.replaceAll("_", " "),
    formatNumber(size),
  ];
  return kernel.arguments.length
    ? renderTable(["Name", "Index", "Type", "Passed as", "#Bytes"], kernel.arguments.map(renderRow))
    : renderNote("The binary lists none.");
}

// The curve and the lines that cause the peak and the spills, for the selected or else the worst target.
async function renderPressureSummary(rows, name, selectedId) {
  const getCost = ({ cell, kernel }) => kernel.vgpr_spills + 1 - kernel.occupancy / cell.gpu.max_waves;
  const { cell, kernel } = rows.find((row) => row.cell.id === selectedId) ?? getMinBy(rows, (row) => -getCost(row));
  const listing = await loadListing(cell, name);
  const selectTarget = (id) => {
    updateHash({ cell: id });
    saveViewState(document.activeElement);
    renderCurrentView();
  };
  const chart = createPressureChart(listing, "vgprs", kernel, (row) => navigate(getIsaHash(cell, name, { row })));
  const getWeight = (line) => line.spill_store_count + line.spill_reload_count + line.live_vgprs_at_peak;
  const lines = listing.lines.filter(getWeight).sort((a, b) => getWeight(b) - getWeight(a));
  const renderLine = (line) => [
    h("a.nowrap", { href: getIsaHash(cell, name, { file: line.file, line: line.line }) }, formatLocation(line)),
    h("code.clipped", highlightTokens(getSourceText(listing, line), SOURCE_TOKENS)),
    ...[line.live_vgprs_at_peak, line.spill_store_count, line.spill_reload_count, line.instruction_count].map((count) =>
      renderQuantity(count),
    ),
  ];
  const renderLoop = (loop) => [
    renderLink(
      getIsaHash(cell, name, { row: listing.blocks[loop.header].start }),
      `Loop ${getBlockName(listing, loop.header)}`,
    ),
    formatLocation(loop),
    ...[loop.depth, loop.max_live_vgprs, loop.spill_store_count, loop.spill_reload_count, loop.instruction_count].map(
      (count) => renderQuantity(count),
    ),
  ];
  const spillingLoops = listing.loops.filter((loop) => loop.spill_store_count + loop.spill_reload_count);
  const unlocatedSpillCount = Object.keys(listing.spills).filter((row) => !listing.stacks[row].length).length;
  const counts = ["#Spill stores", "#Spill reloads", "#Instructions"];
  return h(
    ".stacked",
    h(
      ".toolbar",
      renderSelect(
        "Target",
        rows.map((row) => [row.cell.id, formatList(row.cells.map(formatTarget), 2)]),
        cell.id,
        selectTarget,
      ),
    ),
    h(".card", chart.element),
    kernel.explanation?.limits.length > 0 &&
      h(
        ".card.advice",
        h(
          "p",
          `Occupancy is ${kernel.explanation.waves} of ${kernel.explanation.max_waves}. ${kernel.explanation.summary}`,
        ),
        h(
          "ul",
          kernel.explanation.advice.map((text) => h("li", renderInlineCode(text))),
        ),
      ),
    listing.noLinesReason && renderNote(renderInlineCode(`No source lines. ${listing.noLinesReason}`)),
    lines.length > 0 &&
      renderPaginated(lines, MAX_PRESSURE_LINES, (page) =>
        renderTable(["Line", "Source", "#VGPRs at the peak", ...counts], page.map(renderLine), "lines"),
      ),
    lines.length > 0 &&
      renderNote(
        "VGPRs at the peak are the values that a line defines and that are live at the peak. A line that calls an inlined function includes its code.",
        unlocatedSpillCount > 0 &&
          ` The compiler gave no line for ${formatCount(unlocatedSpillCount, "spill instruction")}.`,
      ),
    spillingLoops.length > 0 &&
      renderPaginated(spillingLoops, MAX_PRESSURE_LINES, (page) =>
        renderTable(["Loop", "Line", "#Depth", "#Most live VGPRs", ...counts], page.map(renderLoop), "loops"),
      ),
  );
}

function renderInstructionMix(rows, name) {
  const container = h("div", renderNote("Loading…"));
  const countKinds = ({ texts }) =>
    new Map([...Map.groupBy(texts.split("\n"), getInstructionKind)].map(([kind, group]) => [kind, group.length]));
  Promise.all(rows.map(({ cell }) => loadBlob(findFunction(cell, name).code).then(countKinds))).then((mixes) => {
    const totals = mixes.map((mix) => getSum([...mix.values()]));
    const kinds = INSTRUCTION_KINDS.filter(([kind]) => mixes.some((mix) => mix.has(kind)));
    const renderStack = (mix, total) =>
      h(
        ".stack",
        { style: `width:${(100 * total) / getMax(totals)}%` },
        kinds.map(([kind, title]) => mix.has(kind) && h(`i.${kind}`, { title, style: `flex:${mix.get(kind)}` })),
      );
    const renderRow = ({ cells }, index) => [
      renderChips(cells, { limit: 5, getHash: (cell) => getIsaHash(cell, name) }),
      renderStack(mixes[index], totals[index]),
      h("b", formatNumber(totals[index])),
      ...kinds.map(([kind]) => formatNumber(mixes[index].get(kind) ?? 0)),
    ];
    const table = renderTable(
      ["Targets", "Instructions", "#All", ...kinds.map(([, title]) => `#${title}`)],
      rows.map(renderRow),
      "mix",
    );
    kinds.forEach(([kind], index) => table.querySelectorAll("th")[index + 3].prepend(h(`i.swatch.${kind}`)));
    setChildren(container, table, renderNote("These are the instructions in the code, not the executed ones."));
  });
  return container;
}
