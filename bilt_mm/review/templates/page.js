"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const isLabelled = data.labels.length > 0;
const MOST_MATCHES = 12;
// From a picture's row to the label that it was given; "" leaves it out.
const decisions = new Map(remembered());
const undone = [];
let current = 0, isSaved = true, matches = [], chosen = 0;

function remembered() {
  try {
    return JSON.parse(localStorage.getItem(data.key)) ?? [];
  } catch {
    return [];
  }
}

function element(tag, text, ...children) {
  const made = document.createElement(tag);
  made.append(text, ...children);
  return made;
}

const labelOf = (row) => (isLabelled ? data.names[data.labels[row]] : "");
const percent = (share) => `${Math.round(100 * share)}%`;
const lastName = (path) => path.split(" > ").at(-1);

function choice(key, path, share, index) {
  const name = element("bdi", lastName(path), element("small", path.split(" > ").slice(0, -1).join(" > ")));
  const button = element("button", element("kbd", key), name, element("span", percent(share)));
  button.tabIndex = -1;
  button.onmousedown = (event) => event.preventDefault();
  button.onclick = (event) => {
    event.stopPropagation();
    decide(index, path);
  };
  return button;
}

const cards = data.cases.map(({ row, picture, own, suggestions }, index) => {
  const image = picture
    ? Object.assign(new Image(), { src: picture, alt: "", loading: "lazy" })
    : Object.assign(element("div", "The picture was not found."), { className: "blank" });
  const card = element("article", image, element("small", `${index + 1}. `, element("bdi", data.files[row])));
  if (isLabelled) card.append(choice("↵", labelOf(row), own, index), element("hr", ""));
  else if (own !== null) card.append(element("small", `Of a class outside the tree: ${percent(own)}`));
  card.append(...suggestions.map(([leaf, share], at) => choice(at + 1, data.names[leaf], share, index)));
  card.append(element("strong", ""));
  card.onclick = () => move(index);
  return card;
});

function paint(index) {
  const { row } = data.cases[index], label = decisions.get(row);
  const state = label === undefined ? "" : label === "" ? "dropped" : label === labelOf(row) ? "kept" : "changed";
  cards[index].className = `${state} ${index === current ? "current" : ""}`;
  cards[index].lastChild.textContent = { dropped: "Left out", kept: "Kept", changed: `Now ${label}` }[state] ?? "";
}

function move(index) {
  const before = current;
  current = Math.max(0, Math.min(cards.length - 1, index));
  [before, current].forEach(paint);
  cards[current].scrollIntoView({ block: "nearest" });
  const changed = [...decisions].filter(([row, label]) => label !== labelOf(row)).length;
  byId("progress").value = `${decisions.size} seen, ${changed} changed${isSaved ? "" : ", not saved"}.`;
}

function set(index, label) {
  const { row } = data.cases[index];
  if (label === undefined) decisions.delete(row);
  else decisions.set(row, label);
  isSaved = false;
  paint(index);
  try {
    localStorage.setItem(data.key, JSON.stringify([...decisions]));
  } catch {
    // A browser may refuse. The warning on closing the page remains.
  }
}

function decide(index, label) {
  undone.push([index, decisions.get(data.cases[index].row)]);
  set(index, label);
  move(index + 1);
}

function undo() {
  if (!undone.length) return;
  const [index, label] = undone.pop();
  set(index, label);
  move(index);
}

function table() {
  // No cell may start like a formula. The reader of label tables takes these marks off again.
  const cell = (text, mark = "'") => `"${/^[=+@-]/.test(text) ? mark : ""}${text.replaceAll('"', '""')}"`;
  const lines = [["file", "label", ...data.columns.map(([heading]) => heading)].join(",")];
  data.files.forEach((file, row) => {
    const label = decisions.get(row) ?? labelOf(row);
    if (label) lines.push([cell(file, "./"), cell(label), ...data.columns.map(([, cells]) => cell(cells[row]))].join(","));
  });
  // Excel takes a file for UTF-8 only if it starts with this mark.
  return `\ufeff${lines.join("\n")}\n`;
}

function save() {
  const href = URL.createObjectURL(new Blob([table()], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "labels.csv" }).click();
  isSaved = true;
  move(current);
}

function search(first = 0) {
  const typed = byId("search").value.trim().toLowerCase(), words = typed.split(/\s+/);
  const fitting = data.names.filter((name) => words.every((word) => name.toLowerCase().includes(word)));
  const nearness = (path, name = lastName(path).toLowerCase()) => (name === typed) + name.startsWith(typed) + name.includes(typed);
  matches = fitting.sort((a, b) => nearness(b) - nearness(a)).slice(0, MOST_MATCHES);
  chosen = Math.max(0, Math.min(matches.length - 1, first));
  const item = (name, at) => Object.assign(element("li", name), { className: at === chosen ? "current" : "", onclick: () => take(name) });
  byId("matches").replaceChildren(...matches.map(item));
}

function take(label) {
  if (!label) return;
  byId("chooser").close();
  decide(current, label);
}

function choose() {
  byId("search").value = "";
  search();
  byId("chooser").showModal();
}

function suggest(at) {
  const suggestion = data.cases[current].suggestions[at];
  if (suggestion) decide(current, data.names[suggestion[0]]);
}

const perRow = () => getComputedStyle(byId("cases")).gridTemplateColumns.split(" ").length;
const typedPath = () => byId("search").value.split(">").map((name) => name.trim()).filter(Boolean).join(" > ");
const pageKeys = {
  enter: () => (isLabelled ? decide(current, labelOf(data.cases[current].row)) : suggest(0)),
  1: () => suggest(0),
  2: () => suggest(1),
  3: () => suggest(2),
  "/": choose,
  x: () => decide(current, ""),
  u: undo,
  s: save,
  arrowleft: () => move(current - 1),
  arrowright: () => move(current + 1),
  arrowup: () => move(current - perRow()),
  arrowdown: () => move(current + perRow()),
};
const chooserKeys = {
  enter: (event) => take(event.shiftKey ? typedPath() : matches[chosen]),
  arrowup: () => search(chosen - 1),
  arrowdown: () => search(chosen + 1),
};

document.onkeydown = (event) => {
  const act = (byId("chooser").open ? chooserKeys : pageKeys)[event.key.toLowerCase()];
  if (!act || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  event.preventDefault();
  act(event);
};
window.onbeforeunload = (event) => (isSaved ? undefined : event.preventDefault());
byId("search").oninput = () => search();
byId("save").onclick = save;
byId("cases").append(...cards);
cards.forEach((_, index) => paint(index));
move(data.cases.findIndex(({ row }) => !decisions.has(row)));
