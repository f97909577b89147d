// A campaign's plots. A moment is its seconds, the four outcomes so far, and the findings.

const OUTCOMES = ["pass", "fail", "unsupported", "undecided"];
const HEIGHT = 150;
const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;
const total = (moment) => moment[1] + moment[2] + moment[3] + moment[4];

/** Work arrives in batches, so a rate is taken over some seconds. */
function rates(moments) {
  const span = Math.max(2, moments.at(-1)[0] / 30);
  return moments.map((moment) => {
    const before = moments.findLast((other) => other[0] <= moment[0] - span) ?? moments[0];
    return moment[0] > before[0] ? (total(moment) - total(before)) / (moment[0] - before[0]) : null;
  });
}

const PLOTS = {
  rate: { colours: ["accent"], values: (moments) => [rates(moments)] },
  outcomes: {
    colours: OUTCOMES,
    values: (moments) =>
      OUTCOMES.map((_, i) => moments.map((m) => (moments.at(-1)[i + 1] ? m[i + 1] : null))),
  },
  findings: { colours: ["fail"], stepped: true, values: (moments) => [moments.map((m) => m[5])] },
};

/** A canvas knows neither CSS variables nor light-dark(). */
function colour(name) {
  const probe = document.getElementById("toast");
  probe.style.outlineColor = `var(--${name})`;
  return getComputedStyle(probe).outlineColor;
}

function clock(seconds) {
  if (seconds < 60) return `${+seconds.toFixed(1)} s`;
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

function data(name) {
  const moments = [[0, 0, 0, 0, 0, 0], ...JSON.parse(document.getElementById("timeline").dataset.timeline)];
  return [moments.map((moment) => moment[0]), ...PLOTS[name].values(moments)];
}

function draw(element) {
  const { colours, stepped } = PLOTS[element.dataset.plot];
  const readout = element.parentElement.querySelector(".readout");
  const axis = {
    stroke: () => colour("muted"),
    font: `11px ${getComputedStyle(element).fontFamily}`,
    ticks: { show: false },
  };
  const steps = [0, 1, 2, 3, 4, 5, 6, 7, 8].flatMap((n) => [1, 2, 5].map((m) => m * 10 ** n));
  const times = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400];
  const showReadout = ({ cursor: { idx }, data: [seconds, ...series] }) => {
    const values = idx == null ? [] : series.map((one) => compact(Math.round(one[idx] ?? 0)));
    readout.textContent = values.length ? `${values.join(" / ")} at ${clock(seconds[idx])}` : "";
  };
  const options = {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [12, 20, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, sync: { key: "campaign" } },
    hooks: { setCursor: [showReadout] },
    scales: {
      x: { time: false, range: (_, low, high) => [0, high || 1] },
      y: { range: (_, low, high) => [0, Math.max(high * 1.1 || 0, 1)] },
    },
    axes: [
      { ...axis, size: 28, space: 55, incrs: times, grid: { show: false }, values: (_, all) => all.map(clock) },
      { ...axis, size: 46, incrs: steps, grid: { stroke: () => colour("line"), width: 1 }, values: (_, all) => all.map(compact) },
    ],
    series: [
      {},
      ...colours.map((name) => ({
        stroke: () => colour(name),
        fill: () => (colours.length > 1 ? null : colour(name).replace(")", ", 0.1)")),
        width: 1.75,
        points: { show: false },
        ...(stepped && { paths: uPlot.paths.stepped({ align: 1 }) }),
      })),
    ],
  };
  const plot = new uPlot(options, data(element.dataset.plot), element);
  new ResizeObserver(() => plot.setSize({ width: element.clientWidth, height: HEIGHT })).observe(element);
  document.addEventListener("refreshed", () => plot.setData(data(element.dataset.plot)));
  document.addEventListener("themed", () => plot.redraw(true, true));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(true, true));
}

const plots = document.querySelector(".plots");

function drawOnce() {
  // A campaign that had ended without a case has no plots until it is resumed.
  if (plots.hidden && data("rate")[0].length > 1) plots.hidden = false;
  if (!plots.hidden) plots.querySelectorAll(".plot:empty").forEach(draw);
}

drawOnce();
document.addEventListener("refreshed", drawOnce);
