// page.py concatenates the scripts of this directory. Text reaches the page only as text nodes and attributes.
"use strict";

// `spec` is a tag with classes, as in "a.chip". A leading plain object holds attributes and `on...` listeners.
function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  return initializeElement(element, children);
}

const createSvgElement = (tag, ...children) =>
  initializeElement(document.createElementNS("http://www.w3.org/2000/svg", tag), children);

function initializeElement(element, children) {
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
    }
  }
  return setChildren(element, children);
}

function setChildren(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

const getUnique = (items) => [...new Set(items)];
const getGroups = (items, getKey) => [...Map.groupBy(items, getKey).values()];
const getSum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const getMax = (values) =>
  values.reduce((max, value) => (value != null && (max == null || value > max) ? value : max), null);
const getMin = (values) =>
  values.reduce((min, value) => (value != null && (min == null || value < min) ? value : min), null);
const clamp = (value, min, max) => Math.max(min, Math.min(value, max));
const intersperse = (items, separator) => items.flatMap((item, index) => (index ? [separator, item] : [item]));
// The element of the sorted `indices` that follows `current`, wrapping around.
const findNext = (indices, current) => indices.find((index) => index > current) ?? indices[0];

const NUMBER_FORMAT = new Intl.NumberFormat("en");
const formatNumber = (value) => (value == null ? "–" : NUMBER_FORMAT.format(value));
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatSeconds = (value) => `${value < 10 ? +value.toFixed(2) : formatNumber(Math.round(value))} s`;
const formatList = (names, limit) =>
  names.slice(0, limit).join(", ") + (names.length > limit ? ` and ${names.length - limit} more` : "");
const formatLocation = ({ file, line }) => file && (line ? `${file}:${line}` : file);
const formatShortLocation = ({ file, line }) => `${file.split("/").pop()}:${line}`;

function formatBytes(bytes) {
  const unit = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  return bytes == null ? "–" : `${+(bytes / 1024 ** unit).toFixed(1)} ${["B", "KiB", "MiB", "GiB"][unit]}`;
}

// `pattern` has one named group for each class of token.
function highlightTokens(text, pattern) {
  const parts = [];
  let endIndex = 0;
  for (const match of text.matchAll(pattern)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    parts.push(text.slice(endIndex, match.index), h(`span.${kind}`, match[0]));
    endIndex = match.index + match[0].length;
  }
  return [...parts, text.slice(endIndex)];
}

const SOURCE_TOKENS = new RegExp(
  [
    /(?<comment>\/\/.*|\/\*.*?(?:\*\/|$)|^\s*\*(?: .*|\/|$))/,
    /(?<literal>"[^"]*"|\b\d[\w.]*)/,
    /(?<keyword>^\s*#\s*\w+|\b(?:(?:__)?(?:kernel|global|local|constant|private|read_only|write_only)|__\w+__|if|else|for|while|do|switch|case|default|break|continue|return|goto|const|static|inline|extern|template|struct|union|enum|typedef|volatile|restrict|sizeof)\b)/,
    /(?<type>\b(?:(?:u?(?:char|short|int|long)|float|double|half)\d*|void|bool|auto|unsigned|\w+_t)\b)/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);
