// Aligns two listings by a longest common subsequence of their operations.

const MAX_TABLE_CELLS = 2e6;
// Above this product of the lengths, an exact split takes seconds, so the listings are split proportionally.
const MAX_EXACT_SPLIT_CELLS = 1e10;

// The parts of opcodes that GFX10 and GFX11 renamed.
const RENAMED_OPCODE_PARTS = {
  _nc_: "_",
  addc_co: "add_co_ci",
  subb_co: "sub_co_ci",
  andn2: "and_not1",
  ds_read: "ds_load",
  ds_write: "ds_store",
};
const RENAMED_OPCODE_PART = new RegExp(Object.keys(RENAMED_OPCODE_PARTS).join("|"));
const operationByOpcode = new Map();

// The opcode without its encoding suffix, under one name for all generations.
function getOperation(text) {
  const [opcode] = text.split(" ", 1);
  if (!operationByOpcode.has(opcode)) {
    const renamed = opcode.replace(RENAMED_OPCODE_PART, (part) => RENAMED_OPCODE_PARTS[part]);
    operationByOpcode.set(
      opcode,
      renamed.replace(/_e(32|64)$/, "").replace(/dword(?:x(\d+))?/, (_, words) => `b${32 * (words ?? 1)}`),
    );
  }
  return operationByOpcode.get(opcode);
}

// An instruction without its register numbers, which the compiler renumbers after any edit.
function getInstructionShape(text) {
  const operands = text
    .replace(/^\S+/, "")
    .replace(REGISTER, (_, file, index, first = index, last = index) => `${file}×${last - first + 1}`);
  return getOperation(text) + operands;
}

// Each side has `texts`, and the `sourceTexts` of their lines. Returns pairs of rows, with null for no row.
// Of the alignments with the most equal operations, it prefers equal source lines and equal operands.
function alignListings(...sides) {
  const ids = new Map();
  const encode = (values) => Int32Array.from(values, (value) => ids.get(value) ?? ids.set(value, ids.size).size - 1);
  const [left, right] = sides.map(({ texts, sourceTexts }) => ({
    operations: encode(texts.map(getOperation)),
    shapes: encode(texts.map(getInstructionShape)),
    lines: encode(sourceTexts),
  }));
  const matches = [];
  const alignRange = (leftStart, leftEnd, rightStart, rightEnd) => {
    const [height, width] = [leftEnd - leftStart, rightEnd - rightStart];
    if (height < 2 || height * width <= MAX_TABLE_CELLS)
      return matchByTable(left, right, leftStart, height, rightStart, width, matches);
    const middle = leftStart + (height >> 1),
      columns = right.operations.subarray(rightStart, rightEnd);
    const split =
      height * width > MAX_EXACT_SPLIT_CELLS
        ? width >> 1
        : findSplit(left.operations.subarray(leftStart, middle), left.operations.subarray(middle, leftEnd), columns);
    alignRange(leftStart, middle, rightStart, rightStart + split);
    alignRange(middle, leftEnd, rightStart + split, rightEnd);
  };
  const ends = sides.map(({ texts }) => texts.length);
  const isEqual = (i, j) => left.shapes[i] === right.shapes[j] && left.lines[i] === right.lines[j];
  let prefix = 0,
    suffix = 0;
  for (; prefix < Math.min(...ends) && isEqual(prefix, prefix); prefix++) matches.push([prefix, prefix]);
  while (prefix + suffix < Math.min(...ends) && isEqual(ends[0] - suffix - 1, ends[1] - suffix - 1)) suffix++;
  alignRange(prefix, ends[0] - suffix, prefix, ends[1] - suffix);
  for (; suffix > 0; suffix--) matches.push([ends[0] - suffix, ends[1] - suffix]);

  // The unmatched rows between two matches are shown side by side.
  const pairs = [];
  let i = 0,
    j = 0;
  for (const [leftRow, rightRow] of [...matches, ends]) {
    while (i < leftRow || j < rightRow) pairs.push([i < leftRow ? i++ : null, j < rightRow ? j++ : null]);
    if (i < ends[0]) pairs.push([i++, j++]);
  }
  return pairs;
}

// Hirschberg's step: the index at which a best alignment divides `columns` between `head` and `tail`.
function findSplit(head, tail, columns) {
  const [forward, backward] = [
    computeLcsLengths(head, columns),
    computeLcsLengths(tail.toReversed(), columns.toReversed()),
  ];
  const getLength = (index) => forward[index] + backward[columns.length - index];
  // Repetitive code has many best splits. The one nearest to the middle keeps equal stretches together.
  const getCost = (index) => Math.abs(2 * index - columns.length) - 2 * columns.length * getLength(index);
  return getMinBy([...forward.keys()], getCost);
}

// The LCS length of `rows` and each prefix of `columns`, by the bit-vector algorithm of Crochemore et al.
function computeLcsLengths(rows, columns) {
  const BITS = 30,
    FULL = 2 ** BITS - 1,
    wordCount = Math.ceil(columns.length / BITS),
    masks = new Map();
  columns.forEach((id, index) => {
    if (!masks.has(id)) masks.set(id, new Int32Array(wordCount));
    masks.get(id)[Math.floor(index / BITS)] |= 1 << (index % BITS);
  });
  const vector = new Int32Array(wordCount).fill(FULL);
  for (const id of rows) {
    const mask = masks.get(id);
    for (let word = 0, carry = 0; mask && word < wordCount; word++) {
      const bits = vector[word],
        sum = (bits + (bits & mask[word]) + carry) | 0;
      carry = sum >>> BITS;
      vector[word] = (sum | (bits & ~mask[word])) & FULL;
    }
  }
  const lengths = new Int32Array(columns.length + 1);
  columns.forEach(
    (_, index) =>
      (lengths[index + 1] = lengths[index] + 1 - ((vector[Math.floor(index / BITS)] >> (index % BITS)) & 1)),
  );
  return lengths;
}

// Appends the best matches of two ranges to `matches`, with a full table of scores.
function matchByTable(left, right, leftStart, height, rightStart, width, matches) {
  const stride = width + 1,
    scores = new Int32Array((height + 1) * stride);
  const matchScore = 3 * Math.min(height, width) + 1; // more than all preferences together
  const getScore = (i, j) =>
    left.operations[i] !== right.operations[j]
      ? -1
      : matchScore + (left.lines[i] === right.lines[j] ? 2 : 0) + (left.shapes[i] === right.shapes[j] ? 1 : 0);
  for (let i = height - 1; i >= 0; i--) {
    for (let j = width - 1, index = i * stride + j; j >= 0; j--, index--) {
      scores[index] = Math.max(
        scores[index + 1],
        scores[index + stride],
        scores[index + stride + 1] + getScore(leftStart + i, rightStart + j),
      );
    }
  }
  // Of equal choices, continue the current run of matches or of skipped rows.
  for (let i = 0, j = 0, previous = "match"; i < height && j < width;) {
    const index = i * stride + j;
    const options = {
      match: scores[index + stride + 1] + getScore(leftStart + i, rightStart + j),
      left: scores[index + stride],
      right: scores[index + 1],
    };
    previous = [previous, "match", "left", "right"].find((option) => options[option] === scores[index]);
    if (previous === "match") matches.push([leftStart + i, rightStart + j]);
    if (previous !== "right") i++;
    if (previous !== "left") j++;
  }
}
