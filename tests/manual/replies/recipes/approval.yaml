replies:
  - calls: [{refund: {order: 17, euros: 80}}]
  - {when: Paid., text: I have refunded 80 euros.}
  - calls: [{refund: {order: 42, euros: 900}}]
  - {when: cost only 90, text: "I cannot refund 900 euros, because the order cost only 90."}
