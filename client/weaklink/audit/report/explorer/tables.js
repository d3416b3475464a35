// The tables and galleries that several views share.

const SPLIT_NAMES = { swept: "Swept", held_out: "Held out", unswept: "Not swept", unscored: "Held out" };

const score = (row) => (cases.score[row] < 0 ? "" : `${((100 * cases.score[row]) / audit.scoreSteps).toFixed(1)}%`);
const andMore = (count) => (count > 0 ? `, and ${number(count)} more` : "");
const flipPicture = (row) => audit.flipPictures[`${flips.image[row]}/${flips.channel[row]}`];

function kindOf(row) {
  if (isViolation(row)) return "Right to wrong";
  return isCorrection(row) ? "Wrong to right" : "Wrong to wrong";
}

function channelTable(channels) {
  return table(
    channels,
    ["Channel", channelLink],
    [`>${audit.channels.costTitle}: points of ${audit.measure} lost`, (channel) => audit.channels.costs[channel] ?? "too few images"],
    [">On images", (channel) => number(audit.channels.costImages[channel])],
    [">Flips in the sweep", (channel) => number(flipsOfChannel[channel])],
  );
}

function causeTable(groups) {
  return table(groups, ["Channel", (group) => channelLink(group.key)], [">Images", (group) => number(group.images)]);
}

function classTable(indices) {
  return table(
    indices,
    ["Class", classLink],
    [`>Its ${audit.target}s`, (index) => (audit.classes[index] ? number(audit.classes[index].tried) : "-")],
    audit.isLabelled && [">Recall", (index) => audit.classes[index]?.recall ?? "-"],
  );
}

function pairTable(pairs) {
  return table(
    pairs,
    [audit.isLabelled ? "True class → taken for" : "Untouched → flips to", (pair) => pairLink(pair.label, pair.other)],
    audit.isLabelled && [">Errors", (pair) => number(pair.errors)],
    [">One channel away", (pair) => number(pair.near)],
  );
}

function imageGallery(images) {
  const keyOf = (image) => audit.pictureOf[image];
  return gallery(images, keyOf, (image) => {
    const note = isSwept(image) ? counted(flipsOfImage[image], "flip") : SPLIT_NAMES[audit.splits[image]];
    return figure({ key: keyOf(image), name: audit.imageNames[image], caption: [imageLink(image, true), note] });
  });
}

/** What the model says in some cases of one image. */
function said(rows) {
  const missed = rows.filter((row) => cases.prediction[row] === NOTHING).length;
  if (missed === rows.length && cases.left) return `Misses ${number(missed)}`;
  return `Says ${className(cases.prediction[rows[0]])} ${score(rows[0])}`.trim() + andMore(rows.length - 1);
}

/** From groups of cases, by image. */
function caseGallery(groups) {
  const keyOf = (group) => audit.pictureOf[group.key];
  return gallery(groups, keyOf, ({ key: image, rows }) =>
    figure({
      key: audit.pictureOf[image],
      name: audit.imageNames[image],
      caption: [imageLink(image, true), said(rows)],
      boxes: boxesOf(cases, rows, (own) => cases.label[own] === NOTHING),
    }),
  );
}

/** Each image once, with every object that flips. A segmenter's flip is shown before and after, where the page has that picture. */
function flipGallery(rows, note) {
  const changeOf = (row) => audit.task === "segment" && flipPicture(row);
  const shownRow = new Map(rows.filter(changeOf).map((row) => [flips.image[row], row]));
  const groups = byImage(flips, rows).map((group) => ({ ...group, row: shownRow.get(group.key) ?? group.row }));
  groups.sort((a, b) => shownRow.has(b.key) - shownRow.has(a.key));
  const keyOf = (group) => changeOf(group.row) || audit.pictureOf[group.key];
  const legend = {
    detect: "A box is an object that flips. A dashed one appears from nothing.",
    segment: shownRow.size > 0 && "A pair of pictures shows the mask before and after.",
  }[audit.task];
  return [
    legend && muted(legend),
    gallery(groups, keyOf, (group) =>
      figure({
        key: keyOf(group),
        name: audit.imageNames[group.key],
        caption: [imageLink(group.key, true), note(group)],
        boxes: boxesOf(flips, group.rows, (row) => flips.before[row] === NOTHING),
        kind: changeOf(group.row) ? "pair" : "",
      }),
    ),
  ];
}
