site_name: offbeat
strict: true
use_directory_urls: false
theme:
  name: material
  font: false  # the manual makes no request to any server
  features: [navigation.sections, content.code.copy]
validation: {anchors: warn, omitted_files: warn, absolute_links: warn, unrecognized_links: warn}
exclude_docs: "*.py"
hooks: [docs/hooks.py]
markdown_extensions: [tables, pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            show_attribute_values: false
            show_overloads: false
            separate_signature: true
            show_signature_annotations: true
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            members: false
nav:
  - index.md
  - Tutorials: [tutorials/heater.md, tutorials/limits.md, tutorials/knobs.md, tutorials/reward.md, tutorials/adapt.md]
  - Guide:
      - data.md
      - tables.md
      - historians.md
      - training.md
      - online.md
      - rewards.md
      - adaptation.md
      - plant-model.md
      - model-simulator.md
      - limits.md
      - estimates.md
      - reports.md
      - sweeps.md
      - policies.md
      - deployment.md
      - migrating.md
      - extending.md
  - Algorithms:
      - algorithms/dpc.md
      - algorithms/iql.md
      - algorithms/cql.md
      - algorithms/rebrac.md
      - algorithms/bc.md
      - algorithms/sac.md
      - algorithms/decqn.md
      - algorithms/airl.md
      - algorithms/diayn.md
      - algorithms/kant.md
  - Reference: [reference/commands.md, reference/settings.md, reference/json.md, reference/api.md, reference/kit.md]
  - Project: [performance.md, reliability.md, architecture.md, development.md, credits.md]
