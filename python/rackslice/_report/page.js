// Draws each section's figure, and switches between its tabs.
"use strict";
const figures = JSON.parse(document.getElementById("figures").textContent);

for (const chart of document.querySelectorAll(".chart")) {
  const section = chart.closest("section");
  const tabs = [...section.querySelectorAll(".tabs button")];
  const config = {
    responsive: true,
    displaylogo: false,
    // Listed in full, so that no version of Plotly adds a button that uploads the chart.
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
    toImageButtonOptions: { filename: `rackslice-${section.id}`, scale: 2 },
  };
  const show = async (index) => {
    const { data, layout } = structuredClone(figures[section.id][index]);
    chart.style.height = `${layout.height}px`;
    // With a height of its own, a figure would not follow the window's width.
    delete layout.height;
    await Plotly.react(chart, data, layout, config);
    chart.dataset.drawn = index;
  };
  tabs.forEach((tab, index) => {
    tab.addEventListener("click", () => {
      tabs.forEach((other) => other.setAttribute("aria-pressed", other === tab));
      section.querySelector("figcaption").textContent = tab.dataset.caption;
      show(index);
    });
  });
  show(Number(chart.dataset.shown));
}
