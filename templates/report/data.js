// Decodes the data that page.py wrote, and describes its cells.

let report;

async function decodeBlob(id) {
  const binary = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

// The overview is rendered while the browser is still parsing the blobs.
const documentParsed = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
const loadBlob = (index) => documentParsed.then(() => decodeBlob(`blob-${index}`));

// Replaces the indices in `data` with the objects that they refer to.
function resolveReport(data) {
  const decodeKernel = (row) => {
    const kernel = Object.fromEntries(data.kernel_fields.map((field, index) => [field, row[index]]));
    for (const field of ["arguments", "explanation"]) kernel[field] = data.shared[kernel[field]];
    return kernel;
  };
  const resolveCells = (part, isBaseline) =>
    part.cells.map((cell, index) => {
      let kernels;
      const kernelRows = data.kernel_tables[cell.kernels];
      for (const field of ["verdicts", "log", "build", "served_by"]) cell[field] = data.shared[cell[field]];
      Object.assign(cell, {
        isBaseline,
        gpu: part.targets[getProcessor(cell.target)],
        code: data.codes?.[part.cell_codes[index]],
        kernelNames: kernelRows.map(([name]) => name),
        findings: [],
        tests: [],
        changes: [],
      });
      return Object.defineProperty(cell, "kernels", { get: () => (kernels ??= kernelRows.map(decodeKernel)) });
    });
  resolveCells(data, false);
  data.cellById = new Map(data.cells.map((cell) => [cell.id, cell]));
  const demangledIndex = data.kernel_fields.indexOf("demangled_name");
  data.demangledNames = new Map(
    [
      ...data.kernel_tables.flat().map((row) => [row[0], row[demangledIndex]]),
      ...(data.codes ?? []).flatMap((code) => code.functions ?? []).map((entry) => [entry.name, entry.demangled_name]),
    ].filter(([, name]) => name),
  );
  data.toolchains = getUnique(data.cells.map((cell) => cell.toolchain));
  // A build can use another toolchain for its newest targets. Only toolchains that built the same cell need a label.
  const slots = getGroups(data.cells, (cell) => `${getProgramKey(cell)} ${cell.target} ${cell.bits}`);
  data.toolchainsPerSlot = getMax(slots.map((cells) => cells.length)) ?? 1;
  data.widths = getUnique(data.cells.map((cell) => cell.bits)).sort();
  data.cellsByProgram = Map.groupBy(data.cells, getProgramKey);
  for (const platform of data.coverage) {
    platform.groups = data.shared[platform.groups];
    platform.state = platform.groups[0].state;
  }
  for (const finding of data.findings) {
    finding.messages = finding.messages.map(([text, indices]) => [text, indices.map((index) => data.cells[index])]);
    finding.cells = getUnique(finding.messages.flatMap(([, cells]) => cells));
    for (const [message, cells] of finding.messages) for (const cell of cells) cell.findings.push({ finding, message });
  }
  for (const result of data.tests) (result.cell = data.cellById.get(result.cell)).tests.push(result);
  if (data.baseline) {
    const baselineById = new Map(resolveCells(data.baseline, true).map((cell) => [cell.id, cell]));
    for (const [id, oldId] of data.baseline.partners) data.cellById.get(id).baseline = baselineById.get(oldId);
    for (const change of data.baseline.changes)
      for (const id of change.cells) data.cellById.get(id)?.changes.push(change);
  }
  return data;
}

const getProcessor = (target) => target.split(":")[0];
const getProgramKey = ({ program, variant }) => JSON.stringify([program, variant]);
const findFunction = (cell, name) => cell?.code?.functions?.find((entry) => entry.name === name);
const hasListing = (cell, name) => findFunction(cell, name)?.code != null;
const hasFailedTest = (cell) => cell.tests.some((result) => result.status !== "passed");
const hasRegressed = (cell) => cell.changes.some((change) => change.regression);
const formatProgram = ({ program, variant }) => (variant === "default" ? program : `${program} · ${variant}`);
const formatFunction = (name) => report.demangledNames.get(name) ?? name;
const formatTarget = (cell) =>
  [cell.target, report.widths.length > 1 && `${cell.bits}-bit`, report.toolchainsPerSlot > 1 && cell.toolchain]
    .filter(Boolean)
    .join(" ");

function getTone(cell) {
  if (!cell.passed || hasFailedTest(cell)) return "error";
  return cell.findings.some(({ finding }) => finding.severity === "warning") ? "warning" : "good";
}

function formatStatus(cell) {
  if (cell.status !== "ok") return cell.status;
  if (!cell.passed) return "failed";
  if (hasFailedTest(cell)) return "tests not passed";
  return getTone(cell) === "warning" ? "ok, with warnings" : "ok";
}

// gfx900 comes before gfx1010, and gfx909 before gfx90a.
function compareTargets(a, b) {
  const [left, right] = [a, b].map(({ target }) => target.replace(/^gfx(\d)(?=\w\w(:|$)|-)/, "gfx0$1"));
  return (left > right) - (left < right) || a.bits - b.bits;
}
