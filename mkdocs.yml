site_name: delensbench
site_description: A dataset and benchmark suite for CMB delensing
site_dir: build/manual

nav:
  - Home: index.md
  - Start here:
      - The physics: physics.md
      - Tutorial: tutorial.md # made from tutorial.ipynb
      - Submitting: submitting.md
      - Rules: repository/benchmark/RULES.md
  - The benchmark:
      - Dataset: dataset.md
      - Metrics: metrics.md
      - Baselines: baselines.md
      - Beside the paper: paper.md
  - Using it:
      - Python API: api.md
      - Training a network: learning.md
      - Your own map: delens.md
      - Scale: scale.md
      - Speed: speed.md
  - Reference: reference.md
  - Developing:
      - Architecture: architecture.md
      - Contributing: repository/CONTRIBUTING.md
not_in_nav: /repository/

# `--strict` makes each of these an error.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the theme's own come from another host
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme)"
      toggle: { icon: material/brightness-auto, name: Switch to light }
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
      toggle: { icon: material/brightness-7, name: Switch to dark }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
      toggle: { icon: material/brightness-4, name: Follow the system }
extra_css: [manual.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as git hosts name headings

hooks: [scripts/manual_pages.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [griffe_public_redundant_aliases, scripts/manual_docstrings.py]
            docstring_style: numpy
            docstring_section_style: list
            filters: public
            merge_init_into_class: true
            separate_signature: true
            show_root_toc_entry: false
            show_source: false
            show_symbol_type_heading: true
            show_symbol_type_toc: true
