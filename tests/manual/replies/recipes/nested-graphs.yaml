replies:
  - {when: "steel, 300 ml", text: A 300 ml steel mug that keeps tea hot.}
  - {when: A 300 ml steel mug, text: "Ein Stahlbecher mit 300 ml, der Tee warm hält."}
