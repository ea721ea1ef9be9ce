// Answers each line of JSON (a diagram's text) with a line of JSON: what Mermaid made of it.
// It runs in the folder where the packages of package.json are installed.
import { createRequire } from "node:module";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const installed = createRequire(join(process.cwd(), "package.json"));
const { default: mermaid } = await import(pathToFileURL(installed.resolve("mermaid")));
mermaid.initialize({ maxEdges: 100_000, maxTextSize: 10_000_000 });

async function parse(text) {
  const { config } = await mermaid.parse(text);
  const { parse } = await mermaid.prepare(text);
  return { ...parse.model, config };
}

for await (const line of createInterface({ input: process.stdin })) {
  const answer = await parse(JSON.parse(line)).catch((error) => ({ error: error.message }));
  process.stdout.write(JSON.stringify(answer) + "\n");
}
