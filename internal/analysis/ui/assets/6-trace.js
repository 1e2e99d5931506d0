// The trace view. The request lives in the address, so a trace can be linked to, and is traced again when the config changes.

const traceForm = document.querySelector("#trace form");
const traceFields = [...traceForm.elements].map((field) => field.name).filter(Boolean);

const tracing = {
  link: null, // the request as the address has it
  request: null, // the request in full, with any credentials; null if there is none to trace
  asking: false,
  answer: null, // the result or the error, and the revision of the config that was traced
  drawn: "", // what is on screen, so that it stays as the reader unfolded it while nothing changes
};

function traceFrom(proxy) {
  go({ ...Object.fromEntries(traceFields.map((name) => [name, ""])), view: "trace", from: proxy });
  traceForm.elements.url.focus();
}

function offerCallers() {
  const names = distinct([...page.graph.nodes.values()].flatMap((n) => n.proxies ?? [])).sort();
  fill(byId("callers"), ["outside", ...names].map((value) => el("option", { value })));
}

// An address gets into histories and chats, so the value of a header that may be a credential is left out of it.
const credentialHeader = /^([^:\n]*(?:authorization|cookie|token|secret|jwt|api-?key)[^:\n]*:)(?!.*\{token\}).*\S.*$/gim;
const leftOut = "(left out of the link)";
const linkedFields = () => new URLSearchParams(traceFields.map((name) => [name, address().get(name) ?? ""]));

function submitTrace(event) {
  event.preventDefault();
  const fields = Object.fromEntries(new FormData(traceForm));
  const linked = { ...fields, headers: fields.headers.replace(credentialHeader, `$1 ${leftOut}`) };
  Object.assign(tracing, { link: String(new URLSearchParams(linked)), request: new URLSearchParams(fields), answer: null });
  go({ view: "trace", ...linked });
}

// followLink fills in the form when the address names a request other than the one that is shown.
function followLink() {
  const fields = linkedFields();
  if (String(fields) === tracing.link) return;
  for (const [name, value] of fields) traceForm.elements[name].value = value;
  traceForm.querySelector("details").open ||= ["address", "sourceIP", "clientCert"].some((name) => fields.get(name));
  Object.assign(tracing, { link: String(fields), request: fields.get("url") ? fields : null, answer: null });
}

function renderTrace() {
  followLink();
  const { request, answer } = tracing;
  if (!request) return showTrace("empty", () => el("p.empty", "A trace walks the compiled config. No request is sent."));
  if (request.get("headers").includes(leftOut)) {
    return showTrace("incomplete", () => problemCard("warning", "not traced", "The link leaves out the value of a header. Fill it in."));
  }
  const current = answer?.revision === page.revision;
  if (!current && !page.stale) askForTrace();
  byId("outcomes").classList.toggle("stale", !current);
  if (!answer) return showTrace("waiting", () => el("p.empty", page.stale ? "Waiting for the server…" : "Tracing…"));
  if (answer.error) return showTrace(answer.error, () => problemCard("error", "no trace", answer.error));
  const doubts = doubtsAbout(answer.result);
  const { errors = [] } = answer.result;
  showTrace(JSON.stringify([answer.result, doubts]), () => el("div.result",
    el("p.place.request", answer.result.request),
    doubts.map((text) => problemCard("warning", "warning", text)),
    errors.map((f) => findingCard(f, true)),
    outcomeCards(answer.result.outcomes, doubts.length + errors.length > 0)));
}

function showTrace(key, draw) {
  if (tracing.drawn !== key) fill(byId("outcomes"), draw());
  tracing.drawn = key;
}

// askForTrace has one question open at a time. If the request or the config changes meanwhile, renderTrace asks again.
async function askForTrace() {
  if (tracing.asking) return;
  tracing.asking = true;
  const { request } = tracing;
  const answer = { revision: page.revision };
  try {
    answer.result = await (await ask("trace", { method: "POST", body: request })).json();
  } catch (error) {
    answer.error = error.message;
  }
  tracing.asking = false;
  if (request === tracing.request) tracing.answer = answer;
  if (filters().view === "trace") renderTrace();
}

// doubtsAbout lists why a request may fare otherwise than traced: the trace's own warnings, and each proxy on the way
// that does not run the config that was traced.
function doubtsAbout({ warnings = [], outcomes }) {
  const names = outcomes.flatMap((o) => [...(o.steps ?? []).map((s) => s.proxy), ...(o.destinations ?? []).map((d) => d.workload)]);
  const proxies = distinct(names).map((name) => page.proxies.get(name)).filter(Boolean);
  const lagging = proxies.filter((p) => ["error", "warning"].includes(stateOf(p).tone));
  return [...warnings, ...lagging.map((p) => `${proxyName(p)} does not run the config that was traced: ${stateOf(p).text}`)];
}

const assumptionsOf = (outcome) => distinct((outcome.steps ?? []).filter((step) => step.assumed).map((step) => step.message));

// outcomeTone is green only for a request that is sure to reach the application.
function outcomeTone(outcome, doubted) {
  if (outcome.unjudged) return "warning";
  if (outcome.status === 0 || outcome.status >= 400) return "error";
  return outcome.reason || doubted || assumptionsOf(outcome).length ? "warning" : "good";
}

// outcomeCards shows every share at a glance, and unfolds the steps of the first that fails, or else of the likeliest.
function outcomeCards(outcomes, doubted) {
  const tone = (o) => outcomeTone(o, doubted);
  const unfolded = outcomes.find((o) => tone(o) === "error") ?? outcomes[0];
  const part = (o) => {
    const span = el(`span.${tone(o)}`);
    span.style.flexGrow = o.percent;
    return span;
  };
  return [outcomes.length > 1 && el("div.split", outcomes.map(part)), outcomes.map((o) => outcomeCard(o, tone(o), o === unfolded))];
}

function outcomeCard(outcome, tone, open) {
  const assumptions = assumptionsOf(outcome);
  const status = [outcome.status || (outcome.unjudged ? "not judged" : "no answer"), outcome.flags, assumptions.length && "assumed"].filter(Boolean).join(" ");
  const workloads = firstFew((outcome.destinations ?? []).map((d) => d.workload), 3);
  const headline = outcome.reason || `${assumptions.length ? "may reach" : "reaches"} ${workloads}`;
  const steps = outcome.steps ?? [];
  return el(`details.card.outcome.${tone}`, open ? { open: "" } : {},
    el("summary", el("h2", percent(outcome.percent), " ", tag(tone, status), " ", headline),
      assumptions.map((text) => el("p.assumption", text))),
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
    el("div", step.assumed && [tag("warning", "assumed"), " "], step.dryRun && [tag("info", "dry run"), " "], step.message,
      distinct((step.sources ?? []).map((source) => placeText(source, source))).map((place) => el("p.place", place))));
}
