// A field's name without case, spaces and signs, so that "agent version" is also "agent-version".
const keyOf = (name) => name.toLowerCase().replace(/[^a-z0-9]/g, "");

// Words that stand for a field's value, by themselves or after the field's name.
const ALIASES = {
  ready: { ready: "yes", true: "yes", notready: "no", false: "no" },
  rootless: { true: "rootless", yes: "rootless", false: "rootful", no: "rootful" },
};
const KEYWORDS = {
  status: ["ok", "warning", "failing", "unknown", "skipped"],
  rootless: ["rootless", "rootful", "mixed"],
  ready: ["ready", "notready"],
};

// `rows` are the node's fields as the page prints them.
function searchable(node, rows) {
  const named = [["name", node.name], ["version", node.agentVersion], ...rows].filter((row) => row[1]);
  return new Map(named.map(([name, value]) => [keyOf(name), value.toLowerCase()]));
}

function hasWords(text, words) {
  const isEdge = (character) => !/[\p{L}\p{N}]/u.test(character ?? "");
  for (let at = text.indexOf(words); at >= 0; at = text.indexOf(words, at + 1)) {
    if (isEdge(text[at - 1]) && isEdge(text[at + words.length])) return true;
  }
  return false;
}

// Turns what was typed into a test of a node's fields, or throws the name of a field that no node has.
function parseFilter(query, all) {
  const has = (key, value) => all.some((fields) => fields.get(key) === value);
  const isField = (key) => all.some((fields) => fields.has(key));
  const words = query.toLowerCase().split(/\s+/).map((word) => word.replace(/:$/, "")).filter(Boolean);

  // The longest run of words that is some node's whole value, or else one word as a part of it.
  function takeValue(key) {
    const meant = (length) => ALIASES[key]?.[words[0]] ?? words.slice(0, length).join(" ");
    const length = ALIASES[key]?.[words[0]] ? 1 : words.findLastIndex((_, last) => has(key, meant(last + 1))) + 1;
    const value = meant(length || 1);
    words.splice(0, length || 1);
    return length ? (fields) => fields.get(key) === value : (fields) => hasWords(fields.get(key) ?? "", value);
  }

  function takeTest() {
    if (words[0] === "not" && words.length > 1) {
      words.shift();
      const test = takeTest();
      return (fields) => !test(fields);
    }
    // A name may be two words, as "port 53" is. A colon is also part of addresses and times.
    for (const length of [2, 1]) {
      const [, name, sign, value] = words.slice(0, length).join(" ").match(/^([^=:]*)([=:]?)(.*)$/);
      const key = keyOf(name);
      if (words.length < length || name.split(" ").length < length) continue;
      if (sign === "=" && length === 1 && !isField(key)) throw name;
      const next = sign ? value : words[length];
      const isKeyword = !sign && KEYWORDS[key] && !ALIASES[key]?.[next] && !has(key, next);
      if (isField(key) && next && !isKeyword) {
        words.splice(0, length, ...(sign ? [value] : []));
        return takeValue(key);
      }
    }
    const word = words[0];
    const keyword = Object.keys(KEYWORDS).find((key) => KEYWORDS[key].includes(word));
    if (keyword) return takeValue(keyword);
    words.shift();
    const isIt = (fields) => [...fields.values()].includes(word);
    if (all.some(isIt)) return isIt;
    return (fields) => fields.get("name").includes(word) || [...fields.values()].some((value) => hasWords(value, word));
  }

  const tests = [];
  while (words.length) tests.push(takeTest());
  return (fields) => tests.every((test) => test(fields));
}
