/** Starts the page: mounts each panel in its place in index.html, and follows the server. */

import { followAddress, takeToken, token } from "./address.js";
import { showConnection } from "./banner.js";
import * as controls from "./controls.js";
import { byId } from "./dom.js";
import * as graph from "./graph.js";
import { mountGraphPicker, mountThemeSwitch } from "./header.js";
import * as history from "./history.js";
import { mountInspector } from "./inspector.js";
import * as node from "./node.js";
import * as problems from "./problems.js";
import * as questions from "./questions.js";
import { followServer } from "./refresh.js";
import * as run from "./run.js";
import { state, watch } from "./store.js";
import { mountTabs } from "./tabs.js";
import * as threads from "./threads.js";
import * as timeline from "./timeline.js";
import "./trace.js";
import * as turn from "./turn.js";

takeToken();
mountThemeSwitch();
if (token() === null) {
  showConnection("This address has no token. Open the address that edgewise dev printed.");
} else {
  await followServer();
  followAddress();
  byId("workspace").hidden = false;
  mountGraphPicker();
  mountTabs();
  mountInspector();
  watch(["graph", "threadId"], () => {
    // With nothing to list, the room is better spent on the graph's problems.
    byId("drawer").hidden = state.graph?.runnable === false && state.threadId === null;
  });
  controls.mount(byId("controls"));
  questions.mount(byId("questions"));
  run.mount(byId("run"));
  threads.mount(byId("panel-threads"));
  problems.mount(byId("problems"));
  graph.mount(byId("graph"));
  timeline.mount(byId("panel-timeline"));
  history.mount(byId("panel-history"));
  node.mount(byId("node"));
  turn.mount(byId("turn"));
}
