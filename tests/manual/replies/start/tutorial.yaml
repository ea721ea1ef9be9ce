replies:
  # The page names SmolLM2 as the source of this one. If its prompt changes, ask that model again.
  - when: How should I store green tea?
    text: >-
      To store green tea, it's best to store it in a cool, dark place, away from direct sunlight and
      heat. You can also store it in a glass container with a tight-fitting lid to keep it from
      getting too hot.
  - {when: We ship on Mondays., text: We ship every Monday.}
  - calls: [track: {order: 17}]
  - {when: lost in the post, text: "I am sorry, order 17 was lost in the post."}
  - calls: [track: {order: 17}]
  - {when: lost in the post, text: "I am sorry, order 17 was lost in the post."}
  - {when: "Where is order 17?", text: You asked about order 17.}
  - calls: [refund: {order: 17}]
  - {when: Order 17 is refunded., text: I have refunded order 17.}
  - calls: [track: {order: 18}]
  - {when: Order 18 was delivered., text: Order 18 was delivered.}
background:
  - edgewise dev desk.py:app
  - edgewise serve desk.py:app
