// What the release gives each GPU on each runtime: a binary, the source or nothing.

const RUNTIME_TITLES = { rocm: "Linux (ROCm)", windows: "Windows", "amdgpu-pro": "Linux (AMDGPU-PRO)", hip: "HIP" };
// Tone, badge and explanation.
const COVERAGE_STATES = {
  binary: ["good", "covered", "The driver loads a binary."],
  caveat: ["warning", "covered (caveat)", "The driver loads a binary."],
  source: ["note", "from source", "No binary loads, so the loader passes the source to the driver, which compiles it."],
  nothing: ["error", "not covered", "No binary loads, and no source is available."],
  "no-driver": ["plain", "no driver", "No such driver is known for this GPU."],
};
const MAX_GPU_CARDS = 3;
const MAX_PROGRAM_GROUPS = 6;

const renderCoverageBadge = (state) => renderBadge(...COVERAGE_STATES[state]);
const getGpuHash = (target) => makeHash("gpu", { target });
const getGpu = (target) => report.targets[getProcessor(target)];
const formatProducts = (gpu) =>
  [gpu.products, gpu.covers, gpu.codenames].find((names) => names.length)?.join(", ") ?? "";
const getPlatforms = (query) =>
  report.coverage.filter(
    (platform) =>
      (!query.gpus || query.gpus.has(getProcessor(platform.target))) &&
      (query.runtimes?.includes(platform.runtime) ?? true) &&
      (platform.bits === query.bits || !report.widths.includes(query.bits)),
  );

// Merges the host widths of one runtime if they get the same.
function mergeWidths(platforms) {
  const supported = platforms.filter((platform) => platform.state !== "no-driver");
  const getKey = ({ groups }) => JSON.stringify(groups.map(({ state, programs }) => [state, programs]));
  if (
    !supported.length ||
    (supported.length === report.widths.length && getUnique(supported.map(getKey)).length === 1)
  ) {
    return [{ ...platforms.at(-1), label: "" }];
  }
  return supported.map((platform) => ({ ...platform, label: `${platform.bits}-bit: ` }));
}

function renderPlatformBadge({ target, state, groups, label }) {
  const [tone, text] = COVERAGE_STATES[state],
    programs = groups.filter((group) => group.state === state).flatMap((group) => group.programs);
  return h(
    `a.badge.${tone}`,
    { href: getGpuHash(target), title: groups[0].reason },
    label,
    text,
    groups.some((group) => group.state !== state) && `: ${formatList(programs, 2)}`,
  );
}

function renderCoverageTable(platforms) {
  const runtimes = getUnique(platforms.map((platform) => platform.runtime));
  const rows = getGroups(platforms.toSorted(compareTargets), (platform) => platform.target).map((group) => {
    const [{ target }] = group,
      gpu = getGpu(target);
    return [
      h("span.nowrap", renderLink(getGpuHash(target), h("b", target)), " ", h("span.muted", gpu.architectures[0])),
      formatProducts(gpu),
      ...getGroups(group, (platform) => platform.runtime).map((widths) =>
        h("span.chips", mergeWidths(widths).map(renderPlatformBadge)),
      ),
    ];
  });
  return renderTable(["Target", "Products", ...runtimes.map((runtime) => RUNTIME_TITLES[runtime])], rows, "coverage");
}

// The answer for one target, with the programs and the reason behind each state.
function renderGpuCard(platforms, names = []) {
  const [{ target, is_built: isBuilt }] = platforms;
  const renderGroup = ({ state, programs, cell, reason, fix }, label) =>
    h(
      ".answer",
      h(
        "p",
        renderBadge(COVERAGE_STATES[state][0], label + COVERAGE_STATES[state][1]),
        " ",
        programs.length > 0 && h("b", formatList(programs, 30)),
      ),
      h("p", reason ?? COVERAGE_STATES[state][2], " ", cell && renderLink(makeHash("cell", { id: cell }), cell)),
      renderFix(fix),
    );
  const runtimes = [...Map.groupBy(platforms, (platform) => platform.runtime)].map(([runtime, widths]) => [
    h("dt", RUNTIME_TITLES[runtime]),
    h(
      "dd",
      mergeWidths(widths).map(({ groups, label }) =>
        renderPaginated(groups, MAX_PROGRAM_GROUPS, (page) => page.map((group) => renderGroup(group, label))),
      ),
    ),
  ]);
  const aliases = names.filter((name) => name !== getProcessor(target));
  return h(
    "article.card.gpu",
    h(
      "h3",
      aliases.length > 0 && `${aliases.join(", ")}: `,
      renderLink(getGpuHash(target), target),
      " ",
      h("small", getGpu(target).architectures[0], !isBuilt && " · not a target of this build"),
    ),
    h("dl", runtimes),
  );
}

function renderGpuAnswer(query) {
  const platforms = getPlatforms(query),
    targets = getGroups(platforms, (platform) => platform.target);
  if (!targets.length) return null;
  if (query.bits && !report.widths.includes(query.bits)) {
    return h(
      "article.card.gpu",
      h(
        "p",
        renderCoverageBadge("nothing"),
        ` Nothing was built for ${query.bits}-bit hosts. Build with `,
        h("code", "--bits 32,64"),
        ".",
      ),
    );
  }
  return [
    targets.length > MAX_GPU_CARDS
      ? renderCoverageTable(platforms)
      : targets.map((group) => renderGpuCard(group, query.gpus.get(getProcessor(group[0].target)))),
    !report.passed &&
      renderNote(`The verdict is "${report.verdict}", so this is what the cells that passed would give.`),
  ];
}

function renderRuntimeRequirement() {
  const titles = report.runtimes.map((runtime) => RUNTIME_TITLES[runtime]);
  return renderNote(
    renderInlineCode(
      titles.length
        ? `The verdict requires ${titles.join(" and ")}.`
        : "The verdict requires one runtime for each target. Build with `--runtime` to require particular ones.",
    ),
  );
}

function renderCoverageResults({ q }) {
  const query = parseQuery(q);
  if (query.gpus) return renderGpuAnswer(query) ?? renderEmpty("The build has no cells for it.");
  if (query.words.length > Boolean(query.runtimes) + Boolean(query.bits)) {
    return renderEmpty(
      renderInlineCode(
        `clforge knows no GPU named "${q}". Search for its gfx name, which \`clinfo\` prints as the device name.`,
      ),
    );
  }
  const { true: built = [], false: others = [] } = Object.groupBy(getPlatforms(query), (platform) => platform.is_built);
  const names = report.source_programs,
    programCount = getUnique(report.cells.map((cell) => cell.program)).length;
  const fallback = !names.length
    ? "nothing: the release has no source fallback"
    : names.length < programCount
      ? `the source of ${formatList(names, 5)}, and none of the other programs`
      : "the source of each program";
  return [
    built.length > 0 && renderSection("Targets of this build", renderCoverageTable(built), renderRuntimeRequirement()),
    renderSection(
      "Other GPUs",
      others.length > 0 && renderCoverageTable(others),
      renderNote(`A GPU that is not listed gets ${fallback}.`),
    ),
  ];
}

function renderCoverageView(filter) {
  const [results, update] = createFilteredResults(filter, renderCoverageResults);
  return [
    renderTitle("GPUs", "What the release gives each GPU and driver"),
    h(
      ".toolbar",
      renderSearchBox("Search a GPU, such as Radeon RX 580 Windows", filter.q, (q) => update({ q })),
    ),
    results,
  ];
}

function renderGpuView({ target }) {
  const platforms = report.coverage.filter((platform) => platform.target === target);
  if (!platforms.length) return null;
  const gpu = getGpu(target),
    query = { gpus: new Set([gpu.name]) };
  const cells = report.cells.filter((cell) => matchesGpu(query, cell.target));
  return [
    renderTitle(target, gpu.codenames.join(", "), formatProducts(gpu)),
    renderGpuCard(platforms),
    cells.length > 0 && renderSection("Cells", renderMatrix(cells)),
  ];
}
