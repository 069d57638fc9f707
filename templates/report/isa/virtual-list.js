// A scrolling list that renders only its visible rows, so that its cost is independent of its length.

const OVERSCAN_ROWS = 10;

// `getRowState(index)` maps class names to booleans. It is applied on each redraw, while `renderRow` runs once for a
// row that scrolls into view. `onmove(index)` receives the row that a navigation key moves to from `getCurrent()`.
function createVirtualList({ label, count, renderRow, getRowState, getCurrent, onmove }) {
  const rows = h(".rows"),
    extent = h(".extent", rows);
  const element = h(".listing", { tabindex: 0, role: "region", "aria-label": label }, extent);
  let rowHeight = 20,
    rowByIndex = new Map();
  const getPageSize = () => Math.max(1, Math.floor(element.clientHeight / rowHeight) - 1);
  const render = () => {
    const first = Math.max(0, OVERSCAN_ROWS * (Math.floor(element.scrollTop / rowHeight / OVERSCAN_ROWS) - 1));
    const length = Math.min(count - first, getPageSize() + 3 * OVERSCAN_ROWS);
    rows.style.transform = `translateY(${first * rowHeight}px)`;
    if (rowByIndex.keys().next().value !== first || rowByIndex.size !== length) {
      if (rows.contains(document.activeElement)) element.focus({ preventScroll: true });
      const indices = Array.from({ length }, (_, offset) => first + offset);
      rowByIndex = new Map(indices.map((index) => [index, rowByIndex.get(index) ?? renderRow(index)]));
      setChildren(rows, [...rowByIndex.values()]);
    }
    for (const [index, row] of rowByIndex) {
      row.dataset.row ??= index;
      for (const [name, isSet] of Object.entries(getRowState?.(index) ?? {}))
        row.classList.toggle(name, Boolean(isSet));
    }
  };
  const measure = () => {
    rowHeight = parseInt(getComputedStyle(element).getPropertyValue("--row-height")) || rowHeight;
    extent.style.height = `${count * rowHeight}px`;
  };
  const reveal = (index) => {
    measure();
    const top = index * rowHeight - element.scrollTop;
    if (top < 0 || top > element.clientHeight - 2 * rowHeight)
      element.scrollTop = index * rowHeight - element.clientHeight / 3;
    render();
  };
  element.addEventListener("scroll", render);
  element.addEventListener("keydown", (event) => {
    const step = {
      ArrowUp: -1,
      ArrowDown: 1,
      PageUp: -getPageSize(),
      PageDown: getPageSize(),
      Home: -count,
      End: count,
    }[event.key];
    if (!step || !onmove || event.altKey) return;
    event.preventDefault();
    onmove(clamp(getCurrent() + step, 0, count - 1), Math.sign(step));
  });
  new ResizeObserver(() => {
    measure();
    render();
  }).observe(element);
  return { element, reveal, redraw: render };
}

// A click that follows a link or ends a text selection does not select a row.
const isRowClick = (event) => !event.target.closest("a") && getSelection().isCollapsed;
