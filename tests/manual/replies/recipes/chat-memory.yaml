replies:
  - May is a good month for Oslo.
  - {when: I am going to Oslo, text: You are going to Oslo.}
  - You have not told me yet.
