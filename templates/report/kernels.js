// All kernels, each with its worst value of every metric.

const renderQuantity = (value, format = formatNumber) => h(value ? "span" : "span.muted", format(value));
const createColumn = (title, field, format) => ({
  title,
  field,
  getRank: ({ kernel }) => kernel[field],
  render: ({ kernel }) => renderQuantity(kernel[field], format),
});
// A column shows the instance with the highest rank. An optional column is omitted if all its values are 0.
const KERNEL_COLUMNS = [
  {
    ...createColumn("VGPRs", "vgprs"),
    getRank: ({ kernel }) => kernel.arch_vgprs,
    render: ({ kernel }) => renderQuantity(kernel.arch_vgprs),
  },
  { ...createColumn("AGPRs", "agprs"), isOptional: true },
  createColumn("SGPRs", "sgprs"),
  createColumn("LDS", "lds_bytes", formatBytes),
  createColumn("Scratch", "scratch_bytes", formatBytes),
  createColumn("VGPR spills", "vgpr_spills"),
  createColumn("SGPR spills", "sgpr_spills"),
  createColumn("Code", "code_bytes", formatBytes),
  {
    title: "Occupancy",
    field: "occupancy",
    getRank: ({ cell, kernel }) => kernel.occupancy && 1 - kernel.occupancy / cell.gpu.max_waves,
    render: ({ cell, kernel }) => [
      formatNumber(kernel.occupancy),
      kernel.occupancy != null && h("span.muted", ` / ${cell.gpu.max_waves} on ${cell.target}`),
    ],
  },
];

function renderKernelsView(filter) {
  const programs = [...report.cellsByProgram.values()].filter(
    ([cell]) => !filter.program || cell.program === filter.program,
  );
  const kernels = programs.flatMap((cells) =>
    getGroups(
      cells.flatMap((cell) => cell.kernels.map((kernel) => ({ cell, kernel }))),
      ({ kernel }) => kernel.name,
    ),
  );
  const columns = KERNEL_COLUMNS.filter(
    (column) => !column.isOptional || kernels.some((instances) => instances.some(column.getRank)),
  );
  const findWorst = (instances, column) => getMinBy(instances, (instance) => -(column.getRank(instance) ?? -1));
  const renderRow = (instances) => {
    const [{ cell, kernel }] = instances;
    const values = columns.map((column) => {
      const worst = findWorst(instances, column);
      return h("span", { title: formatTarget(worst.cell) }, column.render(worst));
    });
    return [renderLink(getKernelHash(cell, kernel.name), formatFunction(kernel.name)), formatProgram(cell), ...values];
  };
  const [results, update] = createFilteredResults(filter, ({ q, sort }) => {
    const query = parseQuery(q),
      matches = createWordMatcher(query);
    const sortColumn = columns.find(({ field }) => field === sort) ?? columns[0];
    const rows = kernels
      .filter(([{ cell, kernel }]) => matches(() => `${formatFunction(kernel.name)} ${formatProgram(cell)}`))
      .map((instances) => instances.filter(({ cell }) => matchesGpu(query, cell.target)))
      .filter((instances) => instances.length)
      .map((instances) => ({ instances, rank: sortColumn.getRank(findWorst(instances, sortColumn)) }))
      .sort((a, b) => b.rank - a.rank);
    if (!rows.length) return renderEmpty(kernels.length ? "Nothing matches." : "No kernel was built.");
    const header = ["Kernel", "Program", ...columns.map(({ title }) => `#${title}`)];
    return renderPaginated(rows, 100, (page) =>
      renderTable(
        header,
        page.map(({ instances }) => renderRow(instances)),
      ),
    );
  });
  return [
    renderTitle(
      filter.program ? `Kernels of ${filter.program}` : "Kernels",
      formatCount(kernels.length, "kernel"),
      "each value is the worst of the matching targets",
    ),
    h(
      ".toolbar",
      renderSearchBox("Search kernels, GPUs", filter.q, (q) => update({ q })),
      renderSelect(
        "Worst first by",
        columns.map(({ field, title }) => [field, title]),
        filter.sort,
        (sort) => update({ sort }),
      ),
    ),
    results,
  ];
}
