site_name: polytask
use_directory_urls: false  # so that site/index.html opens from disk
theme:
  name: readthedocs
  highlightjs: false
nav:
  - First steps: index.md
  - Rows in groups: grouped.md
  - A ranker from raw logs: ranking.md
  - Guides:
      - data.md
      - kinds.md
      - pretrained.md
      - auto.md
      - training.md
      - configuration.md
      - metrics.md
      - folds.md
      - leakage.md
      - models.md
      - linear.md
      - compare.md
      - strategies.md
      - resuming.md
      - using.md
      - serving.md
      - uncertainty.md
      - explaining.md
      - sklearn.md
  - At scale:
      - sweeps.md
      - loggers.md
      - devices.md
      - clusters.md
  - Extending:
      - lightning.md
      - extending.md
      - architecture.md
  - Reference:
      - reference.md
      - datasets.md
      - results.md
      - platforms.md
      - upgrading.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            members_order: __all__
            filters: ["!^_"]
            separate_signature: false
            show_root_heading: true
            show_source: false
