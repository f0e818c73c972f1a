site_name: sfdist
strict: true
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}
  - toc:
      permalink: true
      # The same anchors as GitHub gives the plain files.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
extra_javascript: [https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js]
nav:
  - index.md
  - tutorial.md
  - one-policy.md
  - How to:
      - environments.md
      - batches.md
      - troubleshooting.md
      - continuous.md
      - memory.md
      - features.md
      - zero-shot.md
      - exploration.md
      - data.md
      - clusters.md
      - kubernetes.md
      - recovery.md
      - sweeps.md
      - search.md
      - refining.md
      - deployment.md
      - extending.md
      - own-method.md
  - Method and results:
      - method.md
      - fb.md
      - hilp.md
      - laplacian.md
      - td-jepa.md
      - planning.md
      - baselines.md
      - results.md
      - performance.md
      - limits.md
  - Reference:
      - configuration.md
      - python.md
      - metrics.md
      - reports.md
      - run-folder.md
      - tabular.md
      - model-features.md
  - Contributing:
      - architecture.md
      - development.md
