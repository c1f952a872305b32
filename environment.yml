# From a checkout: `conda env create --file environment.yml`, then `conda activate xlaviz` and `xlaviz lab`.
# For an NVIDIA GPU, also `conda install --channel conda-forge cupy`, which picks the CUDA that suits the driver.
name: xlaviz
channels: [conda-forge, nodefaults]
dependencies:
  - python>=3.11,<3.14
  - anywidget>=0.9.21
  - ipywidgets>=7.7.1
  - islpy>=2025.1
  - jax>=0.7
  - jupyterlab>=4
  - llvmlite>=0.44
  - matplotlib-base>=3.9
  - pillow>=10.1
  - ml_dtypes>=0.5
  - nbgrader>=0.9
  - numpy>=2.0
  - rich>=13
  - scipy>=1.13
  - sympy>=1.13
  - pip
  - pip:
      - libclang>=18.1.1,<19
      - --editable .
