# nutpie has no build for Python 3.15. `run`, a link to the project's ./run, builds this environment
# on first use, outside the checkout.
name: seulab-nutpie
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip=26.2.1
  - pip:
      - nutpie==0.16.11
      - pymc==6.5.2
      - pytensor==3.4.1
