site_name: geodesica
theme:
  name: readthedocs
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            filters: ["!^_"]
            docstring_options:
              warn_missing_types: false
nav:
  - index.md
  - getting-started.md
  - Statistics:
      - comparing-metrics.md
      - centres.md
      - laws.md
      - inference.md
      - learning.md
      - large-cohorts.md
  - Geometry:
      - geometric-features.md
      - information-geometry.md
      - adding-a-manifold.md
  - Applications:
      - diffusion-tensors.md
      - image-files.md
      - tensor-computing.md
      - registration.md
      - registering-images.md
      - registering-many.md
      - curves.md
  - Reference:
      - command-line.md
      - conventions.md
      - api.md
      - migrating.md
      - papers.md
      - benchmarks.md
      - architecture.md
