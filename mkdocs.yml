# `make docs` builds the site. The hooks add the home page, the navigation and the API reference.
site_name: npu-compat
site_description: The APIs of CUDA-only libraries, on Ascend NPUs, NVIDIA GPUs and CPUs
# So that the pages open from a folder, without a server.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

hooks:
  - tools/manual/hooks.py

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.prune
    - search.highlight

markdown_extensions:
  - attr_list
  - tables
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
  - toc:
      permalink: true
      # The same anchors as in the repository.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # griffe would import every compiled module, even one that this CPU cannot run.
            allow_inspection: false
            extensions: [tools.manual.inspection:PublicPaths]
            docstring_style: google
            docstring_section_style: list
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            line_length: 80
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_symbol_type_heading: true
