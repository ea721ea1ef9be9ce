replies:
  - The capital of Norway is Oslo.
  - json: {value: {Refund: {order: 17}}}
