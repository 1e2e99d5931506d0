// The findings, and what only a running server knows: its proxies and its problems.

const allFindings = () => page.graph.findings.toSorted(bySeverity);

const showInGraph = (search, namespace) => go({ view: "graph", search, namespace, problems: false });

function findingsView(filter) {
  const all = allFindings();
  const passes = (f) => (!filter.problems || f.severity !== "info") && filter.takes(f, findingCard, [f.resource.namespace]);
  const found = all.filter(passes);
  summarise(found.length, all.length, "finding");
  if (!found.length) return nothing(all.length, "No findings.");
  const card = (f, i) => {
    const { name, namespace } = f.resource;
    const drawn = page.graph.chains.some((chain) => chain.namespaces.includes(namespace) && chain.findings.includes(f));
    const link = el("button.link", { click: () => showInGraph(name, namespace), "data-key": "finding " + i }, "Show in the graph");
    return findingCard(f, false, drawn && link);
  };
  return paged(found, 100, (shown) => el("div.stack", shown.map(card)));
}

const xdsTypes = ["CDS", "LDS", "EDS", "RDS", "ECDS", "SDS"];
const stateTones = { SYNCED: "good", STALE: "warning", REJECTED: "error", WITHHELD: "error" };
const proxyName = (p) => `${p.name}.${p.namespace}`;

// unlessStale takes back good news that the server no longer confirms.
const unlessStale = (state) => (page.stale && state.tone === "good" ? { tone: "info", text: "unknown" } : state);

function stateOf(proxy) {
  if (proxy.error) return { tone: "error", text: "failed" };
  const states = Object.values(proxy.types).map((t) => t.state);
  const state = ["REJECTED", "WITHHELD", "STALE", "SYNCED"].find((s) => states.includes(s));
  return state ? unlessStale({ tone: stateTones[state], text: state.toLowerCase() }) : { tone: "warning", text: "has no config" };
}

const byState = (a, b) => tones.indexOf(stateOf(a).tone) - tones.indexOf(stateOf(b).tone);

// syncOf sums up the proxies of a box, or is null if it has none or the page is not live.
function syncOf(node) {
  if (!page.status || !node.proxies) return null;
  const states = node.proxies.map((name) => page.proxies.get(name)).filter(Boolean).map(stateOf);
  if (!states.length) return { tone: "info", text: "not connected" };
  const tone = worstTone(states.map((s) => s.tone));
  const worst = states.filter((s) => s.tone === tone);
  const text = (node.proxies.length > 1 ? `${worst.length}/${node.proxies.length} ` : "") + worst[0].text;
  // A box is green only if every one of its proxies is known to be in sync.
  return { tone: tone === "good" && worst.length < node.proxies.length ? "info" : tone, text };
}

function faultsOf(proxy) {
  const card = (type, fault) =>
    problemCard("error", `${type} ${fault.withheld ? "withheld" : "rejected"}`, fault.reason,
      (fault.causes ?? []).slice(0, 3).map((cause) => el("p.place", placeText(cause, cause))),
      el("p.place", firstFew(fault.resources ?? [], 3)));
  const cards = Object.entries(proxy.types).flatMap(([type, of]) => (of.faults ?? []).map((fault) => card(type, fault)));
  return proxy.error ? [problemCard("error", "not compiled", proxy.error), ...cards] : cards;
}

const faultLine = (proxy) => proxy.error || Object.values(proxy.types).flatMap((of) => of.faults ?? [])[0].reason;

function proxyLine(name) {
  const proxy = page.proxies.get(name);
  const state = proxy ? stateOf(proxy) : page.status && { tone: "info", text: "not connected" };
  return el("div.stack", el("p", name + " ", state && tag(state.tone, state.text)), proxy && faultsOf(proxy));
}

const proxyColumns = ["Proxy", "Type", ...xdsTypes, "Version", "Connected"];

function proxiesView(filter) {
  const all = page.status?.proxies ?? [];
  const rowsAndDetails = (p) => [proxyRows(p), p.address, stateOf(p).text];
  const passes = (p) => (!filter.problems || stateOf(p).tone !== "good") && filter.takes(p, rowsAndDetails, [p.namespace]);
  const proxies = all.filter(passes).sort(byState);
  summarise(proxies.length, all.length, "proxy", "proxies");
  if (!proxies.length) return nothing(all.length, "No proxy is connected.");
  const head = el("thead", el("tr", proxyColumns.map((title) => el("th", title))));
  return paged(proxies, 200, (shown) => el("div.card.table", el("table", head, el("tbody", shown.map(proxyRows)))));
}

function proxyRows(p) {
  const cell = (state) => {
    if (!(state in stateTones)) return el("td", el("span.soft", { title: "not sent" }, "–"));
    const { tone, text } = unlessStale({ tone: stateTones[state], text: state.toLowerCase() });
    return el("td", tag(tone, text));
  };
  const link = { click: () => showInGraph(proxyName(p), ""), title: "Show in the graph", "data-key": "proxy " + p.id };
  const faults = faultsOf(p);
  return [
    el("tr", el("th", { scope: "row" }, el("button.link", link, proxyName(p))), el("td", p.type),
      xdsTypes.map((type) => cell(p.types[type]?.state)),
      el("td", `${p.version} `, el("span.soft", p.build)), el("td.soft", new Date(p.connected).toLocaleString())),
    faults.length && el("tr.faults",
      el("td", { colspan: proxyColumns.length }, folded("", "faults " + p.id, faultLine(p), el("div.stack", faults)))),
  ];
}

// isHeld reports whether a box or a policy has an edit that is not in effect.
function isHeld(part) {
  const object = refText(part.origin?.resource);
  return Boolean(object) && Boolean(page.status?.holds.some((hold) => refText(hold.resource) === object));
}

// A problem that is pending ends by itself, as a push or a grace period does.
const problemTone = (problem) => (problem.severity === "pending" ? "info" : problem.severity);

function problemText({ resource, proxies, message, until }) {
  const unnamed = !message.includes(refText(resource)) && refText(resource);
  const named = [firstFew(proxies ?? [], 3), unnamed, message].filter(Boolean).join(": ");
  return named + (until ? ` (until ${new Date(until).toLocaleTimeString()})` : "");
}

// renderProblems lists, above every view, what the server says is wrong.
// A push under way is left to the proxies' own tags, since a notice for each would make the page jump.
function renderProblems() {
  const problems = (page.status?.problems ?? []).filter((p) => p.severity !== "pending" || !p.proxies?.length);
  const most = 5;
  const rest = problems.slice(most);
  fill(byId("notices"), problems.slice(0, most).map(notice), rest.length &&
    folded(`card.${worstTone(rest.map(problemTone))}`, "more problems", count(rest.length, "more problem"), rest.map(notice)));
}

function notice(problem) {
  const selector = `card.${problemTone(problem)}`;
  const title = [tag(problemTone(problem), problem.kind), " ", problemText(problem)];
  const details = [
    ...(problem.findings ?? []).map((f) => findingCard(f)),
    ...(problem.causes ?? []).slice(0, 3).map((cause) => el("p.place", placeText(cause, cause))),
  ];
  if (!details.length) return el(`div.${selector}`, title);
  return folded(selector, `${problem.kind} ${refText(problem.resource)} ${problem.message}`, title, el("div.stack", details));
}
