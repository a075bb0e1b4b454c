site_name: jaxcomp
site_description: Find the structure of a function from its points.
site_dir: build/site
exclude_docs: scripts/
hooks: [docs/scripts/hooks.py]
watch: [jaxcomp, notebooks, README.md, CONTRIBUTING.md, CHANGELOG.md]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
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
          paths: [.]
          options:
            docstring_style: google
            docstring_options: {returns_multiple_items: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 2
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Guides:
      - commands.md
      - files.md
      - forecast.md
      - findings.md
      - search.md
      - discover.md
      - evidence.md
      - long-series.md
      - kernels.md
      - jax.md
      - recipes.md
      - ecosystem.md
      - saved-results.md
      - experiments.md
      - scaling.md
      - native.md
  - Notebooks:
      - notebooks/quick-start.md
      - notebooks/inside-jax.md
      - notebooks/learn-a-prior.md
      - notebooks/hot-path.md
      - notebooks/experiments.md
  - Reference:
      - api.md
      - reference/jaxcomp.md
      - reference/plot.md
      - reference/ecosystem.md
      - reference/experiments.md
  - Measurements:
      - posterior.md
      - performance.md
      - experiment-results.md
      - bench.md
      - benchmarks/README.md
  - Development:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
      - Licence: LICENSE.md
