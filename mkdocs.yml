# `make docs` builds this. The site loads nothing from the network, so it has no web fonts, no
# `repo_url` (the theme would ask GitHub about it), and shows Mermaid blocks as text.
site_name: edgewise
site_dir: site
strict: true
use_directory_urls: false
hooks: [mkdocs_hooks.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

not_in_nav: /source/

nav:
  - Home: index.md
  - Start:
      - start/tutorial.md
      - concepts/builders.md
      - reference/from-langgraph.md
      - reference/from-eino.md
  - Graphs:
      - concepts/graphs.md
      - concepts/stategraph.md
      - concepts/checks.md
      - concepts/running.md
      - concepts/recovery.md
      - concepts/pauses.md
      - concepts/checkpoints.md
  - Components:
      - concepts/components.md
      - concepts/agents.md
      - concepts/budgets.md
      - concepts/documents.md
      - concepts/retrieval.md
      - concepts/tracing.md
  - Tools:
      - concepts/diagrams.md
      - reference/yaml.md
      - reference/command.md
      - concepts/debugger.md
      - concepts/testing.md
      - concepts/evaluation.md
      - concepts/serving.md
      - concepts/deployment.md
  - Reference:
      - reference/errors.md
      - reference/limits.md
      - reference/benchmarks.md
      - architecture.md
  - API:
      - api/edgewise.compose.md
      - api/edgewise.compose.checkpoint.md
      - api/edgewise.components.md
      - api/edgewise.visualize.md
      - api/edgewise.spec.md
      - api/edgewise.serve.md
      - api/edgewise.evals.md
      - api/edgewise.fleet.md
