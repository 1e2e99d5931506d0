// The edges of a chain, drawn between its boxes wherever CSS has put them.

const redraws = new WeakMap();
const resizes = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.isConnected) redraws.get(target)();
    else resizes.unobserve(target);
  }
});

const shareText = (e) =>
  [e.mirror && "mirror", e.percent !== undefined && e.percent !== 100 && percent(e.percent)].filter(Boolean).join(" ");

function shareLabel(edge) {
  const text = [edge.state === "broken" && "✕", shareText(edge)].filter(Boolean).join(" ");
  return text && el(`span.share.${edge.state}`, text);
}

// wire draws the edges of a chain's card whenever its size changes, and returns the card.
function wire(card, chain) {
  const columns = card.querySelector(".columns");
  const boxes = boxesIn(columns);
  const exits = new Map([...columns.querySelectorAll(".exit")].map((exit) => [Number(exit.dataset.edge), exit]));
  const wires = el("svg.wires", { "aria-hidden": true });
  const crosses = el("div.wires");
  let drawn = [];
  columns.prepend(wires, crosses);
  redraws.set(columns, () => {
    const frame = columns.getBoundingClientRect();
    const anchor = (element, side) => {
      const r = element.getBoundingClientRect();
      return { x: r[side] - frame.left, y: r.top + r.height / 2 - frame.top };
    };
    // Routes run straight until they are past the widest share, so that none passes under another's.
    const straight = Math.max(0, ...[...exits.values()].map((exit) => exit.offsetWidth));
    const middles = [];
    drawn = chain.edges.map((edge) => {
      const exit = exits.get(edge.index);
      const from = exit ? anchor(exit, "left") : anchor(boxes.get(edge.from), "right");
      const to = anchor(boxes.get(edge.to), "left");
      if (!exit && edge.state === "broken") middles.push({ x: (from.x + to.x - arrowLength) / 2, y: (from.y + to.y) / 2 });
      return { edge, line: line(edge, from, to, exit ? straight : 0), share: exit };
    });
    fill(wires, drawn.map((d) => d.line));
    fill(crosses, crossesAt(middles));
  });
  resizes.observe(columns);

  // light picks out the paths through a box, and dims the rest.
  const light = (id) => {
    const lit = id ? new Set([...follow(chain, id, "from", "to"), ...follow(chain, id, "to", "from")]) : null;
    for (const { edge, line, share } of drawn) {
      line.classList.toggle("lit", Boolean(lit?.has(edge)));
      for (const part of [line, share]) part?.classList.toggle("dimmed", Boolean(lit && !lit.has(edge)));
    }
  };
  const lightTarget = (event) => light(event.target.closest(".node")?.dataset.node);
  for (const type of ["mouseover", "focusin"]) columns.addEventListener(type, lightTarget);
  for (const type of ["mouseleave", "focusout"]) columns.addEventListener(type, () => light());
  return card;
}

// follow returns the edges on every path from a node, in one direction.
function follow(chain, id, near, far) {
  return chain.edges.filter((e) => e[near] === id).flatMap((e) => [e, ...follow(chain, e[far], near, far)]);
}

const arrowLength = 7;

function line(edge, from, to, straight) {
  const [start, end] = [from.x + straight, to.x - arrowLength];
  const middle = (start + end) / 2;
  const curve = el("path.curve", { d: `M${from.x} ${from.y}H${start}C${middle} ${from.y} ${middle} ${to.y} ${end} ${to.y}` });
  if (edge.percent !== undefined && !edge.mirror) curve.style.strokeWidth = 1.2 + edge.percent / 55;
  return el(`g.wire.${edge.state}.${edge.mirror ? "mirror" : ""}`, curve, el("path.head", { d: `M${to.x} ${to.y}l-8 -4.5v9z` }));
}

// crossesAt marks the broken edges that are not routes, at their middles. Edges that meet there share one cross.
function crossesAt(middles) {
  const meet = (p, q) => Math.abs(p.x - q.x) < 26 && Math.abs(p.y - q.y) < 20;
  return middles.filter((p, i) => !middles.slice(0, i).some((q) => meet(p, q))).map((p) => {
    const cross = el("span.share.broken", "✕");
    Object.assign(cross.style, { left: p.x + "px", top: p.y + "px" });
    return cross;
  });
}
