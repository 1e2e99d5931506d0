// The edges of a chain, drawn between its boxes wherever CSS has put them.

const redraws = new WeakMap();
const resizes = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.isConnected) redraws.get(target)();
    else resizes.unobserve(target);
  }
});

const shareText = (e) => [e.mirror && "mirror", e.percent !== undefined && e.percent !== 100 && percent(e.percent)].filter(Boolean).join(" ");

function wire(columns, chain, boxes) {
  const wires = el("svg.wires", { "aria-hidden": true });
  const shares = el("div.wires");
  let drawn = [];
  columns.prepend(wires, shares);
  redraws.set(columns, () => {
    const frame = columns.getBoundingClientRect();
    const anchor = (element, side) => {
      const r = element.getBoundingClientRect();
      return { x: r[side] - frame.left, y: r.top + r.height / 2 - frame.top };
    };
    const taken = [];
    drawn = chain.edges.map((edge) => {
      const source = boxes.get(edge.from);
      const from = anchor(edge.rule ? source.querySelectorAll(".rule")[edge.rule - 1] : source, "right");
      const to = anchor(boxes.get(edge.to), "left");
      return { edge, line: line(edge, from, to), share: share(edge, from, to, taken) };
    });
    fill(wires, drawn.map((d) => d.line));
    fill(shares, drawn.map((d) => d.share));
  });
  resizes.observe(columns);

  const light = (id) => {
    const lit = id ? new Set([...follow(chain, id, "from", "to"), ...follow(chain, id, "to", "from")]) : null;
    for (const { edge, line, share } of drawn) {
      line.classList.toggle("lit", Boolean(lit?.has(edge)));
      for (const part of [line, share]) part?.classList.toggle("dimmed", Boolean(lit && !lit.has(edge)));
    }
  };
  for (const type of ["mouseover", "focusin"]) columns.addEventListener(type, (event) => light(event.target.closest(".node")?.dataset.node));
  for (const type of ["mouseleave", "focusout"]) columns.addEventListener(type, () => light());
}

// follow returns the edges on every path from a node, in one direction.
function follow(chain, id, near, far) {
  return chain.edges.filter((e) => e[near] === id).flatMap((e) => [e, ...follow(chain, e[far], near, far)]);
}

function line(edge, from, to) {
  const end = to.x - 7;
  const middle = (from.x + end) / 2;
  const curve = el("path.curve", { d: `M${from.x} ${from.y}C${middle} ${from.y} ${middle} ${to.y} ${end} ${to.y}` });
  if (edge.percent !== undefined && !edge.mirror) curve.style.strokeWidth = 1.2 + edge.percent / 55;
  return el(`g.wire.${edge.state}.${edge.mirror ? "mirror" : ""}`, curve, el("path.head", { d: `M${to.x} ${to.y}l-8 -4.5v9z` }));
}

// share puts an edge's text at the first of a few points along it that no other text has taken.
function share(edge, from, to, taken) {
  const text = [edge.state === "broken" && "✕", shareText(edge)].filter(Boolean).join(" ");
  if (!text) return null;
  const points = [0.55, 0.72, 0.38, 0.85, 0.2].map((t) => ({
    x: from.x + (to.x - 7 - from.x) * (1.5 * t * (1 - t) + t ** 3),
    y: from.y + (to.y - from.y) * t * t * (3 - 2 * t),
  }));
  const at = points.find((p) => taken.every((q) => Math.abs(p.y - q.y) > 18 || Math.abs(p.x - q.x) > 56)) ?? points[0];
  taken.push(at);
  const pill = el(`span.share.${edge.state}`, text);
  Object.assign(pill.style, { left: at.x + "px", top: at.y + "px" });
  return pill;
}
