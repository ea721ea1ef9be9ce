# edgewise run examples/parallel.yaml "Owls as pest control" --with examples/parts.py
id: graph.parallel
description: Look at a proposal from two sides at once, then weigh them.
state_schema:
  findings: {type: list, merge: append_list}
  count: {type: integer, merge: sum_int}
parallel_groups:
  - {id: sides, branches: [pros, cons], join: weigh}
nodes:
  - {id: frame, kind: llm, prompt: "State this proposal in one sentence: {task}"}
  - id: pros
    kind: llm
    prompt: "Give arguments for this, and count them: {draft}"
    writes_state: [findings, count]
  - id: cons
    kind: llm
    prompt: "Give arguments against this, and count them: {draft}"
    writes_state: [findings, count]
  - {id: weigh, kind: llm, reads_state: [findings, count]}
edges:
  - {from: frame, to: pros}
  - {from: frame, to: cons}
  - {from: pros, to: weigh}
  - {from: cons, to: weigh}
  - {from: weigh, to: finalize}
