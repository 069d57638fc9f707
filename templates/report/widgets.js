// Elements that several views share.

const TONE_SYMBOLS = { good: "✓", warning: "!", error: "✕" };

const renderLink = (href, ...children) => h("a", { href }, ...children);
const renderBadge = (tone, text) => h(`span.badge.${tone}`, text);
const renderInlineCode = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
const renderNote = (...children) => h("p.muted", ...children);
const renderEmpty = (...children) => h("p.empty", { role: "status" }, ...children);
const renderSection = (title, ...children) => h("section", h("h2", title), children);
const renderCountedTitle = (title, count) => [title, " ", h("small", formatNumber(count))];
const renderTitle = (title, ...facts) =>
  h(".title", h("h1", title), h("p.muted", intersperse(facts.filter(Boolean), " · ")));
const renderFix = (fix) => fix && h("p", h("b", "Fix "), renderInlineCode(fix));

// A header that starts with "#" marks a numeric column. On a phone each row becomes a card with labeled values.
function renderTable(header, rows, className = "") {
  const labels = header.map((name) => name.replace(/^#/, ""));
  const getSpec = (tag, index) => (header[index].startsWith("#") ? `${tag}.figure` : tag);
  const headers = labels.map((label, index) => h(getSpec("th", index), { scope: "col" }, label));
  const body = rows.map((row) =>
    h(
      "tr",
      row.map((value, index) => h(getSpec("td", index), { "data-label": labels[index] }, value)),
    ),
  );
  return h(`.card.scroll.table.${className}`, h("table", h("thead", h("tr", headers)), h("tbody", body)));
}

// Renders `initialCount` items, and more on request.
function renderPaginated(items, pageSize, render, initialCount = pageSize) {
  const container = h("div");
  const show = (count) => {
    const showMore = () =>
      show(count + pageSize * 4)
        .querySelector(".more")
        ?.focus({ preventScroll: true });
    const button =
      count < items.length &&
      h("button.more", { onclick: showMore }, `Show more (${formatNumber(items.length - count)} left)`);
    return setChildren(container, render(items.slice(0, count)), button);
  };
  return show(initialCount);
}

// Returns an element with `render(filter)`, and a function that changes `filter` and the address.
function createFilteredResults(filter, render) {
  const results = h("div", render(filter));
  const update = (changes) => {
    updateHash(changes);
    setChildren(results, render(Object.assign(filter, changes)));
  };
  return [results, update];
}

// Renders a link per target. Widths and toolchains are shown only if they distinguish the cells.
function renderChips(cells, { limit = 12, getHash = getCellHash } = {}) {
  const links = [...Map.groupBy(cells.toSorted(compareTargets), (cell) => cell.target)].flatMap(([target, group]) =>
    getUnique(group.map(formatTarget)).length === report.widths.length * report.toolchainsPerSlot
      ? [[target, group.at(-1)]]
      : [...Map.groupBy(group, formatTarget)].map(([name, [cell]]) => [name, cell]),
  );
  const renderChip = ([name, cell]) => h("a.chip", { href: getHash(cell), title: cell.id }, name);
  if (links.length === limit + 1) limit++;
  const container = h("span.chips", links.slice(0, limit).map(renderChip));
  const expand = () => setChildren(container, links.map(renderChip)).children[limit].focus();
  if (links.length > limit)
    container.append(h("button.chip", { onclick: expand }, `+${formatNumber(links.length - limit)}`));
  return container;
}

function renderMeter(value, limit, text, tone = "") {
  const fraction = limit ? Math.min(1, (value ?? 0) / limit) : 0;
  return h(
    `.meter.${tone}`,
    h("span", text),
    h(".track", fraction > 0 && h("i", { style: `width:${fraction * 100}%` })),
  );
}

function renderSelect(label, options, value, onchange) {
  const select = h(
    "select",
    { "aria-label": label, onchange: () => onchange(select.value) },
    options.map(([key, text]) => h("option", { value: key, selected: key === (value ?? "") }, text)),
  );
  return h("label", h("span.muted", label), select);
}

function renderSearchBox(label, value, onchange, attributes = {}) {
  const oninput = () => onchange(input.value);
  const input = h("input", {
    type: "search",
    placeholder: `${label}  ( / )`,
    "aria-label": label,
    value,
    oninput,
    ...attributes,
  });
  return input;
}

function renderCopyButton(label, getText) {
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(getText());
    } catch {
      // A page that is served without TLS has no navigator.clipboard.
      const setData = (event) => {
        event.clipboardData.setData("text/plain", getText());
        event.preventDefault();
      };
      addEventListener("copy", setData, { once: true });
      if (!document.execCommand("copy")) return removeEventListener("copy", setData);
    }
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 2000);
  };
  const button = h("button", { onclick: copy, "aria-live": "polite" }, label);
  return button;
}
