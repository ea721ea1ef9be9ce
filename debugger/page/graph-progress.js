// Works out which arrows a run has taken. Only choices are reported as events, so the rest follows
// from which nodes ran. An arrow is left unmarked when that does not settle it.

import { END, START } from "./graph-model.js";
import { pathKey } from "./store.js";

/**
 * @import {Arrow, Edge, Level} from "./graph-model.js"
 * @typedef {{parent: unknown, drawnAt: string[], status: string}} Turn
 * Of the turns of one node: where the first that finished and the last come in the order of all
 * turns, and in which turns of its graph it finished.
 * @typedef {{firstFinished: number, last: number, finishedIn: Set<unknown>}} Visits
 */

const CHOICES = ["branch", "switch", "goto", "send"];

/** @param {Edge} edge */
export function isChoice(edge) {
  return CHOICES.includes(edge.kind);
}

/**
 * @param {Arrow[]} arrows
 * @param {{turns: Turn[], routed: Map<string, Set<string>>}} trace
 * @returns {Set<Arrow>}
 */
export function takenArrows(arrows, { turns, routed }) {
  /** @type {Map<string, Visits>} */
  const visited = new Map();
  // A thread may have several runs, and `routed` is of the latest.
  const latest = turns.slice(turns.findLastIndex((turn) => turn.parent === null));
  latest.forEach((turn, order) => {
    const key = pathKey(turn.drawnAt);
    const visits = visited.get(key) ?? { firstFinished: Infinity, last: 0, finishedIn: new Set() };
    visited.set(key, visits);
    visits.last = order;
    if (turn.status !== "finished") return;
    visits.firstFinished = Math.min(visits.firstFinished, order);
    visits.finishedIn.add(turn.parent);
  });

  /** START and END have no turns, and nor has a lone function: their graph's stand for them.
   * @param {Level} level @param {string} name */
  function visitsOf({ graph, path }, name) {
    const isGraph = name === START || name === END || graph.kind === "node";
    return visited.get(pathKey(isGraph ? path : [...path, name]));
  }

  /** Whether a source has given its value. @param {Level} level @param {Edge} edge */
  function hasGiven(level, { source }) {
    if (source === null || source === START) return true;
    return Boolean(visitsOf(level, source)?.finishedIn.size);
  }

  /** @param {Level} level @param {Edge[]} link */
  function wasChosen({ graph, path }, link) {
    const { target, group } = link[0];
    /** @param {Edge[]} edges */
    const originOf = (edges) => edges.find((edge) => edge.source !== null)?.source ?? START;
    const origin = originOf(link);
    const chosen = routed.get(pathKey([...path, origin]));
    if (!chosen) return false;
    const offers = graph.edges.filter((edge) => isChoice(edge) && edge.source === origin);
    if (target === null)
      return [...chosen].some((name) => offers.every((it) => it.target !== name));
    // An event does not say which of two choices after one node it comes from.
    const isShared = offers.some((edge) => edge.target === target && edge.group !== group);
    return chosen.has(target) && !isShared;
  }

  /** @param {Level} level @param {Edge[]} link */
  function wasFollowed(level, link) {
    const { target, group, kind } = link[0];
    const arrived = target === null ? undefined : visitsOf(level, target);
    if (!arrived) return false;
    if (level.graph.kind === "calls") return hasGiven(level, link[0]);
    if (target === END && !arrived.finishedIn.size) return false;
    if (level.graph.kind === "node") return true;
    const isOnlyWayIn =
      kind === "edge" &&
      level.graph.edges.every((it) => it.group === group || ![target, null].includes(it.target));
    // A node that reads a stream starts before its source has finished.
    if (isOnlyWayIn && target !== END) return true;
    const needed = link.filter((edge) => edge.joins.every((join) => join.kind !== "first_of"));
    const sources = needed.flatMap(({ source }) =>
      source === null || source === START ? [] : [visitsOf(level, source)],
    );
    if (sources.includes(undefined)) return false;
    const ran = /** @type {Visits[]} */ (sources);
    if (target !== END && ran.some((visits) => visits.firstFinished > arrived.last)) return false;
    const together = (/** @type {unknown} */ turn) => ran.every((it) => it.finishedIn.has(turn));
    if (ran.length && ![...ran[0].finishedIn].some(together)) return false;
    return needed.length > 0 || link.some((edge) => hasGiven(level, edge));
  }

  /** A `first_of` takes the first of its parts that has run. @param {Arrow} arrow */
  function isPartTaken({ level, link, edges, depth }) {
    /** @param {Edge} edge */
    const hasRun = ({ source }) => source === null || Boolean(visitsOf(level, source));
    // A join may go on without a part that is optional.
    if (!edges.some(hasRun)) return false;
    const { joins } = edges[0];
    return joins.slice(0, depth).every((join, index) => {
      if (join.kind !== "first_of") return true;
      const parts = link.filter((edge) =>
        joins.slice(0, index).every((outer, n) => edge.joins[n]?.key === outer.key),
      );
      const own = parts.filter((edge) => edge.joins[index].key === join.key);
      const earlier = parts.slice(0, parts.indexOf(own[0]));
      return own.every((edge) => hasGiven(level, edge)) && !earlier.some(hasRun);
    });
  }

  return new Set(
    arrows.filter((arrow) => {
      const { level, link } = arrow;
      if (link[0].broken) return false;
      const isRouted = isChoice(link[0]) && level.graph.kind !== "calls";
      return (isRouted ? wasChosen(level, link) : wasFollowed(level, link)) && isPartTaken(arrow);
    }),
  );
}
