# edgewise run examples/approval.yaml "Why do owls hunt at night?" --with examples/parts.py
id: graph.approval
description: Search only with a person's approval, then answer.
checkpointer: sqlite
defaults: {max_web_search_calls: 2}
nodes:
  - id: research
    kind: llm
    runner: {mode: plan, force_tool: web.search}
  - id: answer
    kind: llm
    runner: {exclude_tools: [web.search]}
edges:
  - {from: research, to: answer, when: approvals_resolved}
  - {from: answer, to: finalize}
