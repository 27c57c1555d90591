// Builds the page's elements. A string only ever becomes a text node or an attribute's value, never markup.

const kColours = ['#2f6fde', '#e0701a', '#1f9d63', '#c93a8c', '#7a54d1', '#a38a00', '#1596ad', '#8a5a44'];

function colourOf(index) {
  return index < kColours.length ? kColours[index] : `hsl(${index * 137 % 360} 60% 48%)`;
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

function keyed(colour, name) {
  return html('span', {}, html('span', {class: 'swatch', style: `background: ${colour}`}), name);
}

function legend(entries) {
  return html('p', {class: 'legend'}, entries.map(([name, colour]) => keyed(colour, name)));
}

function table(name, headings, rows) {
  const row = (tag, cells) => html('tr', {}, cells.map(cell => html(tag, {}, cell)));
  const body = rows.map(cells => row('td', cells));
  return html('div', {class: 'wide'}, html('table', {class: name}, row('th', headings), body));
}

function formatNumber(value, digits = 4) {
  if (value === null) return 'not finite';
  const size = Math.abs(value);
  if (size >= 1e15 || (size > 0 && size < 1e-3)) return Number(value.toPrecision(digits)).toExponential();
  const [unit, suffix] =
      size < 1e4 ? [1, ''] : [[1e12, 'T'], [1e9, 'B'], [1e6, 'M'], [1e3, 'k']].find(([unit]) => size >= unit);
  return Number((value / unit).toPrecision(digits)) + suffix;
}

function formatStep(step) { return step.toLocaleString('en'); }

// In the largest of the units that it reaches, or else the last.
function formatIn(units, value) {
  const [unit, name] = units.find(([unit]) => value >= unit) ?? units.at(-1);
  return `${formatNumber(value / unit, 3)} ${name}`;
}

const kTimeUnits = [[86400, 'days'], [3600, 'h'], [60, 'min'], [1, 's'], [1e-3, 'ms']];

function formatSeconds(seconds) { return formatIn(kTimeUnits, seconds); }

function formatBytes(bytes) {
  return formatIn([[2 ** 40, 'TiB'], [2 ** 30, 'GiB'], [2 ** 20, 'MiB']], bytes);
}

function formatTime(seconds) { return new Date(1000 * seconds).toLocaleString(); }

// Of [begin, end).
function formatRange([begin, end]) {
  return end - begin > 1 ? `${begin}–${end - 1}` : end > begin ? `${begin}` : 'none';
}
