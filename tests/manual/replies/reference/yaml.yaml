replies:
  - Owls hunt at night because that is when their prey is out.
  - json: {reason: It gives the cause., suggestions: [], score: 0.9, route: accept}
