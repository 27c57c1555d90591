// Puts the page together.

function overview(runs) {
  const last = (run, key) => key in run.curves ? formatNumber(run.curves[key].last, 5) : '';
  const rows = runs.map(run => {
    const {layout, config} = run;
    const events = kEvents.filter(([key]) => run.events[key].count > 0);
    return [
      keyed(run.colour, run.name),
      layout && [formatNumber(layout.parameters, 3), html('small', {}, `${layout.layers} × ${layout.width}`)],
      [
        formatStep(run.last_step),
        config && ` of ${formatStep(config.steps)}`,
        events.map(([key, name]) => html('small', {}, `${name}: ${formatStep(run.events[key].count)}`)),
      ],
      last(run, 'loss'),
      last(run, 'val_loss'),
      run.seconds > 0 && formatNumber(run.tokens / run.seconds, 3),
      run.seconds > 0 && formatSeconds(run.seconds),
      run.peak_bytes > 0 && formatBytes(run.peak_bytes),
      run.written && formatTime(run.written),
    ];
  });
  const headings = [
    'Run', 'Parameters', 'Step', 'Last loss', 'Validation', 'Tokens/s', 'In steps', 'Memory', 'Last written'
  ];
  return table('overview', headings, rows);
}

function differences(runs, valuesByKey) {
  const rows =
      Object.entries(valuesByKey).map(([key, values]) => [key, ...values.map(value => value ?? 'unknown')]);
  return [
    html('h2', {}, 'How the configs differ'),
    rows.length > 0 ? table('differences', ['Key', ...runs.map(run => keyed(run.colour, run.name))], rows) :
                      html('p', {}, 'Those that could be read differ only in run.dir.'),
  ];
}

function routerTable({routers, last_step}) {
  const rows = routers.map(
      ([layer, load, unused,
        collapsed]) => [`${layer}`, formatNumber(load, 3), `${unused}`, collapsed && 'collapsed']);
  return [
    html('h3', {}, `Routers in step ${formatStep(last_step)}`),
    table('routers', ['Layer', 'Busiest expert, over the mean', 'Unused experts', ''], rows)
  ];
}

function runSection(run) {
  return html(
      'section', {}, html('h2', {}, keyed(run.colour, run.name)),
      run.path !== run.name && html('p', {}, run.path),
      run.notes.map(note => html('p', {class: 'warning'}, note)), run.routers && routerTable(run),
      run.layout && rankMap(run.layout), stepSplit(run.split), run.timeline && pipelineTimeline(run.timeline),
      run.config &&
          html('details', {}, html('summary', {}, 'Config'), html('pre', {}, run.config.lines.join('\n'))));
}

function showReport(report) {
  const runs = report.runs.map((run, index) => ({...run, colour: colourOf(index)}));
  const title = runs.length > 1 ? `${runs.length} runs` : runs[0].name;
  document.title = `${title} – kerf report`;
  document.body.prepend(html(
      'main', {}, html('h1', {}, title),
      html('p', {}, `As of ${formatTime(report.made)}, by kerf ${report.version}`), overview(runs),
      runs.some(run => run.last_step > 0) ? charts(runs) : html('p', {}, 'No step has been taken yet.'),
      runs.length > 1 && differences(runs, report.differences), runs.map(runSection)));
}

showReport(JSON.parse(document.getElementById('data').textContent));
