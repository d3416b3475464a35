// The dictionary that embedded.py packed, and the queries on it.
// A channel, a class and an image are numbers. Flips and cases are columns, sorted by image.
// A case is one of the untouched model's decisions, with its label.

const NOTHING = -1;

async function inflate(text) {
  const raw = atob(text);
  const bytes = new Uint8Array(raw.length);
  for (let place = 0; place < raw.length; place++) bytes[place] = raw.charCodeAt(place);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

async function unpack(packedColumns) {
  const columns = {};
  for (const [name, { bytes, data }] of Object.entries(packedColumns)) {
    const buffer = await (await inflate(data)).arrayBuffer();
    columns[name] = bytes === 2 ? new Int16Array(buffer) : new Int32Array(buffer);
  }
  return columns;
}

const packed = JSON.parse(document.getElementById("packed").textContent);
const audit = await (await inflate(packed.described)).json();
const flips = await unpack(packed.flips);
const cases = await unpack(packed.cases);

const className = (index) => audit.classNames.at(index);
const channelName = (channel) => audit.channels.names[channel];
const isSwept = (image) => audit.splits[image] === "swept";
const isHeldOut = (image) => ["held_out", "unscored"].includes(audit.splits[image]);
const isViolation = (row) => flips.before[row] === flips.label[row];
const isCorrection = (row) => flips.after[row] === flips.label[row];
const isError = (row) => cases.label[row] !== cases.prediction[row];

function rowsWhere(table, test) {
  const rows = [];
  for (let row = 0; row < table.image.length; row++) if (test(row)) rows.push(row);
  return rows;
}

/** For each key: its first row, all its rows, and its number of distinct images. Most images first. */
function grouped(table, rows, keyOf) {
  const groups = new Map();
  for (const row of rows) {
    const key = keyOf(row);
    if (!groups.has(key)) groups.set(key, { key, row, rows: [], images: 0, lastImage: -1 });
    const group = groups.get(key);
    group.rows.push(row);
    group.images += group.lastImage !== table.image[row];
    group.lastImage = table.image[row];
  }
  return [...groups.values()].sort((a, b) => b.images - a.images || b.rows.length - a.rows.length);
}

const byImage = (table, rows) => grouped(table, rows, (row) => table.image[row]);
const byChannel = (rows) => grouped(flips, rows, (row) => flips.channel[row]);
const pairKey = (first, second) => (first + 1) * audit.classNames.length + second + 1;

/** How many flips have each value of a column, from 0 to `size`. */
function flipCounts(column, size) {
  const counts = new Uint32Array(size);
  for (const value of column) counts[value] += 1;
  return counts;
}

const flipsOfChannel = flipCounts(flips.channel, audit.channels.names.length);
const flipsOfImage = flipCounts(flips.image, audit.imageNames.length);

/**
 * True classes with what they are taken for, as far as `test(label, other)` wants them.
 * Each has its images that are errors, and those that are one channel away from it.
 */
function pairsWhere(test) {
  const pairs = new Map();
  function count(name, table, others, isCounted) {
    for (let row = 0; row < table.image.length; row++) {
      const label = table.label[row];
      const other = others[row];
      if (!isCounted(row) || !test(label, other)) continue;
      const key = pairKey(label, other);
      let pair = pairs.get(key);
      if (!pair) pairs.set(key, (pair = { label, other, errors: 0, near: 0, lastImage: -1 }));
      if (pair[name] === 0 || pair.lastImage !== table.image[row]) pair[name] += 1;
      pair.lastImage = table.image[row];
    }
  }
  count("errors", cases, cases.prediction, isError);
  count("near", flips, flips.after, isViolation);
  return [...pairs.values()].sort((a, b) => b.errors + b.near - a.errors - a.near);
}
