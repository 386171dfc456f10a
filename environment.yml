# The one description of the environment. ./run builds it and keeps it up to date.
name: seulab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - actionlint=1.7.12
  - cmdstan=2.39.0
  - cxx-compiler=1.11.0 # GCC 14, as CmdStan's package demands.
  - make=4.4.1
  - quarto=1.9.38
  - pip=26.2.1
  - pip:
      # The package
      - arviz-base==1.4.0
      - arviz-stats[xarray]==1.4.0
      - blackjax==1.7.1
      - chardet==7.9.0
      - cmdstanpy==2.0.0
      - cycler==0.12.1
      - filelock==4.7.0
      - flatbuffers==26.12.11
      - formulaic==1.2.2
      - jax==0.12.2
      - jinja2==3.1.6
      - llvmlite==0.50.0
      - loky==3.7.0
      - matplotlib==3.11.2
      - netcdf4==1.7.6
      - numba==0.68.1
      - numpy==2.5.5 # The newest that Numba accepts.
      - openpyxl==3.1.5
      - pandas==3.1.2
      - platformdirs==4.16.0
      - psutil==7.2.2
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - pyreadstat==1.3.9
      - python-calamine==0.12.0
      - pyyaml==6.0.5
      - scipy==1.18.1
      - tqdm==4.70.2
      - xarray==2026.12.0
      # The pipeline, and the parts of Jupyter that Quarto runs pages with
      - snakemake==9.27.2
      - snakemake-executor-plugin-cluster-generic==1.0.9
      - snakemake-executor-plugin-slurm==2.8.0
      - ipykernel==7.4.0
      - jupyter-client==8.10.0
      - nbclient==0.11.0
      - nbformat==5.11.1
      # The site's API reference
      - griffelib==2.5.0
      # The case studies
      - rdata==1.1.0
      # Checks and benchmarks
      - arviz==1.4.0
      - hatchling==1.33.0
      - hypothesis==6.187.2
      - import-linter==2.18
      - mypy==2.5.0
      - numpyro==0.23.0
      - odfpy==1.4.1 # Tests write .ods files with it.
      - playwright==1.66.1
      - pytest==9.2.0
      - pytest-xdist==3.9.0
      - ruff==0.17.9
      - types-pyyaml==6.0.12.20261230
      - types-tqdm==4.70.0.20270102
      - xlwt==1.3.0 # Tests write .xls files with it.
