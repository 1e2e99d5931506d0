// Starts the page: from the graph in the file, or else from the server.

const embedded = JSON.parse(byId("data").textContent);
const views = { graph: graphView, findings: findingsView, ...(embedded ? {} : { proxies: proxiesView, trace: () => null }) };

// go changes the address and shows what it then names. A change of view gets an entry in the browser's history.
function go(changes) {
  const query = address();
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  history["view" in changes ? "pushState" : "replaceState"](null, "", "#" + query);
  restart();
}

function restart() {
  page.limit = 0;
  document.querySelector("main").scrollTop = 0;
  render();
}

function render() {
  if (!page.graph) return;
  const filter = filters();
  const view = Object.hasOwn(views, filter.view) ? filter.view : "graph";
  for (const button of document.querySelectorAll("nav button")) button.setAttribute("aria-current", button.dataset.view === view);
  byId("filters").hidden = view === "trace";
  byId("trace").hidden = view !== "trace";
  renderFilters(filter);
  renderCounts();
  renderProblems();
  fill(byId("list"), views[view](filter));
  renderInspector();
  if (view === "trace") renderTrace();
}

function renderFilters(filter) {
  const namespaces = distinct([
    ...page.graph.chains.flatMap((chain) => chain.namespaces), ...page.graph.findings.map((f) => f.resource.namespace),
    ...(page.status?.proxies ?? []).map((p) => p.namespace), filter.namespace,
  ]).filter(Boolean).sort(new Intl.Collator("en", { numeric: true }).compare);
  const select = byId("namespace");
  if (String([...select.options].map((o) => o.value)) !== String(["", ...namespaces]) || !select.length) {
    fill(select, el("option", { value: "" }, "All namespaces"), namespaces.map((value) => el("option", { value }, value)));
  }
  select.value = filter.namespace;
  byId("problems").checked = filter.problems;
  if (byId("search").value !== filter.search) byId("search").value = filter.search;
}

function renderCounts() {
  const badge = (found) => tones.map((tone) => {
    const n = found.filter((t) => t === tone).length;
    return n && tag(tone, n.toLocaleString("en"));
  });
  fill(byId("findings-count"), badge(allFindings().map((f) => f.severity)));
  fill(byId("proxies-count"), badge((page.status?.proxies ?? []).map((p) => stateOf(p).tone)));
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
}

function shortcut(event) {
  if (event.key === "Escape" && page.selected) inspect(null);
  if (event.key === "/" && !event.target.matches("input, textarea")) {
    event.preventDefault();
    byId("search").focus();
  }
}

for (const button of document.querySelectorAll("nav button")) {
  button.hidden = !Object.hasOwn(views, button.dataset.view);
  button.addEventListener("click", () => go({ view: button.dataset.view }));
}
byId("search").addEventListener("input", (event) => go({ search: event.target.value }));
byId("namespace").addEventListener("change", (event) => go({ namespace: event.target.value }));
byId("problems").addEventListener("change", (event) => go({ problems: event.target.checked }));
byId("theme").addEventListener("click", switchTheme);
traceForm.addEventListener("submit", submitTrace);
addEventListener("keydown", shortcut);
addEventListener("hashchange", restart);

if (embedded) {
  load(embedded);
  render();
} else {
  fill(byId("list"), el("p.empty", "Reading the mesh…"));
  followServer();
}
