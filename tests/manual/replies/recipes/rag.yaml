replies:
  - {when: "within 30 days", text: "Yes, within 30 days [1]."}
  - {when: "within 30 days. A return is free", text: "It is free if you use our label [1]."}
