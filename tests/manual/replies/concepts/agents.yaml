replies:
  - calls: [{weather: {city: Oslo}}]
  - Yes, it is raining in Oslo.
