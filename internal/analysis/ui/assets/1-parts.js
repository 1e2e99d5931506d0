// What every view is made of. Text reaches the page only as text nodes, and the
// Content-Security-Policy makes the browser refuse any string as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter(Boolean);

// el("p.soft", {title: "..."}, "text", child) leaves out children that are null, false or empty.
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".").filter(Boolean);
  const svg = ["svg", "g", "path"].includes(tag);
  const element = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (typeof value === "function") element.addEventListener(name, value);
      else element.setAttribute(name, value);
    }
  }
  element.append(...present(children));
  return element;
}

// fill replaces an element's content, and keeps the focus on the control with the same key.
function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...present(children));
  if (key) keyed(key)?.focus({ preventScroll: true });
}

const keyed = (key) => document.querySelector(`[data-key="${CSS.escape(key)}"]`);
const tag = (tone, text) => el(`span.tag.${tone}`, String(text));
const count = (n, one, many = one + "s") => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
const percent = (n) => `${Number(n.toPrecision(3))}%`;
const distinct = (values) => [...new Set(values)];
const firstFew = (words, most) =>
  words.slice(0, most).join(", ") + (words.length > most ? ` and ${words.length - most} more` : "");
const refText = (r) => (r?.name ? `${r.kind} ${r.namespace ? r.namespace + "/" : ""}${r.name}` : "");
const lineText = (p) => (p?.file ? p.file + (p.line ? ":" + p.line : "") : "");
const placeText = (position, origin) =>
  [lineText(position), `${refText(origin?.resource)} ${origin?.field ?? ""}`.trim()].filter(Boolean).join(" · ");

const tones = ["error", "warning", "info", "good"];
const worstTone = (some) => tones.find((tone) => some.includes(tone));

// The state of the page.
const page = {
  graph: null, // as indexed by load
  selected: null, // the box that the inspector shows
  limit: 0, // how many more items than the first page are shown
  searchTexts: new WeakMap(), // by chain, finding or proxy; see textOf
  // The rest is set only on the live page.
  status: null, // the answer of /debug/status
  proxies: new Map(), // by NAME.NAMESPACE
  revision: "", // changes whenever an object or a finding does
  stale: false, // the server does not answer, so what is shown may no longer be true
};

function load(graph) {
  const nodes = new Map(graph.nodes.map((n) => [n.id, { ...n, out: [], in: [] }]));
  for (const [index, edge] of graph.edges.entries()) {
    edge.index = index;
    nodes.get(edge.from).out.push(edge);
    nodes.get(edge.to).in.push(edge);
  }
  const policies = new Map(graph.policies.map((p) => [p.id, p]));
  page.graph = { ...graph, nodes, policies };
  // A Gateway, or a policy for a whole namespace or mesh, is in many chains. So that its findings do not make
  // a problem of each, they stand under the first only. A policy's errors stand under all, since they affect all.
  const met = new Set();
  const firstMet = (part) => !met.has(part) && met.add(part);
  const affectsAll = (f) => f.severity === "error" || f.code === "denies-everything";
  page.graph.chains = graph.chains.map((chain, index) => {
    const members = chain.nodes.map((id) => nodes.get(id));
    const ids = new Set(chain.nodes);
    const edges = members.flatMap((n) => n.in.filter((e) => ids.has(e.from)));
    const boxes = members.filter((n) => n.kind !== "gateway" || firstMet(n));
    const own = distinct(boxes.flatMap(policiesOf)).filter((p) => p.reach === "selector" || firstMet(p));
    const shared = findingsOf(...members.flatMap(workloadPoliciesOf)).filter(affectsAll);
    const findings = distinct([...findingsOf(...edges, ...boxes, ...own), ...shared]).sort(bySeverity);
    return { ...chain, index, members, edges, findings };
  });
}

const policiesOf = (node) => (node.policies ?? []).map((id) => page.graph.policies.get(id));
// A DestinationRule's findings are on the boxes and edges that they concern, so its chip has none.
const workloadPoliciesOf = (node) => policiesOf(node).filter((p) => p.origin.resource.kind !== "DestinationRule");
const bySeverity = (a, b) => tones.indexOf(a.severity) - tones.indexOf(b.severity);
const findingsOf = (...parts) =>
  distinct(parts.flatMap((p) => p.findings ?? [])).map((i) => page.graph.findings[i]).sort(bySeverity);
const serious = (findings) => findings.filter((f) => f.severity !== "info");
const toneOf = (...parts) => serious(findingsOf(...parts))[0]?.severity ?? "";

function findingCard(f, brief, ...more) {
  const where = [placeText(f, f), f.code].filter(Boolean).join(" · ");
  const rest = brief ? [] : [
    (f.notes ?? []).map((note) => el("p.soft", note)),
    (f.related ?? []).map((r) => el("p.soft", r.message + " ", el("span.place", placeText(r, r)))),
    f.fix && el("p.soft", el("b", "Fix: "), f.fix),
  ];
  return problemCard(f.severity, f.severity, f.message, el("p.place", where), ...rest, ...more);
}

function problemCard(tone, title, text, ...more) {
  return el(`div.finding.${tone}`, el("p", el("span.severity", title + " "), text), ...more);
}

// textOf returns what search looks through for an item: every word that the page shows of it, in lower case.
// It is read from the elements that draw returns, so it cannot miss a word that is on screen. Those may also be plain strings.
function textOf(item, draw) {
  if (!page.searchTexts.has(item)) {
    const texts = (node) => (node.nodeType === Node.TEXT_NODE ? node.data : [...node.childNodes].map(texts).join(" "));
    page.searchTexts.set(item, texts(el("div", draw(item))).toLowerCase());
  }
  return page.searchTexts.get(item);
}

const address = () => new URLSearchParams(location.hash.slice(1));

// The filters, which live in the address so that a view can be linked to.
function filters() {
  const query = address();
  const search = query.get("search") ?? "";
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const namespace = query.get("namespace") ?? "";
  const takes = (item, draw, namespaces) =>
    (!namespace || namespaces.includes(namespace)) && words.every((word) => textOf(item, draw).includes(word));
  return { view: query.get("view") ?? "graph", search, words, namespace, problems: query.has("problems"), takes };
}

// paged shows the first of many items, and a button for the next.
function paged(items, size, draw) {
  const shown = items.slice(0, page.limit + size);
  const next = () => {
    page.limit += size;
    render();
  };
  const left = items.length - shown.length;
  const label = `Show ${Math.min(size, left)} more of ${left.toLocaleString("en")}`;
  return [draw(shown), left > 0 && el("button.more", { click: next, "data-key": "more" }, label)];
}

// folded is a details element that stays as the reader left it when the page is drawn again.
function folded(selector, key, summary, ...content) {
  const open = keyed(key)?.parentElement.open;
  return el(`details.${selector}`, open ? { open: "" } : {}, el("summary", { "data-key": key }, summary), ...content);
}

function summarise(shown, total, one, many) {
  const text = (shown === total ? "" : `${shown.toLocaleString("en")} of `) + count(total, one, many);
  if (byId("summary").textContent !== text) byId("summary").textContent = text;
}

const nothing = (total, none) => el("p.empty", total ? "Nothing passes the filters." : none);
