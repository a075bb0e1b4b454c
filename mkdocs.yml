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
      - search.md
      - kernels.md
      - evidence.md
      - jax.md
      - recipes.md
      - scaling.md
      - bench.md
      - native.md
      - ecosystem.md
  - Experiments:
      - experiments/simulating.md
      - experiments/analysing.md
      - experiments/priors.md
      - experiments/building-blocks.md
  - Forecasting:
      - commands.md
      - files.md
      - forecast.md
      - findings.md
      - messy-data.md
      - saved-results.md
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
  - Method:
      - method/model.md
      - method/search.md
      - method/posterior.md
      - method/solvers.md
      - method/findings.md
      - method/experiments.md
  - Measurements:
      - measurements/speed.md
      - measurements/optima.md
      - measurements/posterior.md
      - measurements/forecasts.md
      - measurements/findings.md
      - measurements/simulations.md
      - measurements/people.md
      - measurements/recovery.md
      - benchmarks/README.md
  - Development:
      - architecture.md
      - extending.md
      - glossary.md
      - CONTRIBUTING.md
      - CHANGELOG.md
      - Licence: LICENSE.md
