// The tables and galleries that several views share.

const SPLIT_NAMES = { swept: "Swept", held_out: "Held out", unswept: "Not swept", unscored: "Held out" };

const score = (row) => (cases.score[row] < 0 ? "" : `${((100 * cases.score[row]) / audit.scoreSteps).toFixed(1)}%`);
const flipPicture = (row) => audit.flipPictures[`${flips.image[row]}/${flips.channel[row]}`];

function kindOf(row) {
  if (isViolation(row)) return "Right to wrong";
  return isCorrection(row) ? "Wrong to right" : "Wrong to wrong";
}

function channelTable(channels) {
  return table(
    channels,
    ["Channel", channelLink],
    [`>${audit.channels.costTitle}: points of ${audit.measure} lost`, (channel) => audit.channels.costs[channel]],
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

/** From groups of cases, by image. */
function caseGallery(groups) {
  const keyOf = (group) => audit.pictureOf[group.key];
  return gallery(groups, keyOf, ({ key: image, row }) =>
    figure({
      key: audit.pictureOf[image],
      name: audit.imageNames[image],
      caption: [imageLink(image, true), `Says ${className(cases.prediction[row])} ${score(row)}`],
      boxes: box(cases, row, cases.label[row] === NOTHING),
    }),
  );
}

/** One flip of each image. A segmenter's is shown before and after, where the page has that picture. */
function flipGallery(rows, note) {
  const changeOf = (row) => audit.task === "segment" && flipPicture(row);
  const shownRow = new Map(rows.filter(changeOf).map((row) => [flips.image[row], row]));
  const groups = byImage(flips, rows).map((group) => ({ ...group, row: shownRow.get(group.key) ?? group.row }));
  groups.sort((a, b) => shownRow.has(b.key) - shownRow.has(a.key));
  const keyOf = (group) => changeOf(group.row) || audit.pictureOf[group.key];
  const legend = {
    detect: "The box is the object that flips. A dashed one appears from nothing.",
    segment: shownRow.size > 0 && "A pair of pictures shows the mask before and after.",
  }[audit.task];
  return [
    legend && muted(legend),
    gallery(groups, keyOf, (group) =>
      figure({
        key: keyOf(group),
        name: audit.imageNames[group.key],
        caption: [imageLink(group.key, true), note(group)],
        boxes: box(flips, group.row, flips.before[group.row] === NOTHING),
        kind: changeOf(group.row) ? "pair" : "",
      }),
    ),
  ];
}
