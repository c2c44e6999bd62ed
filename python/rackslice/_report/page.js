// Draws each section's figure, and switches between its tabs.
"use strict";
const figures = JSON.parse(document.getElementById("figures").textContent);
const narrow = matchMedia("(max-width: 640px)");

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
    const height = layout.height;
    // With a height of its own, a figure would not follow the window's width.
    delete layout.height;
    if (narrow.matches) {
      // A finger on a chart must scroll the page. The buttons above it still zoom.
      layout.dragmode = false;
      for (const trace of data) if (trace.meta === "crowded") trace.visible = "legendonly";
    }
    // The legend gets room of its own, since on a narrow page it runs to many rows. It is drawn
    // first with room to spare, or Plotly would cut it short.
    chart.style.height = `${height + 30 * data.length}px`;
    await Plotly.react(chart, data, layout, config);
    await Plotly.relayout(chart, { autosize: true });
    const legend = chart.querySelector(".legend .bg")?.getBoundingClientRect().height ?? 0;
    chart.style.height = `${height + legend}px`;
    await Plotly.relayout(chart, { autosize: true });
    chart.dataset.drawn = index;
  };
  tabs.forEach((tab, index) => {
    tab.addEventListener("click", () => {
      tabs.forEach((other) => other.setAttribute("aria-pressed", other === tab));
      section.querySelector("figcaption").textContent = tab.dataset.caption;
      show(index);
    });
  });
  narrow.addEventListener("change", () => show(Number(chart.dataset.drawn ?? chart.dataset.shown)));
  show(Number(chart.dataset.shown)).then(() => {
    // The map's layers are painted over each other, so hiding one would falsify the rest.
    chart.on("plotly_legendclick", ({ data, curveNumber }) => !data[curveNumber].fill);
  });
}
