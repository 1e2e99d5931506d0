// The graph: a card for each chain, with boxes laid out by CSS in four columns.

const kinds = {
  gateway: { column: "entry", title: "Gateway" },
  mesh: { column: "entry", title: "Sidecars", implicit: true },
  "virtual-service": { column: "route", title: "VirtualService" },
  "default-route": { column: "route", title: "Default route", implicit: true },
  service: { column: "pool", title: "Service" },
  subset: { column: "pool", title: "Subset" },
  workload: { column: "end", title: "Workload" },
  addresses: { column: "end", title: "Endpoints" },
};
const headings = { entry: "Gateway", route: "VirtualService", pool: "Service or subset", end: "Workload" };
const shortKinds = { PeerAuthentication: "mTLS", RequestAuthentication: "JWT", AuthorizationPolicy: "authz" };

function graphView(filter) {
  const all = page.graph.chains;
  const troubled = (chain) => chain.broken || serious(chain.findings).length || chain.members.some((n) => syncOf(n)?.tone === "error");
  const chains = all.filter((chain) => filter.takes(chain.text, chain.namespaces) && (!filter.problems || troubled(chain)));
  summarise(chains.length, all.length, "chain");
  if (!chains.length) return nothing(all.length, "There are no gateways, services or workloads.");
  // Whoever types svc-1 wants it before svc-100.
  const named = (chain) => chain.members.some((n) => filter.words.includes(n.name));
  if (filter.words.length) chains.sort((a, b) => named(b) - named(a));
  return [
    el("div.headings", { "aria-hidden": true }, Object.entries(headings).map(([column, text]) => el(`span.${column}`, text))),
    paged(chains, 25, (shown) => shown.map(chainCard)),
  ];
}

function chainCard(chain) {
  const boxes = new Map(chain.members.map((n) => [n.id, box(n, chain)]));
  const lone = chain.members.every((n) => n.kind === "workload");
  const tall = chain.members.length > 12;
  const columns = el(`div.columns.${lone ? "lone" : tall ? "tall" : ""}`, { keydown: (event) => step(event, chain, boxes) }, Object.keys(headings).map((column) =>
    el(`div.column.${column}`, chain.members.filter((n) => kinds[n.kind].column === column).map((n) => boxes.get(n.id)))));
  wire(columns, chain, boxes);
  const findings = serious(chain.findings);
  const most = 4;
  return el("article.card.chain",
    el("h2", chain.title, atMost(5, chain.namespaces).map((ns) => tag("info", ns)), chain.broken && tag("error", count(chain.broken, "broken link"))),
    columns,
    findings.length && el("div.stack", findings.slice(0, most).map((f) => findingCard(f, true)),
      findings.length > most && el("p.soft", `and ${findings.length - most} more; select a box to see its own`)));
}

const shortHost = (host) => host.replace(/\.[^.]+\.svc\..*$/, "");
const withoutDomain = (text) => text.replace(/\.svc\.cluster\.local\b/g, "");

function box(n, chain) {
  const key = `${chain.index} ${n.id}`;
  const broken = [...n.in, ...n.out].some((e) => e.state === "broken") || toneOf(n) === "error";
  const classes = [kinds[n.kind].implicit && "implicit", n.missing && "missing", broken && "broken"].filter(Boolean).join(".");
  const foreign = n.namespace && String(chain.namespaces) !== n.namespace;
  const problems = serious(findingsOf(n));
  const held = page.status?.holds.some((hold) => refText(hold.resource) === refText(n.origin?.resource));
  const sync = syncOf(n);
  const undefinedHere = n.missing && n.kind !== "addresses" && !n.details && (broken ? "not defined" : "not defined here");
  const name = { subset: () => [shortHost(n.host), " › ", n.name], "default-route": () => [shortHost(n.host), " ", el("small", "default route")] }[n.kind]?.() ?? n.name;
  return el(`button.node.${classes}`,
    { "data-key": key, "data-node": n.id, "aria-pressed": page.selected?.id === n.id, click: () => inspect({ id: n.id, key }) },
    el("span.name", el("span", name), foreign && el("small", n.namespace), el("span.tags",
      problems.length && tag(problems[0].severity, "! " + problems.length), held && tag("warning", "held"), sync && tag(sync.tone, sync.text))),
    [undefinedHere, ...briefDetails(n)].filter(Boolean).map((line) => el("span.detail", withoutDomain(line))),
    (n.rules ?? []).map((rule) => el(`span.rule.${toneOf(rule)}`, rule.match, rule.action && el("span.soft", rule.action))),
    n.policies && el("span.chips", atMost(5, byInterest(policiesOf(n))).map((p) => (p.id ? chip(p) : el("span.chip", p)))));
}

// atMost ends a long list with a count of the rest, which the inspector has.
const atMost = (most, items) => (items.length > most + 1 ? [...items.slice(0, most), `and ${items.length - most} more`] : items);

// Only a Gateway has many, one for each server, and then a last one that says where it runs.
const briefDetails = ({ details = [] }) => [...atMost(3, details.slice(0, -1)), ...details.slice(-1)];

function byInterest(policies) {
  const rank = (p) => (toneOf(p) ? -1 : ["selector", "namespace", "mesh"].indexOf(p.reach));
  return policies.length > 6 ? policies.toSorted((a, b) => rank(a) - rank(b)) : policies;
}

function chip(p) {
  const { kind, name } = p.origin.resource;
  const text = kind === "PeerAuthentication" ? p.summary : name;
  const label = kind === "AuthorizationPolicy" ? p.summary : shortKinds[kind] ?? kind;
  return el(`span.chip.${kind === "DestinationRule" ? "" : toneOf(p)}`, { title: p.id }, label + " ", el("b", text));
}

// step moves the focus with the arrow keys: sideways along an edge, up and down within a column.
function step(event, chain, boxes) {
  const id = event.target.dataset.node;
  const next = {
    ArrowRight: () => boxes.get(chain.edges.find((e) => e.from === id)?.to),
    ArrowLeft: () => boxes.get(chain.edges.find((e) => e.to === id)?.from),
    ArrowDown: () => event.target.nextElementSibling ?? event.target.closest(".chain").nextElementSibling?.querySelector(".node"),
    ArrowUp: () => event.target.previousElementSibling ?? event.target.closest(".chain").previousElementSibling?.querySelector(".node"),
  }[event.key]?.();
  if (next && !event.altKey) {
    event.preventDefault();
    next.focus();
  }
}

function inspect(selected) {
  const opener = page.selected?.key;
  page.selected = selected;
  for (const b of document.querySelectorAll(".node")) b.setAttribute("aria-pressed", b.dataset.node === selected?.id);
  renderInspector();
  (selected ? byId("inspector") : keyed(opener))?.focus();
}

function renderInspector() {
  const n = filters().view === "graph" && page.graph?.nodes.get(page.selected?.id);
  byId("inspector").hidden = !n;
  if (!n) return;
  const section = (title, items) => items.length > 0 && [el("h3", title), el("div.stack", items)];
  const place = (part) => el("p.place", placeText(part.position, part.origin));
  const loose = [...n.in, ...(n.kind === "mesh" ? [] : n.out)].filter((e) => e.state !== "ok");
  const route = (e) => {
    const to = page.graph.nodes.get(e.to);
    return el("p.soft", ["→", shareText(e), withoutDomain(to.host ?? to.name), to.kind === "subset" && "subset " + to.name, e.port && "port " + e.port].filter(Boolean).join(" "));
  };
  const traceable = page.status && n.proxies?.length;
  fill(byId("inspector"),
    el("button.plain", { click: () => inspect(null), "aria-label": "Close the details", "data-key": "close" }, "✕"),
    el("p.soft", kinds[n.kind].title + (n.namespace ? " in " + n.namespace : "")),
    el("h2", n.name),
    distinct([n.kind !== "virtual-service" && n.host !== n.name && n.host, ...(n.details ?? [])]).filter(Boolean).map((line) => el("p", line)),
    place(n),
    traceable && el("button.link", { click: () => traceFrom(n.proxies[0]), "data-key": "trace-from" }, "Trace a request from here"),
    section("Findings", [
      ...findingsOf(n, ...loose, ...policiesOf(n).filter((p) => p.origin.resource.kind !== "DestinationRule")).map((f) => findingCard(f)),
      ...loose.filter((e) => !e.findings).slice(0, 20).map((e) => problemCard("info", "unresolved", e.problem, place(e))),
    ]),
    section("Rules, in order", (n.rules ?? []).map((rule, i) =>
      el("div", el("code", rule.match), rule.action && el("p.soft", rule.action), n.out.filter((e) => e.rule === i + 1).map(route), el("p.place", lineText(rule.position))))),
    section("Policies", policiesOf(n).map((p) =>
      el("div", el("p", p.id + " ", p.summary && tag("info", p.summary)),
        el("p.place", [lineText(p.position), p.reach !== "selector" && "for the whole " + p.reach].filter(Boolean).join(" · "))))),
    section("Proxies", (n.proxies ?? []).slice(0, 50).map(proxyLine)));
}
