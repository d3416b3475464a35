// Selecting a node of the concept graph shows its panel, and lights its edges and its neighbours.
// The address holds the selection. Without this script, every panel shows.

const panels = [...document.querySelectorAll(".panel")];
const edges = [...document.querySelectorAll("[data-ends]")];
const nodes = [...document.querySelectorAll("svg a")];

const panelAt = (hash) => panels.find((panel) => `#${panel.id}` === hash);

function select() {
  const chosen = panelAt(location.hash);
  for (const panel of panels) panel.hidden = panel !== (chosen ?? panels[0]);
  const neighbours = new Set();
  for (const edge of edges) {
    const ends = edge.dataset.ends.split(" ");
    const isLit = ends.includes(chosen?.id);
    edge.classList.toggle("lit", isLit);
    edge.classList.toggle("dim", Boolean(chosen) && !isLit);
    if (isLit) for (const end of ends) neighbours.add(`#${end}`);
  }
  for (const node of nodes) {
    node.classList.toggle("selected", node.getAttribute("href") === location.hash);
    node.classList.toggle("neighbour", neighbours.has(node.getAttribute("href")));
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  const panel = link && panelAt(link.getAttribute("href"));
  if (!panel) return;
  // The browser would jump to the panel, and so away from the lit edges.
  event.preventDefault();
  history.pushState(null, "", `#${panel.id}`);
  select();
  (link.closest("svg") ? panel.firstElementChild : panel).scrollIntoView({ block: "nearest" });
  if (!link.closest("svg")) panel.focus({ preventScroll: true });
});
addEventListener("hashchange", select);
select();
