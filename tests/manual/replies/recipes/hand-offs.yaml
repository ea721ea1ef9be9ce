replies:
  - Hello! How can I help?
  - calls: [{Repairs: {}}]
  - calls: [{outages: {city: Oslo}}]
  - {when: repaired by 18, text: "A cable is cut in Oslo. It should work again by 18:00."}
  - calls: [{Billing: {}}]
  - calls: [{latest_invoice: {}}]
  - {when: 39 euros, text: "You owe 39 euros, due on 1 March."}
