# edgewise run examples/linear.yaml "Why do owls hunt at night?" --with examples/parts.py
id: graph.linear
description: Outline an answer, then write it.
nodes:
  - id: outline
    kind: llm
    prompt: "List three short points that answer: {task}"
  - id: write
    kind: llm
    prompt: "Turn these points into one paragraph:\n{draft}"
edges:
  - {from: outline, to: write}
  - {from: write, to: finalize}
