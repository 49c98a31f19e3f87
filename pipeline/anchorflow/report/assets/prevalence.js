// The views that compare topics across periods, groups and versions.

const TOPICS_FOR_GROUP = 3;

function drawTrends() {
  const { days, labels, mean } = page.trends;
  // Squares let a topic's peak outweigh its baseline.
  const centre = (topic) => {
    const weights = mean[topic.place].map((value) => value ** 2);
    return sum(weights.map((weight, cell) => weight * days[cell])) / (sum(weights) || 1);
  };
  return sortedBy(topics, centre).map((topic) => {
    const peak = peakCell(topic);
    const caption = html("small", {}, `Peak ${percent(mean[topic.place][peak])} in ${labels[peak]}`);
    return topicButton(topic, "card", topicLabel(topic), sparkline(topic, 200, 52), caption);
  });
}

function drawGroups() {
  const { labels, documents, high } = page.groups;
  const scale = Math.max(...high.flat());
  return labels.map((label, cell) => {
    const estimates = topics.map((topic) => ({ topic, ...estimateAt(page.groups, topic, cell) }));
    const rows = sortedBy(estimates, ({ low, overall }) => overall - low)
      .slice(0, TOPICS_FOR_GROUP)
      .filter(({ mean, overall }, rank) => rank === 0 || mean > overall)
      .map((estimate) =>
        topicButton(estimate.topic, "measure", topicLabel(estimate.topic), intervalFigures(estimate, scale)),
      );
    const heading = html("h3", {}, html("bdi", {}, label), html("small", {}, counted(documents[cell], page.row)));
    return html("div", { class: "group" }, heading, rows);
  });
}

const intervalFigures = (estimate, scale) => [intervalBar(estimate, scale), html("span", {}, percent(estimate.mean))];

function drawChanges() {
  const drifted = topics.filter((topic) => topic.id in page.drift);
  return sortedBy(drifted, (topic) => -page.drift[topic.id]).map((topic) => {
    const drift = page.drift[topic.id];
    return topicButton(topic, "measure", topicLabel(topic), bar(drift), html("span", {}, drift.toFixed(3)));
  });
}
