// DOM helpers. Strings only ever become text nodes, so no job's name can become markup.

export const byId = (id) => document.getElementById(id);

const present = (value) => value != null && value !== false;

/** The text with control and invisible characters escaped, so that none can hide or reorder what is shown. */
export const inert = (text) => text.replace(/[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu, (character) => {
  const code = character.codePointAt(0), [mark, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
  return `\\${mark}${code.toString(16).padStart(digits, "0")}`;
});

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (present(value)) element.setAttribute(name, name === "title" ? inert(String(value)) : value);
  }
  const nodes = children.flat(Infinity).filter(present);
  element.append(...nodes.map((node) => (typeof node === "string" ? inert(node) : node)));
  return element;
}

export const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const row = (head, ...cells) =>
  html("tr", {}, html("th", { scope: "row" }, head), cells.map((cell) => html("td", {}, cell)));
export const emptyRow = (columns, text) => html("tr", {}, html("td", { colspan: columns, class: "empty" }, text));
export const table = (headings, rows, style = "figures") =>
  html("div", { class: "scroll" }, html("table", { class: style },
    html("thead", {}, html("tr", {}, headings.map((heading) => html("th", {}, heading)))),
    html("tbody", {}, rows)));
export const problem = (error) => html("p", { class: "problem" }, error.message);

/** Give an element these children. Only what differs is touched, so focus and selected text survive a refresh. */
export function show(id, ...children) {
  mend(byId(id), html("div", {}, children));
}

function mend(parent, model) {
  const before = [...parent.childNodes], after = [...model.childNodes];
  before.slice(after.length).forEach((node) => node.remove());
  after.forEach((node, index) => {
    const old = before[index];
    if (!old) parent.append(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) mend(old, node);
    else old.replaceWith(node);
  });
}
