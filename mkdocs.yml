site_name: polytask
use_directory_urls: false  # so that site/index.html opens from disk
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - Tutorials:
      - first-steps.md
      - grouped.md
      - assays.md
      - ranking.md
      - own-backbone.md
  - Guides:
      - data.md
      - kinds.md
      - labels.md
      - survival.md
      - pretrained.md
      - recommenders.md
      - models.md
      - linear.md
      - backbones.md
      - training.md
      - strategies.md
      - configuration.md
      - sweeps.md
      - clusters.md
      - folds.md
      - leakage.md
      - compare.md
      - using.md
      - uncertainty.md
      - explaining.md
      - sklearn.md
      - lightning.md
      - extending.md
  - Reference:
      - platforms.md
      - formats.md
      - metrics.md
      - datasets.md
      - reference.md
      - results.md
      - architecture.md
      - upgrading.md  # a link to CHANGELOG.md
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
