// Reads a graph's description into the boxes and arrows that are drawn.

import { counted } from "./dom.js";
import { pathKey } from "./store.js";

/**
 * @typedef {string[]} Path
 * @typedef {{code: string, severity: string, message: string, hint: string, path: Path,
 *   location: string}} Fault
 * @typedef {{name: string, kind: string, input_type: string, output_type: string,
 *   options: Record<string, unknown>, doc: string | null, location: string,
 *   graph: Graph | null, inner: Node | null}} Node
 * @typedef {{source: string | null, target: string | null, kind: string, type: string | null,
 *   label: string, picks: (string | number)[], constant: string | null, group: number,
 *   joins: {kind: string, key: string, picks: (string | number)[]}[], location: string,
 *   broken: boolean}} Edge
 * @typedef {{name: string, kind: string, mode: string, input_type: string, output_type: string,
 *   state_type: string | null, location: string, nodes: Node[], edges: Edge[]}} Graph
 */

/**
 * A node at the path where it runs. `level` is the graph that holds it.
 * @typedef {{node: Node, path: Path, level: Level, canPause: boolean}} Place
 * One graph at the path where it runs.
 * @typedef {{graph: Graph, path: Path}} Level
 * A shape, or a frame around the boxes that have it as `parent`.
 * @typedef {{kind: "node" | "frame" | "terminal" | "join" | "constant" | "missing", title: string,
 *   note: string, parent: Box | null, place?: Place, faults: Fault[]}} Box
 * `edges` all lead to one target, and the arrow carries them, `depth` joins in.
 * @typedef {{source: Box, target: Box, choice: string, type: string, level: Level,
 *   edges: Edge[], link: Edge[], depth: number, faults: Fault[]}} Arrow
 * @typedef {{boxes: Box[], arrows: Arrow[], atPath: Map<string, Box>}} Sketch
 */

export const START = "__start__";
export const END = "__end__";

// These are marked on the arrow at fault, as well as on its node.
const OF_VALUES = [
  "TYPE_MISMATCH",
  "UNKNOWN_FIELD",
  "MISSING_INPUT",
  "NO_CONCAT",
  "JOIN_NEVER_READY",
];

/** @param {string} name */
export function shownName(name) {
  return name === START ? "START" : name === END ? "END" : name;
}

/** @param {Node} node */
export function isTerminal(node) {
  return node.kind === "start" || node.kind === "end";
}

/** What kind of node this is, in a few words. @param {Node} node @returns {string} */
export function kindOf(node) {
  if (node.inner) return `each · ${node.inner.name}`;
  if (!node.graph) return node.kind;
  const count = node.graph.nodes.length - 2;
  if (node.graph.kind === "calls") return counted(count, "tool");
  return `${node.graph.kind} · ${counted(count, "node")}`;
}

/** @param {Graph} graph @returns {Level} */
export function rootOf(graph) {
  return { graph, path: [] };
}

/** @param {Level} level @returns {Place[]} */
export function placesIn(level) {
  return level.graph.nodes.map((node) => {
    // A lone function is drawn as a node, but it is the root of its run.
    const isRoot = level.graph.kind === "node" && !isTerminal(node);
    const path = isRoot ? level.path : [...level.path, node.name];
    return { node, path, level, canPause: !isRoot && !isTerminal(node) };
  });
}

/** The graph that opens inside a node, through any `each`. @param {Place} place */
export function levelInside({ node, path }) {
  while (node.inner) {
    node = node.inner;
    path = [...path, node.name];
  }
  return node.graph && { graph: node.graph, path };
}

/** @param {Path} path @param {Path} start */
export function startsWith(path, start) {
  return start.every((name, index) => path[index] === name);
}

/** The nodes on the way to `path`, outermost first. @param {Graph} graph @param {Path} path */
export function placesTowards(graph, path) {
  const found = [];
  /** @type {Level | null} */
  let level = rootOf(graph);
  while (level && startsWith(path, level.path)) {
    /** @type {Place[]} */
    const candidates = placesIn(level).filter((place) => startsWith(path, place.path));
    const place = candidates.sort((a, b) => b.path.length - a.path.length)[0];
    if (!place) break;
    found.push(place);
    level = levelInside(place);
  }
  return found;
}

/**
 * Where a path of a run is in the drawing. A run reaches a tool as `tools › call › refund`, and
 * the graph of a tool is one more call inside that. Calls that are not drawn end in an empty name.
 * @param {Graph} graph @param {Path} path @param {number} [from] How many names are settled.
 * @returns {Path}
 */
export function drawnPath(graph, path, from = 0) {
  const tools = placesTowards(graph, path)
    .map(levelInside)
    .find((level) => level?.graph.kind === "calls" && level.path.length >= from);
  if (!tools || path.length <= tools.path.length) return path;
  const calls = path.slice(tools.path.length + 1);
  const names = new Set(tools.graph.nodes.map((node) => node.name));
  const index = calls.findIndex((name) => names.has(name));
  if (index < 0) return [...tools.path, ""];
  const [tool, ownGraph, ...inside] = calls.slice(index);
  const rest = ownGraph === undefined || inside.length ? inside : [""];
  return drawnPath(graph, [...tools.path, tool, ...rest], tools.path.length + 1);
}

/**
 * Where a pause is in the drawing. An approval waits before its tool is called.
 * @param {Graph} graph @param {{path: Path, tool_call: {name: string} | null}} pause
 */
export function pathOfPause(graph, { path, tool_call }) {
  const drawn = drawnPath(graph, path);
  if (drawn.at(-1) !== "") return drawn;
  return [...drawn.slice(0, -1), ...(tool_call ? [tool_call.name] : [])];
}

/** The node at exactly this path. @param {Graph} graph @param {Path} path */
export function placeAt(graph, path) {
  let place = placesTowards(graph, path).at(-1);
  while (place?.node.inner && place.node.inner.name === path[place.path.length]) {
    const { level, node } = place;
    const inner = /** @type {Node} */ (node.inner);
    place = { node: inner, path: [...place.path, inner.name], level, canPause: true };
  }
  return place?.path.length === path.length ? place : undefined;
}

/** The box of this path, or else of the nearest node around it. @param {Sketch} sketch @param {Path} path */
export function nearestBox(sketch, path) {
  for (let length = path.length; length >= 0; length--) {
    const box = sketch.atPath.get(pathKey(path.slice(0, length)));
    if (box) return box;
  }
  return undefined;
}

/**
 * @param {Graph} graph
 * @param {Fault[]} faults
 * @param {(place: Place) => boolean} isOpen
 */
export function sketchOf(graph, faults, isOpen) {
  /** @type {Sketch} */
  const sketch = { boxes: [], arrows: [], atPath: new Map() };
  addLevel(sketch, rootOf(graph), null, isOpen);
  for (const fault of faults) {
    nearestBox(sketch, fault.path)?.faults.push(fault);
    if (!OF_VALUES.includes(fault.code)) continue;
    for (const { edges, level, depth, faults: marked } of sketch.arrows) {
      const { location, target } = edges[0];
      if (depth || target === null || location !== fault.location) continue;
      if (pathKey([...level.path, target]) === pathKey(fault.path)) marked.push(fault);
    }
  }
  return sketch;
}

/**
 * Add one graph, and give the boxes where arrows enter and leave it.
 * @param {Sketch} sketch
 * @param {Level} level
 * @param {Box | null} parent
 * @param {(place: Place) => boolean} isOpen
 * @returns {{entry: Box, exit: Box}}
 */
function addLevel(sketch, level, parent, isOpen) {
  /** @type {Map<string, {entry: Box, exit: Box}>} */
  const ends = new Map();

  /** @param {Box["kind"]} kind @param {string} title */
  function addBox(kind, title, note = "") {
    /** @type {Box} */
    const box = { kind, title, note, parent, faults: [] };
    sketch.boxes.push(box);
    return box;
  }

  /** A name that is not in the graph gets a box too. @param {string} name */
  function endsOf(name) {
    let found = ends.get(name);
    if (!found) {
      const box = addBox("missing", name, "no such node");
      found = { entry: box, exit: box };
      ends.set(name, found);
    }
    return found;
  }

  /**
   * Add the arrow that carries `edges` into `target`, and the joins and constants behind it.
   * @param {Edge[]} link @param {Edge[]} edges @param {number} depth @param {Box} target
   * @param {string} choice
   */
  function addArrow(link, edges, depth, target, choice) {
    const [first] = edges;
    const join = first.joins[depth];
    let source;
    if (join) {
      source = addBox("join", join.kind === "first_of" ? "first of" : "join");
      // A join of a StateGraph only waits, so its order means nothing.
      const onlyWaits = level.graph.kind === "StateGraph" && join.kind === "list";
      for (const [key, part] of Map.groupBy(edges, (edge) => edge.joins[depth].key)) {
        addArrow(link, part, depth + 1, source, onlyWaits ? "" : key);
      }
    } else if (first.source === null) {
      source = addBox("constant", first.constant ?? "");
    } else {
      source = endsOf(first.source).exit;
    }
    const picks = (join ?? first).picks.map((key) => `[${JSON.stringify(key)}]`).join("");
    const repeatsChoice = first.kind === "switch" && first.type === choice;
    const type = [picks, join || repeatsChoice ? "" : first.type].filter(Boolean).join(" ");
    sketch.arrows.push({ source, target, choice, type, level, edges, link, depth, faults: [] });
  }

  for (const place of placesIn(level)) {
    const { node } = place;
    const box = isTerminal(node)
      ? addBox("terminal", shownName(node.name))
      : addBox("node", node.name, kindOf(node));
    box.place = place;
    sketch.atPath.set(pathKey(place.path), box);
    const inner = levelInside(place);
    if (inner && isOpen(place)) {
      box.kind = "frame";
      ends.set(node.name, addLevel(sketch, inner, box, isOpen));
    } else {
      ends.set(node.name, { entry: box, exit: box });
    }
  }
  for (const group of Map.groupBy(level.graph.edges, (edge) => edge.group).values()) {
    for (const [name, link] of Map.groupBy(group, (edge) => edge.target)) {
      const { kind, label } = link[0];
      const target = name === null ? addBox("constant", "any node") : endsOf(name).entry;
      // A plain edge's label names a field, which is shown on the arrow into its join.
      addArrow(link, link, 0, target, kind === "edge" ? "" : kind === "after" ? "after" : label);
    }
  }
  return { entry: endsOf(START).entry, exit: endsOf(END).exit };
}
