// One run's ranks: what each holds, where its time goes, and the order of its passes.

const kActivities =
    [['compute', '#2f6fde'], ['communication', '#e0701a'], ['bubble', '#9aa3ad'], ['data', '#1f9d63']];
const kPasses = [['forward', '#2f6fde'], ['backward', '#1f9d63'], ['weight gradient', '#7a54d1']];
const kBars = {
  width: 1150,
  left: 110,
  right: 1080
};

function describeLayout(layout) {
  const context = layout.context > 1 ? ` × context ${layout.context}` : '';
  return [
    `tensor ${layout.tensor}${context} × pipeline ${layout.pipeline} × data ${layout.data}`,
    `micro-batch ${layout.micro_batch}`,
    layout.pipeline > 1 && layout.schedule + (layout.chunks > 1 ? ` in ${layout.chunks} chunks` : ''),
    layout.expert > 1 && `experts spread over ${layout.expert}`,
    layout.sequence && 'sequence-parallel',
    layout.recompute !== 'none' && `${layout.recompute} recomputation`,
    layout.weight_shards > 1 ? `weights sharded over ${layout.weight_shards}` :
                               layout.shard_optimizer && 'sharded optimizer (ZeRO-1)',
  ].filter(Boolean)
      .join(', ');
}

function abridged(items) {
  return (items.length > 4 ? [items[0], items[1], '…', items.at(-1)] : items).join(', ');
}

// Stages by tensor ranks. Each cell has the context ranks of every replica.
function rankMap(layout) {
  const {tensor, hosts} = layout;
  const copies = layout.context * layout.data;
  const headings = layout.slices.map(
      ({heads, kv_heads, ffn, vocab}, tensorRank) =>
          [`Tensor rank ${tensorRank}`,
           html('small', {}, `heads ${formatRange(heads)}, KV ${formatRange(kv_heads)}`),
           html('small', {}, `ffn ${formatRange(ffn)}`),
           html('small', {}, `vocabulary ${formatRange(vocab)}`),
  ]);
  const cell = (stage, tensorRank) => {
    const ranks = Array.from({length: copies}, (_, copy) => (stage * copies + copy) * tensor + tensorRank);
    const where = hosts && html('small', {}, abridged([...new Set(ranks.map(rank => hosts[rank]))]));
    return [`${copies > 1 ? 'ranks' : 'rank'} ${abridged(ranks)}`, where];
  };
  const rows = layout.stages.map(
      ({holds, bytes}, stage) => [
          [holds, bytes && html('small', {}, `${formatBytes(bytes)} a rank, as planned`)],
          ...layout.slices.map((_, tensorRank) => cell(stage, tensorRank)),
  ]);
  return [
    html('h3', {}, 'Layers and tensor ranks'), html('p', {}, describeLayout(layout)),
    table('map', ['Holds', ...headings], rows)
  ];
}

function rowHeight(rows) { return Math.max(2, Math.min(22, 700 / rows)); }

// Where rows are thin, only some are named.
function rowLabel(text, row, height, x = kBars.left - 8, anchor = 'end') {
  return row % Math.ceil(14 / height) === 0 &&
      svg('text', {x, y: (row + 0.45) * height + 4, 'text-anchor': anchor}, text);
}

function splitBars(name, rows, longest) {
  const height = rowHeight(rows.length);
  const scale = (kBars.right - kBars.left) / longest;
  const bars = rows.map(([label, parts], row) => {
    const total = parts.reduce((a, b) => a + b);
    let x = kBars.left;
    const pieces = parts.map((seconds, i) => {
      const [left, width] = [x, seconds * scale];
      const percent = `${(100 * seconds / total).toFixed(1)}%`;
      x += width;
      return seconds > 0 && [
        svg('rect', {x: left, y: row * height, width, height: 0.9 * height, fill: kActivities[i][1]},
            svg('title', {}, `${label}, ${kActivities[i][0]}: ${formatSeconds(seconds)}, ${percent}`)),
        width > 44 && height >= 14 &&
            svg('text', {class: 'on-colour', x: left + 5, y: (row + 0.45) * height + 4}, percent),
      ];
    });
    return [
      rowLabel(label, row, height), pieces, rowLabel(formatSeconds(total), row, height, x + 6, 'start')
    ];
  });
  return rows.length > 0 &&
      svg('svg', {class: name, viewBox: `0 0 ${kBars.width} ${rows.length * height + 6}`}, bars);
}

function stepSplit({ranks, steps, mean, predicted, measured}) {
  const own = ranks.map((parts, rank) => [`rank ${rank}`, parts]);
  const others = [['whole run', mean], [measured ? 'predicted' : 'nominal speeds', predicted]].filter(
      ([, parts]) => parts);
  const longest =
      [...own, ...others].reduce((most, [, parts]) => Math.max(most, parts.reduce((a, b) => a + b)), 0);
  if (longest === 0) return null;
  const basis = own.length > 0 ?
      `Each rank's mean over the ${formatStep(steps)} steps from its launch to its last save. ` :
      'Each rank gets its own bar at the first save. ';
  return [
    html('h3', {}, 'Where a step goes'),
    html('p', {}, basis, 'The other bars are of the mean rank.'),
    splitBars('ranks', own, longest),
    splitBars('means', others, longest),
    legend(kActivities),
  ];
}

function pipelineTimeline({ranks, length, bubble, measured, drawn, micro_batches}) {
  const height = rowHeight(ranks.length) * 1.3;
  const scale = (kBars.right - kBars.left) / length;
  // One path for each kind of pass, and a paler one for a rank's odd chunks.
  const paths = kPasses.map(() => ['', '']);
  const labels = [];
  ranks.forEach((passes, rank) => {
    labels.push(rowLabel(`pipeline rank ${rank}`, rank, height));
    for (const [pass, chunk, micro, begin, end] of passes) {
      const [x, full] = [kBars.left + begin * scale, (end - begin) * scale];
      const width = (full - Math.min(1, full / 8)).toFixed(2);
      paths[pass][chunk % 2] +=
          `M${x.toFixed(2)} ${(rank * height).toFixed(1)}h${width}v${(0.9 * height).toFixed(1)}h-${width}z`;
      if (full >= 16 && height >= 14) {
        labels.push(
            svg('text',
                {class: 'on-colour', x: x + full / 2, y: (rank + 0.45) * height + 4, 'text-anchor': 'middle'},
                micro));
      }
    }
  });
  const bottom = ranks.length * height + 14;
  const ticks = roundTicks(0, length).map(
      tick => svg(
          'text', {x: kBars.left + tick * scale, y: bottom, 'text-anchor': 'middle'}, formatSeconds(tick)));
  const shapes = paths.map(
      (chunks, pass) =>
          chunks.map((d, odd) => d && svg('path', {d, fill: kPasses[pass][1], opacity: odd ? 0.65 : 1})));
  return [
    html('h3', {}, 'The pipeline'),
    html(
        'p', {},
        `A step's passes as the planner predicts them from ${measured ? 'measured' : 'nominal'} speeds, `,
        drawn < micro_batches && `if it had ${drawn} of its ${micro_batches} micro-batches, `,
        `with a bubble of ${(100 * bubble).toFixed(0)}%. log.trace_steps records real ones.`),
    svg('svg', {class: 'timeline', viewBox: `0 0 ${kBars.width} ${bottom + 4}`}, shapes, labels, ticks),
    legend(kPasses.filter((_, pass) => paths[pass][0])),
  ];
}
