// One figure: its place on the page, its drawing, and its export.

// Names come from users' files, so text only ever enters the page as text.
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function frameFor(id) {
  const plot = make("div", { id, className: "plot" });
  const onclick = () =>
    Plotly.downloadImage(plot, { format: "svg", filename: id, width: plot.clientWidth, height: plot.clientHeight });
  return make("figure", {}, plot, make("button", { className: "save", onclick }, "Save as SVG"));
}

function draw(plot, data, layout) {
  const isTouched = matchMedia("(pointer: coarse)").matches;
  const shared = {
    // With no pointer to hover, the zoom buttons always show, and need room.
    margin: { l: 55, r: isTouched ? 26 : 10, t: 30, b: 45 },
    font: { family: "system-ui, sans-serif" },
    modebar: { orientation: "v" },
    // The same revision at every update keeps the reader's zoom and hidden traces.
    uirevision: "kept",
    // On a phone, a drag must scroll the page.
    dragmode: isTouched ? false : "zoom",
  };
  for (const name of ["xaxis", "yaxis"]) layout[name] = { automargin: true, ...layout[name] };
  return Plotly.react(plot, data, { ...shared, ...layout }, {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
  });
}
