// Shows a view. Shown again, it changes only what differs, so that the reader keeps their place.

const parts = new Map();

// Calls `redraw` unless the element already shows `value`.
function refresh(element, value, redraw) {
  const shown = JSON.stringify(value);
  if (element.shown !== shown) redraw();
  element.shown = shown;
}

// Moving an element that is already in its place would end a drag on it.
function arrange(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, at) => parent.children[at] === child || parent.insertBefore(child, parent.children[at] ?? null));
}

function part(key, create) {
  if (!parts.has(key)) parts.set(key, create());
  return parts.get(key);
}

function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

function tableOf([headings, ...rows]) {
  const cell = (tag) => (text) => make(tag, { className: text.length > 40 ? "long" : "" }, text);
  const row = (cells, tag) => make("tr", {}, ...cells.map(cell(tag)));
  return make("table", {}, row(headings, "th"), ...rows.map((cells) => row(cells, "td")));
}

function lay({ heading, note, table, figures, map }) {
  const own = (name, tag, className = "") => part(`${name} of ${heading}`, () => make(tag, { className }));
  const [section, title, words] = [own("section", "section"), own("heading", "h2"), own("note", "p")];
  const [rows, grid] = [own("table", "div", "table"), own("figures", "div", "figures")];
  say(title, heading);
  say(words, note);
  refresh(rows, table, () => rows.replaceChildren(...(table.length ? [tableOf(table)] : [])));
  arrange(grid, Object.entries(figures).map(([id, { wide, height }]) => {
    const frame = part(id, () => frameFor(id));
    frame.classList.toggle("wide", Boolean(wide));
    frame.firstChild.style.height = height ? `${height}px` : "";
    return frame;
  }));
  arrange(section, [title, words, rows, grid, ...(map ? [part("the map", () => new RoadMap()).element] : [])]);
  return section;
}

function show(view) {
  const find = (selector) => document.querySelector(selector);
  document.title = `roadfed: ${view.title}`;
  say(find("h1"), view.title);
  say(find("#message"), view.message);
  say(find("#warning"), view.warning);
  say(find("summary"), view.label);
  say(find("pre"), view.details);
  find("details").hidden = !view.details;
  const cards = view.cards.map(([label, value]) => make("div", {}, make("b", {}, value), label));
  refresh(find(".cards"), view.cards, () => find(".cards").replaceChildren(...cards));
  // All is laid out first: a plot takes its size from its place.
  arrange(find("main"), view.sections.map(lay));
  for (const { figures, map } of view.sections) {
    if (map) refresh(parts.get("the map"), map, () => parts.get("the map").show(map, view.is_final));
    for (const [id, figure] of Object.entries(figures)) {
      const plot = parts.get(id).firstChild, size = [plot.clientWidth, plot.clientHeight];
      refresh(plot, [figure, size], () => draw(plot, figure.data, figure.layout));
      // A new neighbour narrows a plot, and Plotly hears only of the window's changes.
      if (plot.size && `${plot.size}` !== `${size}`) Plotly.Plots.resize(plot);
      plot.size = size;
    }
  }
}

const firstView = JSON.parse(document.getElementById("view").textContent);
show(firstView);
