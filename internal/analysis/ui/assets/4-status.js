// The findings, and what only a running server knows: proxies and held edits.

const allFindings = () => page.graph.findings.toSorted(bySeverity);

const showInGraph = (search, namespace) => go({ view: "graph", search, namespace, problems: false });

function findingsView(filter) {
  const all = allFindings();
  const text = (f) => `${f.severity} ${f.code} ${f.message} ${placeText(f, f)}`.toLowerCase();
  const found = all.filter((f) => filter.takes(text(f), [f.resource.namespace]) && (!filter.problems || f.severity !== "info"));
  summarise(found.length, all.length, "finding");
  if (!found.length) return nothing(all.length, "No findings.");
  const card = (f, i) => {
    const { name, namespace } = f.resource;
    const drawn = name && page.graph.chains.some((chain) => chain.namespaces.includes(namespace) && chain.text.includes(name.toLowerCase()));
    return findingCard(f, false, drawn && el("button.link", { click: () => showInGraph(name, namespace), "data-key": "finding " + i }, "Show in the graph"));
  };
  return paged(found, 100, (shown) => el("div.stack", shown.map(card)));
}

const xdsTypes = ["CDS", "LDS", "EDS", "RDS", "ECDS", "SDS"];
const stateTones = { SYNCED: "good", STALE: "warning", REJECTED: "error", WITHHELD: "error" };
const proxyName = (p) => `${p.name}.${p.namespace}`;

function stateOf(proxy) {
  if (proxy.error) return { tone: "error", text: "failed" };
  const states = Object.values(proxy.types).map((t) => t.state);
  const state = ["REJECTED", "WITHHELD", "STALE"].find((s) => states.includes(s)) ?? "SYNCED";
  return { tone: stateTones[state], text: state.toLowerCase() };
}

// syncOf sums up the proxies of a box, or is null if it has none or the page is not live.
function syncOf(node) {
  if (!page.status || !node.proxies) return null;
  const states = node.proxies.map((name) => page.proxies.get(name)).filter(Boolean).map(stateOf);
  if (!states.length) return { tone: "info", text: "not connected" };
  const tone = worstTone(states.map((s) => s.tone));
  const worst = states.filter((s) => s.tone === tone);
  return { tone, text: (node.proxies.length > 1 ? `${worst.length}/${node.proxies.length} ` : "") + worst[0].text };
}

function faultsOf(proxy) {
  const cards = Object.entries(proxy.types).flatMap(([type, of]) => (of.faults ?? []).map((fault) =>
    problemCard("error", `${type} ${fault.withheld ? "withheld" : "rejected"}`, fault.reason,
      (fault.causes ?? []).slice(0, 3).map((cause) => el("p.place", placeText(cause, cause))), el("p.place", firstFew(fault.resources ?? [], 3)))));
  return proxy.error ? [problemCard("error", "not compiled", proxy.error), ...cards] : cards;
}

const faultLine = (proxy) => proxy.error || Object.values(proxy.types).flatMap((of) => of.faults ?? [])[0].reason;

function proxyLine(name) {
  const proxy = page.proxies.get(name);
  const state = proxy ? stateOf(proxy) : page.status && { tone: "info", text: "not connected" };
  return el("div.stack", el("p", name + " ", state && tag(state.tone, state.text)), proxy && faultsOf(proxy));
}

function proxiesView(filter) {
  const all = page.status?.proxies ?? [];
  const rank = (p) => tones.indexOf(stateOf(p).tone);
  const text = (p) => `${proxyName(p)} ${p.type} ${p.version} ${p.address} ${stateOf(p).text}`.toLowerCase();
  const proxies = all.filter((p) => filter.takes(text(p), [p.namespace]) && (!filter.problems || stateOf(p).tone !== "good"));
  summarise(proxies.length, all.length, "proxy", "proxies");
  if (!proxies.length) return nothing(all.length, "No proxy is connected.");
  const titles = ["Proxy", "Type", ...xdsTypes, "Version", "Connected"];
  const cell = (state) => el("td", state in stateTones ? tag(stateTones[state], state.toLowerCase()) : el("span.soft", { title: "not sent" }, "–"));
  const rows = (p) => {
    const faults = faultsOf(p);
    const name = el("button.link", { click: () => showInGraph(proxyName(p), ""), title: "Show in the graph", "data-key": "proxy " + p.id }, proxyName(p));
    return [
      el("tr", el("th", { scope: "row" }, name), el("td", p.type), xdsTypes.map((type) => cell(p.types[type]?.state)),
        el("td", `${p.version} `, el("span.soft", p.build)), el("td.soft", new Date(p.connected).toLocaleString())),
      faults.length && el("tr.faults", el("td", { colspan: titles.length }, folded("", "faults " + p.id, faultLine(p), el("div.stack", faults)))),
    ];
  };
  return paged(proxies.sort((a, b) => rank(a) - rank(b)), 200, (shown) =>
    el("div.card.table", el("table", el("thead", el("tr", titles.map((title) => el("th", title)))), el("tbody", shown.flatMap(rows)))));
}

const holdReasons = {
  invalid: "is invalid", rejected: "would be refused by Envoy",
  waiting: "waits for a host or subset", "keeping-subsets": "drops a subset that is still in use",
};
const holdEffects = {
  "last-good": "Its last good version is in force.", "left-out": "It has no good version, and is left out.",
  denying: "It has no good version, and denies what it selects.", "with-subsets": "The subset is kept for now.",
  withholding: "Running proxies keep what they have, and new ones stay unready.",
};

function renderHolds() {
  const { holds = [], unreadable = [] } = page.status ?? {};
  const notice = (key, label, text, findings) =>
    folded("card", key, [tag("warning", label), " ", text], el("div.stack", findings.map((f) => findingCard(f))));
  const most = 5;
  fill(byId("holds"),
    unreadable.length && notice("unreadable", "unreadable", firstFew(distinct(unreadable.map((f) => f.file || f.message)), 3), unreadable),
    holds.slice(0, most).map((hold) => notice("hold " + refText(hold.resource), "held", [
      el("b", refText(hold.resource)), ` ${holdReasons[hold.reason] ?? hold.reason}. ${holdEffects[hold.effect] ?? hold.effect}`,
      hold.until && ` The hold ends at ${new Date(hold.until).toLocaleTimeString()}.`,
    ], hold.findings)),
    holds.length > most && notice("holds", "held", count(holds.length - most, "more edit"), holds.slice(most).flatMap((hold) => hold.findings)));
}
