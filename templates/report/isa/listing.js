// The instructions of one function: loading, rendering and searching.

const INSTRUCTION_KINDS = [
  ["wait", "Wait", /^s_(wait|nop|delay|clause|sleep|barrier)/],
  ["branch", "Branch", /^s_(c?branch|setpc|swappc|set_pc|swap_pc|call|endpgm|trap)/],
  ["smem", "Scalar memory", /^s_(buffer_|scratch_)?(load|store|atomic|dcache)/],
  ["salu", "Scalar", /^s_/],
  ["valu", "Vector", /^v_/],
  ["vmem", "Memory", /^(global|flat|t?buffer|scratch|image)_/],
  ["lds", "LDS", /^(ds|lds)_/],
  ["undecoded", "Not decoded", /^\./],
  ["other", "Other", /^/],
];
const OPERAND_TOKENS =
  /(?<vector>\b[va](?:\d+\b|\[\d+:\d+\]))|(?<scalar>\b(?:s\d+\b|s\[\d+:\d+\]|vcc\w*|exec\w*|m0|scc))|(?<literal>\b(?:0x[\da-f]+|\d+(?:\.\d+)?)\b)/gi;
const REGISTER = /\b([vsa])(?:(\d+)\b|\[(\d+):(\d+)\])/g;
const MAX_CACHED_LISTINGS = 4;
const listingCache = new Map();

const getInstructionKind = (text) => INSTRUCTION_KINDS.find(([, , pattern]) => pattern.test(text))[0];
const formatOffset = (offset) => offset.toString(16).padStart(4, "0");
const getBlockName = (listing, index) =>
  listing.labels.get(listing.blocks[index].start) ?? `@${formatOffset(listing.offsets[listing.blocks[index].start])}`;
const getSourceText = (listing, location) =>
  (location && listing.sources.get(location.file)?.[location.line - 1]?.trim().slice(0, 200)) ?? "";
const isSameLine = (a, b) => a?.line === b?.line && a?.file === b?.file;

function loadListing(cell, name) {
  const entry = findFunction(cell, name);
  if (!listingCache.has(entry)) listingCache.set(entry, decodeListing(entry, new Map(cell.code.sources)));
  if (listingCache.size > MAX_CACHED_LISTINGS) listingCache.delete(listingCache.keys().next().value);
  return listingCache.get(entry);
}

// `stacks[row]` holds the source location of an instruction, then each call site that it is inlined into.
async function decodeListing(entry, blobByFile) {
  const [code, lineTable] = await Promise.all([
    loadBlob(entry.code),
    entry.lines == null ? null : loadBlob(entry.lines),
  ]);
  const texts = code.texts.split("\n");
  let end = 0;
  const offsets = texts.map((_, row) => (end += 4 * code.words[row]) - 4 * code.words[row]);
  const destinations = getUnique(Object.values(code.jumps)).sort((a, b) => a - b);
  const stackTable = (lineTable?.stacks ?? [[]]).map((stack) => stack.map(([file, line]) => ({ file, line })));
  const lines = lineTable?.lines ?? [];
  const files = getUnique(lines.map((line) => line.file)).filter((file) => blobByFile.has(file));
  return {
    ...code,
    texts,
    offsets,
    labels: new Map(destinations.map((row, index) => [row, `L${index}`])),
    stacks: texts.map((_, row) => stackTable[lineTable?.stack_indices[row] ?? 0]),
    lines,
    loops: code.loops.map((loop, index) => ({ ...loop, ...lineTable?.loop_locations[index] })),
    sources: new Map(await Promise.all(files.map(async (file) => [file, await loadBlob(blobByFile.get(file))]))),
    noLinesReason: entry.no_lines_reason,
  };
}

const getDestinationName = (listing, row) => listing.labels.get(listing.jumps[row]) ?? listing.calls[row];
// The text of a far jump or a call has operands, but not its destination.
const getDestinationSeparator = (text) => (text.includes(" ") ? " → " : " ");

function formatInstruction(listing, row) {
  const text = listing.texts[row],
    destination = getDestinationName(listing, row);
  return destination ? text + getDestinationSeparator(text) + destination : text;
}

function formatListing(listing) {
  const lines = listing.texts.map((_, row) => {
    const label = listing.labels.has(row) ? `${listing.labels.get(row)}:\n` : "";
    const live = listing.live.vgprs && `${listing.live.vgprs[row]} live VGPRs`;
    const comments = [
      formatOffset(listing.offsets[row]),
      live,
      listing.spills[row],
      ...listing.stacks[row].map(formatLocation),
    ];
    return `${label}    ${formatInstruction(listing, row).padEnd(64)} // ${comments.filter(Boolean).join(", ")}\n`;
  });
  return lines.join("");
}

// `renderDestination(name)` renders the link of a jump or a call.
function renderInstruction(listing, row, renderDestination) {
  const text = listing.texts[row],
    [operation] = text.split(" ", 1),
    destination = getDestinationName(listing, row);
  return h(
    "span.instruction",
    h(`span.operation.${getInstructionKind(text)}`, operation),
    highlightTokens(text.slice(operation.length), OPERAND_TOKENS),
    destination && [getDestinationSeparator(text), renderDestination(destination)],
  );
}

const getSpillKind = (listing, row) => listing.spills[row]?.split(" ").at(-1);
const renderRowPrefix = (listing, row) => [
  h(`span.gutter.${getSpillKind(listing, row) ?? ""}`, formatOffset(listing.offsets[row])),
  h("b.label", listing.labels.has(row) && `${listing.labels.get(row)}:`),
];
const renderSpillMark = (listing, row) =>
  listing.spills[row] && h(`span.spill.${getSpillKind(listing, row)}`, listing.spills[row]);

const parseRegisters = (text) =>
  [...text.matchAll(REGISTER)].map(([, file, index, first = index, last = index]) => ({
    file,
    first: +first,
    last: +last,
  }));

// Returns a predicate on rows for a register, an offset, a label, a source line such as "a.cl:7", or text.
function createTermMatcher(listing, term) {
  if (/^[vsa](\d+|\[\d+:\d+\])$/.test(term)) {
    const [{ file, first, last }] = parseRegisters(term);
    return (row) =>
      parseRegisters(listing.texts[row]).some(
        (other) => other.file === file && other.first <= last && other.last >= first,
      );
  }
  if (/^l\d+:?$/.test(term)) {
    const label = term.toUpperCase().replace(":", "");
    return (row) => listing.labels.get(row) === label || getDestinationName(listing, row) === label;
  }
  const [, file, line] = term.match(/^(|.*\.\w+):(\d+)$/) ?? [];
  if (line)
    return (row) =>
      listing.stacks[row].some(
        (location) => location.line === +line && `/${location.file}`.toLowerCase().endsWith(file && `/${file}`),
      );
  const offset = /^(0x[\da-f]+|[\da-f]{4,})$/.test(term) ? parseInt(term, 16) : null;
  return (row) =>
    listing.offsets[row] === offset ||
    `${formatInstruction(listing, row)} ${listing.spills[row] ?? ""}`.toLowerCase().includes(term);
}

// Returns the rows that match every term of `query`, or else those whose source text contains it.
function searchListing(listing, query) {
  const text = query.trim().toLowerCase(),
    rows = [...listing.texts.keys()];
  if (!text) return [];
  const matchers = text
    .replace(/\bline (?=\d)/, ":")
    .split(/[\s,]+/)
    .filter(Boolean)
    .map((term) => createTermMatcher(listing, term));
  const matches = rows.filter((row) => matchers.every((isMatch) => isMatch(row)));
  if (matches.length) return matches;
  const containsText = (location) => getSourceText(listing, location).toLowerCase().includes(text);
  const stacks = new Set(getUnique(listing.stacks).filter((stack) => stack.some(containsText)));
  return rows.filter((row) => stacks.has(listing.stacks[row]));
}
