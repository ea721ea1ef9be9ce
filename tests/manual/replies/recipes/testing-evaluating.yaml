replies:
  - {when: "order 17", calls: [{order_status: {order: 17}}]}
  - {when: "order 17", text: Order 17 has shipped.}
  - {when: "order 42", calls: [{order_status: {order: 42}}]}
  - {when: "order 42", text: Order 42 was cancelled.}
  - {when: seventeen, text: "Which order do you mean?"}
