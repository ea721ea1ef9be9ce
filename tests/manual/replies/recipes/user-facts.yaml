replies:
  - calls: [{remember: {topic: allergies, fact: Allergic to peanuts.}}]
  - I will keep that in mind.
  - {when: "allergies: Allergic to peanuts.", text: "No, satay sauce is made with peanuts."}
  - {when: Nothing yet., text: "Yes, try it with rice and cucumber."}
