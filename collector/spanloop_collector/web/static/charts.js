// Draws each [data-chart] with Plotly, in the reader's time and the page's colours.

// Plotly reads its text as a subset of HTML, links included, and decodes these entities.
const asText = (words) => words.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// Plotly knows no time zones, so it is given the reader's wall clock.
const wallClock = (ms) => new Date(ms - new Date(ms).getTimezoneOffset() * 60_000).toISOString().slice(0, 23);

/** A token as Plotly can read it: the style sheet has light-dark() pairs. */
function colour(token) {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = `var(--${token})`;
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}

const LONGEST_BRIDGE = 3; // in buckets
const DAY_MS = 86_400_000;
const TICKS = [
  { dtickrange: [null, 59_000], value: "%H:%M:%S" },
  { dtickrange: [59_000, DAY_MS / 8], value: "%H:%M" },
  { dtickrange: [DAY_MS / 8, DAY_MS - 1], value: "%a %H:%M" },
  { dtickrange: [DAY_MS - 1, 27 * DAY_MS], value: "%b %-d" },
  { dtickrange: [27 * DAY_MS, null], value: "%b %Y" },
];

function axisFor(chart, element) {
  const most = Math.max(...chart.series.flatMap((series) => series.points.map((point) => point.value)));
  if (chart.unit === "share") return { tickformat: ".2~%", ...(most > 0.5 && { range: [-0.04, 1.05], dtick: element.clientHeight > 160 ? 0.25 : 0.5 }) };
  if (chart.unit === "usd") return { tickprefix: "$", tickformat: ",~r" };
  if (chart.unit === "ms") return most < 2000 ? { ticksuffix: " ms" } : { ticksuffix: " s", tickformat: ",~r", divisor: 1000 };
  return { tickformat: "~s", ...(most < 5 && { dtick: 1 }) };
}

/** A line drawn across a long silence would show a trend that nothing measured, so an empty point breaks it. */
function withGaps(points, bucket) {
  return points.flatMap((point, place) => {
    const silent = place > 0 && point.at - points[place - 1].at > LONGEST_BRIDGE * bucket;
    return silent ? [{ at: point.at - bucket, value: null, words: "", interval: [0, 0] }, point] : [point];
  });
}

function traceOf(chart, { name, style, colour: token, points: measured }, divisor) {
  const points = style === "line" ? withGaps(measured, chart.bucket) : measured;
  const hue = colour(token);
  const stretch = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: chart.bucket < 60_000 ? "medium" : "short" });
  const common = {
    name: asText(name),
    x: points.map((point) => wallClock(point.at + chart.bucket / 2)),
    y: points.map(({ value }) => (value === null ? null : value / divisor)),
    customdata: points.map((point) => point.url),
    hovertext: points.map(
      ({ at, words }) => `${asText(stretch.formatRange(at, at + chart.bucket))}<br>${asText(name)}: ${asText(words)}`,
    ),
    hoverinfo: "text",
    marker: { color: hue, size: 5 },
    cliponaxis: false,
  };
  if (style === "bar") return { ...common, type: "bar", width: chart.bucket * 0.8 };
  const reach = (side) => points.map((point) => Math.abs(point.interval[side] - point.value));
  const faint = hue.replace("rgb(", "rgba(").replace(")", ", 0.22)");
  const intervals = points[0].interval && { array: reach(1), arrayminus: reach(0), color: faint, thickness: 1, width: 2 };
  return { ...common, type: "scatter", mode: "lines+markers", line: { color: hue, width: 1.5 }, ...(intervals && { error_y: intervals }) };
}

function draw(element) {
  const chart = JSON.parse(element.dataset.chart);
  const { divisor = 1, ...axis } = axisFor(chart, element);
  const [line, font] = [colour("line"), { family: getComputedStyle(element).fontFamily, size: 11, color: colour("muted") }];
  const layout = {
    font,
    margin: { l: 52, r: 28, t: 14, b: 26 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    barmode: "stack",
    showlegend: false,
    hovermode: "closest",
    hoverdistance: 40,
    hoverlabel: { bgcolor: colour("surface"), bordercolor: colour("line-strong"), font: { ...font, size: 12, color: colour("text") }, align: "left" },
    xaxis: { type: "date", range: [wallClock(chart.from), wallClock(chart.to)], fixedrange: true, showgrid: false, tickformatstops: TICKS, nticks: Math.round(element.clientWidth / 80), tickangle: 0, ticklabelstandoff: 4 },
    yaxis: { rangemode: "tozero", fixedrange: true, gridcolor: line, zerolinecolor: line, nticks: Math.round(element.clientHeight / 42), automargin: true, ticklabelstandoff: 6, ...axis },
  };
  const traces = chart.series.filter((series) => series.points.length).map((series) => traceOf(chart, series, divisor));
  return Plotly.react(element, traces, layout, { displayModeBar: false, responsive: true });
}

const charts = document.querySelectorAll("[data-chart]");
const redraw = () => charts.forEach(draw);
document.addEventListener("themechange", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
for (const element of charts) {
  await draw(element);
  element.on("plotly_click", ({ points }) => location.assign(points[0].customdata));
  element.on("plotly_hover", () => element.classList.add("pointing"));
  element.on("plotly_unhover", () => element.classList.remove("pointing"));
}
