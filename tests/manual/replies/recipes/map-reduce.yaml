replies:
  - {when: all over my bag, json: {mood: bad, point: the lid leaks}}
  - {when: six hours, json: {mood: good, point: stays hot}}
  - {when: Nice colour, json: {mood: bad, point: it drips}}
  - when: 2 of 3 reviews are bad.
    text: Two of three reviews complain that the lid leaks. The other praises how long drinks stay hot.
