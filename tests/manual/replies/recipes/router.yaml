replies:
  - json: {value: {Track: {order: 17}}}
  - json: {value: {Refund: {order: 42, reason: it arrived broken}}}
  - json: {value: {Other: {topic: gift cards}}}
