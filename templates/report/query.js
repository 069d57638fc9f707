// Parses a search, such as a user's "Radeon RX580 on Windows 10", into GPUs, runtimes and other words.

const OPTIONAL_NAME_PARTS = /\((tm|r)\)|\b(amd|radeon|instinct|series|graphics)\b|\brx|[^a-z\d]/g;
// After a product name, these make it another product, which can be another chip.
const MODEL_SUFFIX = /^(xtx?|gre|xl|le|[msxdg]|mobile|\d+sp)$/;
// Before a number, these make it a product of another series or vendor.
const MODEL_PREFIX = /^(hd|r[579]|pro|wx|firepro|ryzen|geforce|[gr]tx?)$/;
const RUNTIME_WORDS = [
  [/^win(dows)?(7|8|10|11)?$/, ["windows"]],
  [/^(linux|ubuntu|debian|fedora|rhel|centos|suse|opensuse|arch|mint|steamos)$/, ["rocm", "amdgpu-pro", "hip"]],
  [/^rocm$/, ["rocm", "hip"]],
  [/^hip$/, ["hip"]],
  [/^amdgpu-?pro$/, ["amdgpu-pro"]],
];
const MAX_NAME_WORDS = 7;
let gpuAliases, reportWords;

const splitWords = (text) =>
  text
    .toLowerCase()
    .split(/[\s,;?!]+/)
    .filter(Boolean);
const normalizeGpuName = (name) => name.toLowerCase().replace(/:.*/, "").replace(OPTIONAL_NAME_PARTS, "");

// Maps each normalized name to its GPUs. A product's leading words, such as "RX 7900", name it inexactly.
function indexGpuAliases() {
  const aliases = Object.values(report.targets).flatMap((gpu) => {
    const names = gpu.covers.length
      ? []
      : [gpu.family, ...gpu.architectures, ...gpu.codenames, ...gpu.device_names, ...gpu.products];
    const exact = [gpu.name, ...names].map((name) => ({ key: normalizeGpuName(name), gpu, name, isExact: true }));
    const abbreviated = gpu.products.flatMap((name) => {
      const words = splitWords(name);
      const keys = words
        .flatMap((_, index) => [words.slice(0, index), words.slice(index)])
        .map((part) => normalizeGpuName(part.join(" ")));
      return keys.filter((key) => /\d{3}/.test(key)).map((key) => ({ key, gpu, name }));
    });
    return [...exact, ...abbreviated];
  });
  return Map.groupBy(aliases, (alias) => alias.key);
}

// Returns the longest run of `words` that is one GPU's name, so that no word matches another product.
function findGpuName(words) {
  gpuAliases ??= indexGpuAliases();
  reportWords ??= new Set(
    report.cells
      .flatMap((cell) => [cell.program, ...cell.variant.split(/[-_]/), ...cell.kernelNames])
      .map((word) => word.toLowerCase()),
  );
  for (let length = Math.min(words.length, MAX_NAME_WORDS); length > 0; length--) {
    for (let start = 0, end = length; end <= words.length; start++, end++) {
      const name = words.slice(start, end).join(" "),
        key = normalizeGpuName(name);
      const isRxSeries = (text) => /\brx/i.test(text);
      const aliases = key
        ? gpuAliases
            .get(key)
            ?.filter(
              (alias) => !/^\d/.test(key) || isRxSeries(alias.name) || !(isRxSeries(name) || words[start - 1] === "rx"),
            )
        : [];
      const isPartOfOtherName =
        MODEL_SUFFIX.test(words[end] ?? "") || (/^\d/.test(name) && MODEL_PREFIX.test(words[start - 1] ?? ""));
      if (!aliases?.length || isPartOfOtherName || (length === 1 && reportWords.has(name))) continue;
      const exact = aliases.filter((alias) => alias.isExact);
      return { start, end, aliases: exact.length ? exact : aliases };
    }
  }
}

// `gpus` maps each GPU that the query names to the matching names. `words` are the remaining words.
function parseQuery(text = "") {
  let words = splitWords(text.replace(/\b(32|64)[ -]?bits?\b/gi, "$1-bit"));
  const getRuntimes = (word) => RUNTIME_WORDS.find(([pattern]) => pattern.test(word))?.[1];
  const isWidth = (word) => /^(32|64)-bit$/.test(word);
  const runtimes = getMinBy(words.map(getRuntimes).filter(Boolean), (names) => names.length);
  const bits = parseInt(words.find(isWidth)) || null;
  const match = findGpuName(words);
  if (!match) return { gpus: null, runtimes, bits, words };
  words = words.toSpliced(match.start, match.end - match.start).filter((word) => !getRuntimes(word) && !isWidth(word));
  const gpus = new Map(
    [...Map.groupBy(match.aliases, (alias) => alias.gpu.name)].map(([name, group]) => [
      name,
      getUnique(group.map((alias) => alias.name)),
    ]),
  );
  return { gpus, runtimes, bits, words };
}

const getMinBy = (items, getValue) =>
  items.reduce((best, item) => (best == null || getValue(item) < getValue(best) ? item : best), null);

// Whether the code of `target` runs on a GPU that `query` names.
function matchesGpu(query, target) {
  const name = getProcessor(target);
  return !query.gpus || [name, ...(report.targets[name]?.covers ?? [])].some((processor) => query.gpus.has(processor));
}

// Beside a GPU's name, a word that occurs nowhere in the report, such as a card's brand, is ignored.
function createWordMatcher(query) {
  let { words } = query;
  if (query.gpus && words.length) {
    const text = [
      ...reportWords,
      ...report.cells.map(getCellKeywords),
      ...report.findings.map(getFindingKeywords),
      ...(report.baseline?.changes ?? []).map((change) => change.description),
    ]
      .join(" ")
      .toLowerCase();
    const known = new Set(text.split(/[^\w.-]+/));
    words = words.filter(
      (word) =>
        reportWords.has(word) ||
        (/[a-z]{3}/.test(word) && !STOP_WORDS.has(word) && [...known].some((other) => other.startsWith(word))),
    );
  }
  return (getText) => {
    const text = words.length ? getText().toLowerCase() : "";
    return words.every((word) => text.includes(word));
  };
}

const STOP_WORDS = new Set([
  "the",
  "and",
  "with",
  "for",
  "does",
  "has",
  "have",
  "work",
  "run",
  "gpu",
  "card",
  "driver",
]);
const getCellKeywords = (cell) => `${cell.id} ${cell.program} ${cell.target} ${formatStatus(cell)}`;
const getFindingKeywords = ({ rule, message, file, severity }) => `${severity} ${rule} ${message} ${file ?? ""}`;
