site_name: geodesica
theme:
  name: readthedocs
  navigation_depth: 3
extra_css: [style.css]
exclude_docs: "*.py*"
hooks: [docs/hooks.py]
not_in_nav: /benchmarks/results/
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [attr_list]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/api/tidy.py]
            heading_level: 1
            show_root_heading: true
            show_source: false
            show_labels: false
            show_attribute_values: false
            show_if_no_docstring: true
            merge_init_into_class: true
            separate_signature: true
            line_length: 88
            docstring_section_style: list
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
      - matrix-spaces.md
      - curved-spaces.md
      - information-geometry.md
      - adding-a-manifold.md
      - gradients.md
      - optimisation.md
  - Applications:
      - decoding.md
      - connectomes.md
      - diffusion-tensors.md
      - diffusion-study.md
      - warping-images.md
      - registration.md
      - registering-images.md
      - extremal-points.md
      - scans-over-time.md
      - registering-many.md
      - trajectories.md
      - curves.md
  - Reference:
      - command-line.md
      - conventions.md
      - text-files.md
      - image-files.md
      - tensor-computing.md
      - methods.md
      - migrating.md
      - papers.md
      - benchmarks.md
      - architecture.md
  - API:
      - manifolds: api/manifolds.md
      - metrics: api/metrics.md
      - learning: api/learning.md
      - signals: api/signals.md
      - nn: api/nn.md
      - optimize: api/optimize.md
      - imaging: api/imaging.md
      - registration: api/registration.md
      - curves: api/curves.md
      - io: api/io.md
      - plot: api/plot.md
      - testing: api/testing.md
