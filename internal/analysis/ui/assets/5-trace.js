// The trace form.

const traceForm = document.querySelector("#trace form");
let latestTrace = 0;

function traceFrom(proxy) {
  traceForm.elements.from.value = proxy;
  go({ view: "trace" });
  traceForm.elements.url.focus();
}

function offerCallers() {
  const names = distinct([...page.graph.nodes.values()].flatMap((n) => n.proxies ?? [])).sort();
  fill(byId("callers"), ["outside", ...names].map((value) => el("option", { value })));
}

async function trace(event) {
  event.preventDefault();
  const mine = ++latestTrace;
  fill(byId("outcomes"), el("p.empty", "Tracing…"));
  let shown;
  try {
    const response = await ask("trace", { method: "POST", body: new URLSearchParams(new FormData(traceForm)) });
    const { warnings = [], outcomes } = await response.json();
    shown = [warnings.map((text) => problemCard("warning", "warning", text)), outcomeCards(outcomes)];
  } catch (error) {
    shown = problemCard("error", "no trace", error.message);
  }
  if (mine === latestTrace) fill(byId("outcomes"), shown);
}

const outcomeTone = (o) => (o.status === 0 || o.status >= 400 ? "error" : o.reason ? "warning" : "good");

// outcomeCards shows every share at a glance, and unfolds the steps of the first that fails, or else of the likeliest.
function outcomeCards(outcomes) {
  const unfolded = outcomes.find((o) => outcomeTone(o) === "error") ?? outcomes[0];
  const part = (o) => {
    const span = el(`span.${outcomeTone(o)}`);
    span.style.flexGrow = o.percent;
    return span;
  };
  return [outcomes.length > 1 && el("div.split", outcomes.map(part)), outcomes.map((o) => outcomeCard(o, o === unfolded))];
}

function outcomeCard(outcome, open) {
  const tone = outcomeTone(outcome);
  const reached = "reaches " + firstFew((outcome.destinations ?? []).map((d) => d.workload), 3);
  const steps = outcome.steps ?? [];
  return el(`details.card.outcome.${tone}`, open ? { open: "" } : {},
    el("summary", el("h2", percent(outcome.percent), " ", tag(tone, `${outcome.status || "no answer"} ${outcome.flags ?? ""}`.trim()), " ", outcome.reason || reached)),
    el("ol", steps.map((step, i) => stepLine(step, step.proxy !== steps[i - 1]?.proxy))),
    outcome.received && receivedText(outcome.received));
}

function receivedText({ host, path, headers }) {
  const lines = [host + path, ...Object.entries(headers).map(([name, value]) => `${name}: ${value}`)];
  return el("details.extra", el("summary", "What the application receives"), lines.map((line) => el("p.place", line)));
}

function stepLine(step, arrives) {
  return el("li",
    el("b", arrives && step.proxy), el("span.soft", step.stage),
    el("div", step.assumed && [tag("warning", "assumed"), " "], step.message,
      distinct((step.sources ?? []).map((source) => placeText(source, source))).map((place) => el("p.place", place))));
}
