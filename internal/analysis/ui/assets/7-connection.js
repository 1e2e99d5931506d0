// Follows the server, and says so plainly whenever what is shown may no longer be true.

const [shortestPause, longestPause] = [1000, 10000];
// A server that is silent for this long is shown as not answering. After longestWait the question is given up and asked anew.
const [patience, longestWait] = [4000, 60000];

const connection = {
  etag: "", // of the graph that is shown
  status: "", // as much of the status as is shown, as JSON
  heardAt: null, // when the server last answered in full
};

async function ask(path, options) {
  // fetch refuses an address with a password in it, which the page's own may have.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(longestWait), ...options });
  if (!response.ok && response.status !== 304) throw new Error((await response.text()).trim() || response.statusText);
  return response;
}

function followServer() {
  // A hidden tab asks for nothing, so what it shows when it comes back is old until the next answer.
  document.addEventListener("visibilitychange", () => {
    if (Date.now() - connection.heardAt > patience) showStale("info", "reconnecting", "The page was not following the server.");
  });
  poll();
}

// poll asks only while the page can be seen, so that a forgotten tab costs the server nothing.
// A server that is slow to answer is asked less often.
async function poll() {
  const start = performance.now();
  const silence = setTimeout(() => showStale("error", "not answering", "The server does not answer."), patience);
  try {
    if (!document.hidden) await refresh();
  } catch (error) {
    showStale("error", "disconnected", `The server cannot be asked: ${error.message}.`);
  }
  clearTimeout(silence);
  setTimeout(poll, Math.min(shortestPause + 4 * (performance.now() - start), longestPause));
}

async function refresh() {
  // The status is shown without waiting for the graph, since it can say why a server is unable to draw one.
  const status = await (await ask("../debug/status")).json();
  const statusChanged = takeStatus(status);
  if (statusChanged) {
    renderProblems();
    if (status.problems.length && !page.stale) showHealth(false);
  }
  const drawing = await ask("graph", { headers: connection.etag ? { "If-None-Match": connection.etag } : {} });
  if (drawing.ok) {
    load(await drawing.json());
    offerCallers();
    connection.etag = drawing.headers.get("ETag");
  }
  const wasStale = page.stale;
  if (wasStale && tracing.answer?.error) tracing.answer = null; // it may have failed only because the server was away
  page.revision = drawing.headers.get("Telltale-Revision");
  connection.heardAt = new Date();
  setStale(false);
  if (statusChanged || drawing.ok || wasStale) renderAnew();
  else if (filters().view === "trace") renderTrace();
  showHealth(drawing.headers.has("Telltale-Behind"));
}

// takeStatus keeps a new status, and reports whether it differs from the last in anything that the page shows.
function takeStatus(status) {
  const shown = JSON.stringify(status, (key, value) => (["sent", "acked", "settled"].includes(key) ? undefined : value));
  if (shown === connection.status) return false;
  connection.status = shown;
  page.status = status;
  // A proxy that has just reconnected has two streams for a moment. The map keeps the last, so the worst is put last.
  page.proxies = new Map(status.proxies.toSorted((a, b) => byState(b, a)).map((p) => [proxyName(p), p]));
  return true;
}

function renderAnew() {
  page.searchTexts = new WeakMap();
  render();
}

// showHealth is green only if the server knows of nothing wrong or under way, and the page shows all that is in effect.
function showHealth(behind) {
  const { problems } = page.status;
  const lasting = problems.filter((p) => p.severity !== "pending");
  byId("connection").title = firstFew(problems.map(problemText), 5);
  if (lasting.length) showConnection(worstTone(lasting.map(problemTone)), count(lasting.length, "problem"));
  else if (problems.length || behind) showConnection("info", "catching up");
  else showConnection("good", "live");
}

function showStale(tone, text, why) {
  showConnection(tone, text);
  const time = connection.heardAt?.toLocaleTimeString();
  const since = time ? ` What is shown is from ${time}, and may no longer be true.` : "";
  if (byId("stale").textContent !== why + since) byId("stale").textContent = why + since;
  byId("stale").className = tone;
  if (page.stale) return;
  setStale(true);
  renderAnew();
}

function setStale(stale) {
  page.stale = stale;
  byId("stale").hidden = !stale;
  document.body.classList.toggle("stale", stale);
}

function showConnection(tone, text) {
  const shown = byId("connection").firstElementChild;
  if (shown?.textContent !== text || !shown.classList.contains(tone)) fill(byId("connection"), tag(tone, text));
}
