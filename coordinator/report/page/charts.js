// Plots of the runs' metrics over their steps, tokens or time.

const kCharts = [
  {key: 'loss', title: 'Loss', marksEvents: true, isNoisy: true},
  {key: 'val_loss', title: 'Validation loss'},
  {key: 'grad_norm', title: 'Gradient norm', isLogarithmic: true, isNoisy: true},
  {key: 'lr', title: 'Learning rate', hasZero: true},
  {key: 'tokens_per_second', title: 'Tokens a second', hasZero: true, isNoisy: true},
  {key: 'peak_share', title: 'MFU', hasZero: true, isNoisy: true},
  {key: 'log_z', title: 'log Z'},
  {key: 'max_attention_logit', title: 'Largest attention logit'},
  {key: 'expert_load', title: 'Busiest expert, over the mean', hasZero: true, isNoisy: true},
  {key: 'unused_experts', title: 'Unused experts', hasZero: true},
];
const kAxes = [['step', 'steps'], ['tokens', 'tokens'], ['time', 'time in steps']];
const kEvents = [
  ['spike', 'spike', '#d99a00'], ['skipped', 'no update', '#d1342c'], ['not_finite', 'not finite', '#d1342c'],
  ['collapsed', 'collapsed router', '#7a54d1']
];
const kPlot = {
  width: 560,
  height: 240,
  left: 56,
  right: 544,
  top: 12,
  bottom: 216
};

// page.cpp describes the three forms. `mean` is null if no value was finite.
function unpackBin(bin) {
  const [first, last, mean, low, high] = bin.length > 2 ? bin : [bin[0], bin[0], bin[1]];
  return {first, last, step: (first + last) / 2, mean, low: low ?? mean, high: high ?? mean};
}

function roundTicks(low, high, least = 0) {
  const rough = Math.max(high / 5 - low / 5, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find(factor => factor * power >= rough * 0.999);
  const first = Math.ceil(low / gap);
  return Array.from({length: 7}, (_, i) => (first + i) * gap).filter(tick => tick <= high);
}

function logarithmicTicks(low, high) {
  const [least, most] = [Math.log10(low), Math.log10(high)];
  if (most - least < 1) return roundTicks(low, high);
  if (most - least > 3) return roundTicks(least, most, 1).map(power => 10 ** power);
  const powers = [0, 1, 2, 3].map(i => 10 ** (Math.floor(least) + i));
  return powers.flatMap(power => [power, 2 * power, 5 * power]).filter(tick => tick >= low && tick <= high);
}

function valueAxis(series, {isLogarithmic, hasZero}) {
  const shows = value => value !== null && (!isLogarithmic || value > 0);
  const values = series.flatMap(({bins}) => bins.flatMap(bin => [bin.low, bin.mean, bin.high])).filter(shows);
  let low = values.reduce((a, b) => Math.min(a, b), hasZero && !isLogarithmic ? 0 : values[0] ?? 1);
  let high = values.reduce((a, b) => Math.max(a, b), low);
  if (high === low) [low, high] = [low - Math.abs(low) / 2, high + (Math.abs(high) / 2 || 1)];
  const warp = isLogarithmic ? Math.log : value => value / 2;  // halved, a difference cannot overflow
  const share = value => shows(value) ? (warp(value) - warp(low)) / (warp(high) - warp(low)) : 0;
  return {
    shows,
    ticks: isLogarithmic ? logarithmicTicks(low, high) : roundTicks(low, high),
    place: value => kPlot.bottom - share(value) * (kPlot.bottom - kPlot.top),
  };
}

// Of points [step, value] in the order of their steps.
function interpolate(points, step) {
  const after = points.findIndex(([at]) => at >= step);
  if (after <= 0) return points.at(after)[1] ?? 0;
  const [[from, low], [to, high]] = points.slice(after - 1, after + 1);
  return low + (high - low) * (step - from) / (to - from);
}

function progressAxis(runs, key) {
  const of = (run, step) => key === 'step' ? step : interpolate(run.axes[key], step);
  const started = runs.filter(run => run.last_step > 0);
  const low = Math.min(
      ...started.map(run => run.first_step === 1 || key === 'time' ? 0 : of(run, run.first_step - 1)));
  const high = Math.max(...started.map(run => of(run, run.last_step)));
  const span = high > low ? high - low : 1;
  const scale = (kPlot.right - kPlot.left) / span;
  const [unit, suffix] =
      key === 'time' ? kTimeUnits.find(([unit]) => span >= 3 * unit) ?? kTimeUnits.at(-1) : [1, ''];
  return {
    of,
    ticks: roundTicks(low / unit, (low + span) / unit, key === 'time' ? 0 : 1).map(tick => tick * unit),
    label: tick => `${formatNumber(tick / unit, 6)} ${suffix}`.trim(),
    place: value => kPlot.left + (value - low) * scale,
    valueAt: place => low + (place - kPlot.left) / scale,
  };
}

// An exponential moving average of the means, without the pull towards zero at its start. The shades stay.
function smoothed(bins, weight) {
  let [sum, weights] = [0, 0];
  return bins.map(bin => {
    if (bin.mean === null) return bin;
    [sum, weights] = [weight * sum + (1 - weight) * bin.mean, weight * weights + (1 - weight)];
    const mean = sum / weights;
    return {...bin, mean, low: Math.min(bin.low, mean), high: Math.max(bin.high, mean)};
  });
}

function drawAxes(x, y) {
  return [
    y.ticks.map(
        tick =>
            [svg('path', {class: 'grid', d: `M${kPlot.left} ${y.place(tick)}H${kPlot.right}`}),
             svg('text', {x: kPlot.left - 6, y: y.place(tick) + 4, 'text-anchor': 'end'},
                 formatNumber(tick, 6)),
  ]),
    x.ticks.map(
        tick =>
            svg('text', {x: x.place(tick), y: kPlot.bottom + 18, 'text-anchor': 'middle'}, x.label(tick))),
  ];
}

// The means as a line, which breaks where nothing was finite, over each bin's range.
function drawSeries({bins, colour}, x, y) {
  const point = (bin, value) => `${x.place(bin.x).toFixed(1)} ${y.place(value).toFixed(1)}`;
  let [line, ranges, dots] = ['', '', ''];
  bins.forEach((bin, i) => {
    if (!y.shows(bin.mean)) return;
    const joins = i > 0 && y.shows(bins[i - 1].mean);
    line += (joins ? 'L' : 'M') + point(bin, bin.mean);
    if (bin.high > bin.low) ranges += `M${point(bin, bin.low)}L${point(bin, bin.high)}`;
    if (bins.length <= 40 || !(joins || y.shows(bins[i + 1]?.mean ?? null)))
      dots += `M${point(bin, bin.mean)}h0`;
  });
  return svg(
      'g',
      {class: 'series', stroke: colour, fill: 'none', 'stroke-linejoin': 'round', 'stroke-linecap': 'round'},
      svg('path', {class: 'ranges', d: ranges, opacity: 0.3}),
      svg('path', {class: 'means', d: line, 'stroke-width': 1.4}), svg('path', {d: dots, 'stroke-width': 5}));
}

function drawEvents(runs, x) {
  return kEvents.map(([key, , colour]) => {
    const marks = runs.flatMap(
        run => run.events[key].steps.map(step => `M${x.place(x.of(run, step)).toFixed(1)} 7l-3-7h6z`));
    return marks.length > 0 && svg('path', {class: key, d: marks.join(''), fill: colour});
  });
}

function describeNearest({bins, colour, name}, x) {
  const distance = bin => Math.abs(bin.x - x);
  const bin = bins.reduce((a, b) => distance(b) < distance(a) ? b : a);
  const steps = bin.last > bin.first ? `steps ${formatStep(bin.first)}–${formatStep(bin.last)}` :
                                       `step ${formatStep(bin.first)}`;
  const range = bin.high > bin.low ? ` (${formatNumber(bin.low)} to ${formatNumber(bin.high)})` : '';
  return html('div', {}, keyed(colour, name), `, ${steps}: ${formatNumber(bin.mean, 5)}${range}`);
}

function chart(kind, runs, view) {
  const x = progressAxis(runs, view.axis);
  const series = runs.filter(run => kind.key in run.curves).map(run => {
    const bins = run.curves[kind.key].bins.map(unpackBin).map(bin => ({...bin, x: x.of(run, bin.step)}));
    return {name: run.name, colour: run.colour, bins: kind.isNoisy ? smoothed(bins, view.smoothing) : bins};
  });
  if (series.length === 0) return null;
  const plot =
      svg('svg', {viewBox: `0 0 ${kPlot.width} ${kPlot.height}`, role: 'img', 'aria-label': kind.title});
  const cursor = svg('path', {class: 'cursor'});
  const readout = html('div', {class: 'readout', hidden: ''});
  const logarithmic = html('input', {type: 'checkbox'});
  logarithmic.checked = view.logarithmic[kind.key] ?? Boolean(kind.isLogarithmic);

  const draw = () => {
    view.logarithmic[kind.key] = logarithmic.checked;
    const y = valueAxis(series, {...kind, isLogarithmic: logarithmic.checked});
    const lines = series.map(one => drawSeries(one, x, y));
    plot.replaceChildren(
        svg('g', {}, drawAxes(x, y), lines, kind.marksEvents && drawEvents(runs, x)), cursor);
  };
  draw();
  logarithmic.onchange = draw;
  plot.onpointermove = event => {
    const box = plot.getBoundingClientRect();
    const place = (event.clientX - box.left) / box.width * kPlot.width;
    cursor.setAttribute('d', `M${place} ${kPlot.top}V${kPlot.bottom}`);
    readout.replaceChildren(...series.map(one => describeNearest(one, x.valueAt(place))));
    readout.style.cssText = place > kPlot.width / 2 ? 'left: 11%' : 'right: 3%';
    readout.hidden = false;
  };
  plot.onpointerleave = () => {
    cursor.removeAttribute('d');
    readout.hidden = true;
  };
  return html(
      'figure', {id: kind.key}, html('h3', {}, kind.title, html('label', {}, logarithmic, ' log scale')),
      plot, readout);
}

// The view is kept in the address, as in #axis=tokens&smoothing=0.9, so that it outlasts a reload.
function adjustableCharts(runs) {
  const asked = new URLSearchParams(location.hash.slice(1));
  const axis = html('select', {}, kAxes.map(([value, name]) => html('option', {value}, name)));
  const smoothing = html(
      'input', {type: 'range', min: 0, max: 0.99, step: 0.01, value: Number(asked.get('smoothing')) || 0});
  axis.selectedIndex = Math.max(0, kAxes.findIndex(([value]) => value === asked.get('axis')));
  const [grid, shown, logarithmic] = [html('div', {class: 'charts'}), html('span'), {}];
  const draw = () => {
    const view = {axis: axis.value, smoothing: Number(smoothing.value), logarithmic};
    shown.textContent = view.smoothing;
    grid.replaceChildren(...kCharts.map(kind => chart(kind, runs, view)).filter(Boolean));
  };
  draw();
  axis.oninput = smoothing.oninput = draw;
  axis.onchange = smoothing.onchange = () =>
      location.replace(`#axis=${axis.value}&smoothing=${smoothing.value}`);
  return [
    html(
        'p', {class: 'controls'}, html('label', {}, 'Plot against ', axis),
        html('label', {}, 'Smoothing ', smoothing, ' ', shown)),
    grid,
  ];
}

function charts(runs) {
  const events = kEvents.filter(([key]) => runs.some(run => run.events[key].count > 0));
  const isBinned = runs.some(run => run.curves.loss?.bins.some(bin => bin.length > 3));
  return [
    adjustableCharts(runs),
    events.length > 0 &&
        legend(events.map(([, name, colour]) => [`${name} (marked above the loss)`, colour])),
    isBinned &&
        html(
            'p', {},
            'Of many steps, a line joins the means of equal stretches, and its shade spans their lowest and highest values.'),
  ];
}
