replies:
  - calls: [track: {order: 17}]
  - {when: lost in the post, calls: [Refund: {order: 17}]}
  - calls: [track: {order: 17}]
  - {when: lost in the post, text: It was lost in the post.}
background:
  - edgewise dev desk.py:app
  - edgewise serve desk.py:app
