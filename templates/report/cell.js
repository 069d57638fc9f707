// The page of one cell.

const RESULT_TONES = { loads: "good", caveat: "warning", refused: "error", unknown: "warning" };
const ORIGINS = { compiled: "compiled", shared: "shared with a cell that has the same code", cached: "from the cache" };

function renderCellView({ id }) {
  const cell = report.cellById.get(id);
  if (!cell) return null;
  const siblings = report.cellsByProgram.get(getProgramKey(cell)).toSorted(compareTargets);
  const targetOptions = siblings.map((sibling) => [
    sibling.id,
    `${TONE_SYMBOLS[getTone(sibling)]} ${formatTarget(sibling)}`,
  ]);
  const renderKernels = (kernels) =>
    renderResourceTable(
      "Kernel",
      kernels.map((kernel) => ({
        cell,
        kernel,
        label: renderLink(getKernelHash(cell, kernel.name), formatFunction(kernel.name)),
      })),
    );
  return [
    renderTitle(
      [cell.id, " ", renderBadge(getTone(cell), formatStatus(cell))],
      formatProgram(cell),
      renderLink(getGpuHash(cell.target), cell.target),
      `${cell.bits}-bit host`,
      cell.toolchain,
      formatProducts(cell.gpu),
    ),
    h(
      ".toolbar",
      renderSelect("Target", targetOptions, id, (otherId) => navigate(makeHash("cell", { id: otherId }))),
    ),
    cell.findings.length > 0 &&
      renderSection(
        "Findings",
        renderPaginated(cell.findings, 15, (page) =>
          page.map(({ finding, message }) => renderFinding(finding, { cell, message })),
        ),
      ),
    cell.changes.length > 0 &&
      renderSection(
        `Since the baseline ${report.baseline.name}`,
        renderChangeTable(cell.changes, () => [cell]),
      ),
    cell.tests.length > 0 && renderSection("Tests", renderTestTable(cell.tests)),
    h(".pair", renderSection("Audit", renderAudit(cell)), renderSection("Cost", renderCost(cell))),
    cell.verdicts.length > 0 &&
      renderSection(
        "Runtimes",
        renderTable(
          ["Runtime", "Release", "This binary"],
          cell.verdicts.map((verdict) => renderVerdictRow(cell, verdict)),
        ),
      ),
    cell.kernels.length > 0 && renderSection("Kernels", renderPaginated(cell.kernels, 100, renderKernels)),
    renderCommands(cell),
    renderSection(
      "Log",
      cell.log ? h("pre.card.log", { tabindex: 0 }, cell.log) : renderNote("The compiler printed nothing."),
    ),
  ];
}

const renderProperties = (pairs) =>
  h(
    "dl.card",
    pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );

function renderAudit(cell) {
  const withoutArtifact = cell.binary_format
    ? "A binary was made, and withheld for the findings above."
    : "There is no binary to audit.";
  return renderProperties([
    ["Result", cell.artifact ? "The binary is complete, and is for this target." : withoutArtifact],
    ["File", cell.artifact && h("code", cell.artifact)],
    ["Withheld as", cell.withheld_artifact && h("code", cell.withheld_artifact)],
    [
      "Format",
      cell.binary_format &&
        [cell.binary_format, cell.address_bits && `${cell.address_bits}-bit addresses`].filter(Boolean).join(", "),
    ],
    ["SHA-256", cell.sha256 && h("code", cell.sha256)],
    ["Also kept", cell.extras.length > 0 && h("code", cell.extras.join(" "))],
  ]);
}

function renderCost(cell) {
  const renderUsage = (value, limit, format) =>
    renderMeter(
      value,
      limit,
      [format(value), h("span.muted", ` of ${format(limit)}`)],
      value >= limit ? "error" : value > 0.8 * limit ? "warning" : "",
    );
  return renderProperties([
    ["CPU time", renderUsage(cell.seconds, cell.build.timeout, formatSeconds)],
    ["Peak memory", renderUsage(cell.peak_bytes, cell.build.max_memory, formatBytes)],
    ["Origin", ORIGINS[cell.origin]],
    ["Built because", cell.rebuilt_because],
  ]);
}

// A refusal needs no fix if the source or another binary covers the runtime.
function renderVerdictRow(cell, verdict) {
  const state = cell.served_by[verdict.runtime] ?? "nothing";
  const isReplaced = verdict.result === "refused" && (state === "source" || state === "binary");
  const renderReason = (part) => [
    part.reason && h("p", part.reason),
    !isReplaced && part.customer_sees && h("p", h("b", "A user sees "), h("code", part.customer_sees)),
    !isReplaced && renderFix(part.fix),
  ];
  const summary = isReplaced ? `The loader uses ${state === "source" ? "the source" : "another binary"} instead.` : "";
  return [
    h("span.nowrap", RUNTIME_TITLES[verdict.runtime]),
    renderCoverageBadge(state === "binary" && verdict.result === "caveat" ? "caveat" : state),
    h(
      ".prose",
      h(
        "p",
        isReplaced ? renderBadge("plain", "not used") : renderBadge(RESULT_TONES[verdict.result], verdict.result),
        " ",
        summary,
      ),
      [verdict, ...verdict.further].map(renderReason),
    ),
  ];
}

function renderCommands(cell) {
  const renderCommand = (text, description) =>
    text && [
      h("h3.caption", description),
      h(
        ".card.command",
        h("code", text),
        renderCopyButton("Copy", () => text),
      ),
    ];
  return (
    (cell.build_command || cell.compiler_command) &&
    renderSection(
      "Reproduce",
      renderNote("Run these in ", h("code", cell.build.project), ". They do not change the build."),
      renderCommand(cell.build_command, "The compile, the checks and the audit:"),
      renderCommand(
        cell.compiler_command,
        cell.backend === "clang"
          ? "The compiler alone, which applies none of clforge's rules:"
          : "What clforge ran, for reading only. TEMP is a temporary directory that it prepares:",
      ),
    )
  );
}
