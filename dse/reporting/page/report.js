"use strict";
// Each chart's element holds its figure as JSON. Names reach the page only through textContent or `literal`.

const MOST_ROWS = 200;
const AXIS = {
  automargin: true, fixedrange: true, zeroline: false, showline: true, exponentformat: "none", separatethousands: true,
  gridcolor: "#eceff3", linecolor: "#b4bac2", zerolinecolor: "#5a6572", title: { standoff: 8 },
};
const TEMPLATE = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1c2530" },
    margin: { l: 64, r: 16, t: 32, b: 52 }, // Room enough spares Plotly a second pass.
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal", itemsizing: "constant" },
    hovermode: "closest",
    hoverlabel: { bgcolor: "white", bordercolor: "#b4bac2", font: { color: "#1c2530" }, align: "left" },
    dragmode: false,
    xaxis: AXIS,
    yaxis: AXIS,
  },
};
// Left alone, Plotly offers to upload the chart.
const CONFIG = { responsive: true, displaylogo: false, showSendToCloud: false, displayModeBar: false };

const byId = (id) => document.getElementById(id);
const literal = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");

function takeData(element) {
  const holder = element.querySelector("script");
  holder?.remove();
  return holder && JSON.parse(holder.textContent);
}

async function drawVisibleCharts() {
  for (const element of document.querySelectorAll(".chart:not(#pareto)")) {
    if (element.closest("[hidden]")) continue;
    const figure = takeData(element);
    if (figure) await Plotly.newPlot(element, figure.data, { ...figure.layout, template: TEMPLATE }, CONFIG);
    else if (element.data) Plotly.Plots.resize(element); // The window may have changed while it was hidden.
    await new Promise((resume) => setTimeout(resume)); // Lets the reader scroll meanwhile.
  }
}

function paretoTraces(designs, x, y) {
  const columns = [...designs.settings, ...designs.metrics];
  const describe = (row) =>
    [`<b>trial ${designs.trials[row]}</b>`, ...columns.map((c) => literal(`${c.name}: ${c.texts[row]}`))].join("<br>");
  const trace = (name, rows, marker, more) => ({
    type: "scatter", mode: "markers", name, marker, customdata: rows, hoverinfo: "text", hovertext: rows.map(describe),
    x: rows.map((row) => x.values[row]), y: rows.map((row) => y.values[row]), ...more,
  });
  const size = designs.trials.length > 2000 ? 4 : 7;
  const front = rowsOf(designs, "front").sort((a, b) => x.values[a] - x.values[b]);
  const isLine = designs.frontIsLine && [designs.x, designs.y].every((key) => key === x.key || key === y.key);
  const line = isLine ? { mode: "lines+markers", line: { color: "#0072b2", width: 1.5, shape: x.sign > 0 ? "hv" : "vh" } } : {};
  return [
    trace("breaks a limit", rowsOf(designs, "over"), { color: "#b4bac2", size, opacity: 0.7 }),
    trace("feasible", rowsOf(designs, "feasible"), { color: "#56b4e9", size, opacity: 0.7 }),
    trace("front", front, { color: "#0072b2", size: size + 2 }, line),
    trace(designs.chosenName, [designs.chosen], { color: "#d55e00", symbol: "star", size: 20, line: { color: "white", width: 1 } }),
  ].filter((one) => one.x.length);
}

function rowsOf(designs, kind) {
  return [...designs.kinds.keys()].filter((row) => designs.kinds[row] === kind);
}

// Plotly's own range would leave a limit beyond all the designs on the frame.
function zoomableAxis({ axis, values, limits }) {
  const known = [...values, ...limits.map(({ value }) => value)].filter((value) => value !== null);
  const positions = known.map(axis.type === "log" ? Math.log10 : Number);
  const [low, high] = [Math.min(...positions), Math.max(...positions)];
  const room = 0.06 * (high - low || Math.abs(high) || 1);
  return { ...axis, range: [low - room, high + room], fixedrange: false };
}

function limitLines(metric, along, across) {
  return metric.limits.map(({ value, text }) => ({
    type: "line", line: { color: "#5a6572", width: 1, dash: "dash" },
    [`${along}0`]: value, [`${along}1`]: value, [`${across}ref`]: "paper", [`${across}0`]: 0, [`${across}1`]: 1,
    label: { text, textposition: "end", textangle: 0, xanchor: "right", yanchor: along === "x" ? "top" : "bottom", padding: 4 },
  }));
}

function listDesigns(designs, selected) {
  const rows = [...new Set([designs.chosen, ...(selected ?? rowsOf(designs, "front"))])];
  const { values, sign } = designs.metrics[0];
  const others = rows.slice(1).sort((a, b) => sign * (values[a] - values[b]));
  const plotted = designs.metrics.filter(({ key }) => key === byId("x-metric").value || key === byId("y-metric").value);
  const all = [{ name: "trial", texts: designs.trials }, ...plotted, ...designs.settings, ...designs.metrics];
  const columns = [...new Map(all.map((column) => [column.key ?? column.name, column])).values()]; // An axis may be a metric too.
  const table = byId("selection");
  const addRow = (part, tag, texts) => {
    const row = part.insertRow();
    for (const textContent of texts) row.append(Object.assign(document.createElement(tag), { textContent, className: "figure" }));
    return row;
  };
  table.replaceChildren();
  addRow(table.createTHead(), "th", columns.map((column) => column.name));
  const body = table.createTBody();
  for (const row of [designs.chosen, ...others.slice(0, MOST_ROWS)]) {
    addRow(body, "td", columns.map((column) => column.texts[row])).classList.toggle("chosen", row === designs.chosen);
  }
  const cut = others.length > MOST_ROWS ? `the first ${MOST_ROWS} of ` : "";
  const rest = others.length ? ` and ${cut}${selected ? `the ${others.length} selected` : "the rest of the front"}` : "";
  byId("selection-title").textContent = `The ${designs.chosenName} design${rest}`;
  byId("clear-selection").hidden = !selected;
  const command = byId("compare-command");
  command.hidden = !selected || !others.length;
  const named = [designs.chosen, ...others.slice(0, 4)].map((row) => `${byId("pareto").dataset.folder}:${designs.trials[row]}`);
  command.textContent = `dse compare ${named.join(" ")}`;
}

async function setUpPareto(element) {
  const designs = takeData(element);
  const pickers = { x: byId("x-metric"), y: byId("y-metric") };
  const config = { ...CONFIG, displayModeBar: "hover", modeBarButtons: [["select2d", "zoom2d", "resetScale2d", "toImage"]] };
  const draw = () => {
    const [x, y] = [pickers.x, pickers.y].map((picker) => designs.metrics[picker.selectedIndex]);
    const layout = {
      template: TEMPLATE,
      xaxis: zoomableAxis(x),
      yaxis: zoomableAxis(y),
      shapes: [...limitLines(x, "x", "y"), ...limitLines(y, "y", "x")],
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "select", // A finger must still scroll the page.
    };
    listDesigns(designs, null);
    return Plotly.react(element, paretoTraces(designs, x, y), layout, config);
  };
  for (const [side, picker] of Object.entries(pickers)) {
    for (const metric of designs.metrics) picker.add(new Option(metric.name, metric.key, false, metric.key === designs[side]));
    picker.addEventListener("change", draw);
  }
  byId("clear-selection").addEventListener("click", draw);
  await draw();
  const select = (event) => event?.points?.length && listDesigns(designs, event.points.map((point) => point.customdata));
  element.on("plotly_click", select);
  element.on("plotly_selected", select);
  element.on("plotly_deselect", () => listDesigns(designs, null));
}

function showModel() {
  document.querySelectorAll(".model").forEach((panel, index) => { panel.hidden = index !== byId("model").selectedIndex; });
  return drawVisibleCharts();
}

(async () => {
  if (byId("pareto")) await setUpPareto(byId("pareto"));
  byId("model")?.addEventListener("change", showModel);
  await showModel();
  document.body.dataset.drawn = "true";
})();
