replies:
  - calls: [{my_orders: {}}]
  - {when: "a kettle, shipped", text: Your kettle has been shipped.}
