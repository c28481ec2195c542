// Turns what was typed into a test of a node. A word that is a field's whole value looks at that field alone.
function parseFilter(query, all) {
  const words = query.toLowerCase().replace(/([a-z])[=:](?=\S)/g, (whole, last, at, text) => {
    const key = text.slice(0, at + 1).split(/\s/).pop();
    return all.some((node) => node.fields.has(key)) ? `${last} ` : whole;
  }).split(/\s+/).map((word) => word.replace(/:$/, "")).filter(Boolean);
  const has = (key, value) => all.some((node) => node.fields.get(key) === value);
  const tests = [];
  while (words.length) {
    const word = words.shift();
    // A value can have spaces, as a runtime's has.
    const length = words.findLastIndex((_, last) => has(word, words.slice(0, last + 1).join(" "))) + 1;
    const field = Object.keys(KEYWORDS).find((key) => KEYWORDS[key].includes(word)) ?? (has("reason", word) && "reason");
    if (length) {
      const value = words.splice(0, length).join(" ");
      tests.push((node) => node.fields.get(word) === value);
    } else if (field) {
      tests.push((node) => node.fields.get(field) === word || node.fields.get("name") === word);
    } else if (words.length && all.some((node) => node.fields.has(word))) {
      const part = words.shift();
      tests.push((node) => node.fields.get(word)?.includes(part));
    } else {
      tests.push((node) => node.text.includes(word));
    }
  }
  return (node) => tests.every((test) => test(node));
}

const KEYWORDS = {
  status: ["ok", "warning", "failing", "unknown", "skipped"],
  rootless: ["rootless", "rootful", "mixed"],
  ready: ["ready", "notready"],
};

function searchable(node, reason) {
  const pairs = [
    ...Object.entries(node.settings),
    ["name", node.name], ["status", node.status], ["reason", reason], ["scope", node.scope],
    ["rootless", node.rootless], ["port53", node.port53], ["ready", node.ready ? "ready" : "notready"],
  ];
  const fields = new Map(pairs.filter((pair) => pair[1]).map((pair) => pair.map((text) => text.toLowerCase())));
  return { fields, text: [...fields.values(), node.summary?.toLowerCase()].join(" ") };
}
