// Answers each line of JSON (a turn of a conversation) with a line of JSON: what the client has then.
// It runs in the folder where the packages of package.json are installed.
import { createRequire } from "node:module";
import { join } from "node:path";
import { createInterface } from "node:readline";

const { HttpAgent } = createRequire(join(process.cwd(), "package.json"))("@ag-ui/client");
const agents = new Map();

async function take({ url, threadId, add, state, parameters }) {
  if (!agents.has(threadId)) agents.set(threadId, new HttpAgent({ url, threadId }));
  const agent = agents.get(threadId);
  agent.addMessages(add);
  if (state) agent.setState(state);
  const events = [];
  const warnings = [];
  console.warn = console.error = (...parts) => warnings.push(parts.join(" "));
  const thrown = await agent
    .runAgent(parameters, { onEvent: ({ event }) => void events.push(event) })
    .then(() => null, (error) => error.message);
  const { messages, pendingInterrupts: interrupts } = agent;
  return { events, thrown, warnings, messages, interrupts, state: agent.state };
}

for await (const line of createInterface({ input: process.stdin })) {
  process.stdout.write(JSON.stringify(await take(JSON.parse(line))) + "\n");
}
