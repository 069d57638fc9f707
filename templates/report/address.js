// The address holds the view and its state. The history entry holds the scroll position and the focus.

// Browsers ignore or refuse more than about ten history updates per second.
const HASH_UPDATE_INTERVAL_MS = 120;
let pendingHash, hashTimer;

function makeHash(view, parameters = {}) {
  const entries = Object.entries(parameters).filter(([, value]) => value != null && value !== "" && value !== false);
  return `#${view}${entries.length ? `?${new URLSearchParams(entries)}` : ""}`;
}

function parseHash() {
  const [, view, query] = (pendingHash ?? location.hash).match(/^#?([^?]*)\??(.*)/s);
  return [view || "overview", Object.fromEntries(new URLSearchParams(query))];
}

// Stores view state in the address without rendering the view again.
function updateHash(changes) {
  const [view, parameters] = parseHash();
  pendingHash = makeHash(view, { ...parameters, ...changes });
  if (!hashTimer) flushHash();
}

function flushHash() {
  clearTimeout(hashTimer);
  hashTimer = pendingHash && setTimeout(flushHash, HASH_UPDATE_INTERVAL_MS);
  if (pendingHash) history.replaceState(history.state, "", pendingHash);
  pendingHash = null;
}

const getFocusKey = (element) => element.getAttribute("href") ?? element.ariaLabel;

// Call before leaving a history entry, so that Back restores it.
function saveViewState(focused) {
  flushHash();
  history.replaceState({ scrollY, focusKey: getFocusKey(focused) }, "");
}

function navigate(hash) {
  saveViewState(document.activeElement);
  location.hash = hash;
}

const getCellHash = (cell) => makeHash("cell", { id: cell.id });
const getKernelHash = (cell, name) => makeHash("kernel", { program: cell.program, variant: cell.variant, name });
const getIsaHash = (cell, name, parameters) => makeHash("isa", { cell: cell.id, name, ...parameters });
