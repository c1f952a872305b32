# Binder's environment. postBuild installs xlaviz itself.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - anywidget>=0.9.21
  - cuda-nvcc-tools  # ptxas
  - cuda-nvdisasm
  - cuda-nvvm-tools  # libdevice, for the PTX of kernels that call math functions
  - hatchling>=1.27
  - ipywidgets>=7.7.1
  - islpy>=2025.1
  - jax>=0.7
  - jaxlib=*=cpu*  # Binder has no GPU
  - jupyterlab>=4
  - llvmlite>=0.44
  - matplotlib-base>=3.9
  - pillow>=10.1
  - ml_dtypes>=0.5
  - numpy>=2.0
  - pip
  - rich>=13
  - scipy>=1.13
  - sympy>=1.13
  - pip:
      - libclang>=18.1.1,<19
