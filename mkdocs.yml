site_name: geodesica
theme:
  name: readthedocs
  navigation_depth: 3
extra_css: [style.css]
exclude_docs: "*.py*"
hooks: [docs/benchmark_pages.py, docs/api/by_task.py]
not_in_nav: /benchmarks/results/
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - toc:
      slugify: !!python/name:markdown.extensions.toc.slugify_unicode  # keeps Greek letters, as Git hosts do
plugins:
  - search:
      separator: '[\s\-–/.,:;()]+'  # so that Kabsch is found in "(Kabsch/Umeyama)"
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/api/tidy.py]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_labels: false
            show_attribute_values: false
            show_if_no_docstring: true
            merge_init_into_class: true
            separate_signature: true
            members_order: source
            line_length: 88
            docstring_section_style: list
            filters: ["!^_"]
            docstring_options:
              warn_missing_types: false
              returns_multiple_items: false
nav:
  - Home: index.md
  - Start:
      - Getting started: getting-started.md
      - From geomstats or pyRiemann: migrating.md
      - Glossary: glossary.md
  - Analyse a data set:
      - Choose a metric: comparing-metrics.md
      - Find means, medians and outliers: centres.md
      - Fit and sample distributions: laws.md
      - Test hypotheses: inference.md
      - Classify, cluster and regress: learning.md
      - Work out-of-core: large-cohorts.md
  - EEG and fMRI:
      - Decode EEG: decoding.md
      - Compare connectomes: connectomes.md
  - Diffusion MRI:
      - Fit and filter tensors (DTI): diffusion-tensors.md
      - Segment a tensor image: segmentation.md
      - Run a group study: diffusion-study.md
      - Average tracts and curves: curves.md
  - Register images:
      - Align two images: registering-images.md
      - Align by extremal points: extremal-points.md
      - Align scans over time: scans-over-time.md
      - Warp images, build templates: warping-images.md
  - Point clouds and poses:
      - Align landmarks and surfaces: registration.md
      - Optimise a pose graph: registering-many.md
      - Evaluate trajectories, calibrate: trajectories.md
  - Use another manifold:
      - Correlations, spectra, angles: matrix-spaces.md
      - Spheres, axes, crystals: geometric-features.md
      - Shapes, subspaces, hyperbolic: curved-spaces.md
      - Families of distributions: information-geometry.md
      - Add your own: adding-a-manifold.md
  - Optimise and train:
      - Minimise a cost: optimisation.md
      - Differentiate with PyTorch: gradients.md
  - Look up:
      - Command line: command-line.md
      - Conventions: conventions.md
      - Text files: text-files.md
      - Image files and tensor fitting: image-files.md
      - Interpolation and filters: tensor-computing.md
      - Methods: methods.md
      - The papers: papers.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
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
