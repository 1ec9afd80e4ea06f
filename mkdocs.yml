site_name: pronk
site_description: Reinforcement-learning experiments that end in a verdict
strict: true
use_directory_urls: false  # so that it can be read from the disk
exclude_docs: "*.py"
hooks: [docs/outside.py]
validation:
  anchors: warn
  omitted_files: warn
not_in_nav: /source/

theme:
  name: material
  font: false  # or each page would fetch one
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [platform]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - install.md
  - How to:
      - how-to/custom-environment.md
      - how-to/compiled-environment.md
      - how-to/batched-environment.md
      - how-to/from-sb3-or-rllib.md
      - how-to/compare-settings.md
      - how-to/hyperparameter-search.md
      - how-to/population.md
      - how-to/resume.md
      - how-to/not-learning.md
      - how-to/sparse-rewards.md
      - how-to/datasets.md
      - how-to/speed-up.md
      - how-to/use-a-policy.md
      - how-to/real-problem.md
      - how-to/constraints.md
      - how-to/baselines.md
      - how-to/mlflow.md
      - how-to/curriculum.md
      - how-to/multi-agent.md
      - how-to/slurm.md
      - how-to/cluster.md
      - how-to/custom-algorithm.md
      - how-to/custom-agent.md
      - how-to/off-policy-algorithm.md
  - Reference:
      - configuration.md
      - keys.md
      - algorithms.md
      - data-path.md
      - environments.md
      - runs.md
      - metrics.md
      - python.md
      - api.md
      - results.md
      - speed.md
  - Project:
      - architecture.md
      - contributing.md
      - changelog.md
