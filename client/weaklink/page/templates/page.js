// A link to a panel shows it, and hides the others. Without this script, all of them show.
const panels = [...document.querySelectorAll(".panel")];
const links = [...document.querySelectorAll("a[data-panel]")];

function select(id) {
  for (const panel of panels) panel.hidden = panel.id !== id;
  for (const link of links) link.classList.toggle("selected", link.dataset.panel === id);
}

for (const link of links) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    select(link.dataset.panel);
    document.getElementById(link.dataset.panel).scrollIntoView({ block: "nearest" });
  });
}
if (panels.length) select(panels.some((x) => `#${x.id}` === location.hash) ? location.hash.slice(1) : panels[0].id);
