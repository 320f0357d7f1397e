
// The column whose values the chart's labels show, or null for those of the whole range.
let selectedColumn = null;

function selectColumn(column) {
  const chart = $(".chart");
  if (!chart) return;
  const [start, step, count] = ["start", "step", "columns"].map((name) => Number(chart.dataset[name]));
  selectedColumn = column === null ? null : Math.min(Math.max(column, 0), count - 1);
  const time = new Date((start + selectedColumn * step) * 1000).toISOString().slice(5, step < 60 ? 19 : 16).replace("T", " ");
  for (const readout of chart.querySelectorAll(".readout")) {
    readout.dataset.summary ??= readout.textContent;
    const value = readout.dataset.values?.split("|")[selectedColumn] ?? `${time} UTC`;
    readout.textContent = column === null ? readout.dataset.summary : value || "–";
  }
  const cursor = chart.querySelector(".cursor");
  cursor.setAttribute("visibility", column === null ? "hidden" : "visible");
  for (const name of ["x1", "x2"]) cursor.setAttribute(name, `${(100 * (selectedColumn + 0.5)) / count}%`);
}

$("main").addEventListener("pointermove", ({ target, clientX }) => {
  const chart = target.closest(".chart"), box = chart?.querySelector(".axis svg").getBoundingClientRect();
  const column = box && clientX >= box.left ? Math.floor((chart.dataset.columns * (clientX - box.left)) / box.width) : null;
  if (column !== selectedColumn) selectColumn(column);
});

$("main").addEventListener("keydown", (event) => {
  if (!event.target.matches(".chart") || event.altKey || event.metaKey) return;
  const columns = { ArrowLeft: (selectedColumn ?? Infinity) - 1, ArrowRight: (selectedColumn ?? -1) + 1, Escape: null };
  if (!(event.key in columns)) return;
  event.preventDefault();
  selectColumn(columns[event.key]);
});

$("main").addEventListener("refresh", () => selectColumn(selectedColumn));
