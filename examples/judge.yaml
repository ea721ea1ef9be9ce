# edgewise run examples/judge.yaml "Why do owls hunt at night?" --with examples/parts.py
id: graph.judge
description: Answer in one paragraph, and revise until a judge accepts.
defaults: {max_iterations: 3}
nodes:
  - {id: draft, kind: llm}
  - id: check
    kind: judge
    judge: {route_values: [finalize, revise]}
  - {id: revise, kind: llm}
edges:
  - {from: draft, to: check}
  - {from: check, to: finalize, when: "judge.route == finalize"}
  - {from: check, to: revise, when: "judge.route == revise"}
  - {from: revise, to: check}
finalize: {artifact: answer.md}
