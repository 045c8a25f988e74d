site_name: bilt_mm
theme: readthedocs
use_directory_urls: false
hooks: [tools/docs_hooks.py]
exclude_docs: study/*/table.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            filters: ["!^_"]
            merge_init_into_class: true
            docstring_options: { warnings: false }
nav:
  - index.md
  - tutorial.md
  - Data: [your-data.md, trees.md, datasets.md, review.md]
  - Training: [fit.md, training.md, safety.md, gpu.md]
  - Answers: [calibration.md, field.md, any-model.md, fallback-methods.md]
  - Using a model: [report.md, predict.md, export.md, python.md]
  - Figures: [benchmarks.md, methods.md, study.md, performance.md]
  - Reference: [commands.md, api.md, glossary.md, architecture.md]
