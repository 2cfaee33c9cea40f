site_name: revertase
site_description: Automatic differentiation of Numba kernels at the level of LLVM IR
site_dir: build/site
use_directory_urls: false  # so that the built pages also open from disk
hooks: [scripts/site_sources.py]
watch: [src, examples, bench/README.md, CHANGELOG.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site fetches nothing from other hosts
  icon:
    logo: material/chart-bell-curve-cumulative
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - toc.integrate  # one sidebar, which leaves room for 100 columns of code
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Use dark colours }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Use light colours }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Home: index.md
  - Start:
      - Tutorial: tutorial.md
      - Gallery: gallery.md
      - Coming from Enzyme.jl: from-enzyme.md
      - Coming from JAX: from-jax.md
  - Differentiate:
      - grad and its relatives: functional.md
      - Sparse Jacobians and Hessians: sparsity.md
      - Annotations and shadows: autodiff.md
      - Other people's code: libraries.md
      - Custom rules: rules.md
      - Solvers: solvers.md
      - Nesting and closures: nesting.md
      - Containers and objects: structures.md
      - NumPy: numpy.md
      - Linear algebra: linear-algebra.md
      - Sparse matrices: sparse.md
      - FFTs: fft.md
  - Use with:
      - SciPy: scipy.md
      - scipy.special: special.md
      - PyTorch: pytorch.md
      - JAX: jax.md
      - PyMC and PyTensor: pymc.md
      - Dask: clusters.md
  - Scale:
      - Performance: performance.md
      - Parallel kernels: parallel.md
      - MPI: mpi.md
      - CUDA: cuda.md
      - Memory: memory.md
      - Checkpointing: checkpointing.md
      - Caching, pickling and threads: caching.md
  - Debug:
      - Checking derivatives: testing.md
      - Debugging: debugging.md
      - Errors: errors.md
  - Look up:
      - Glossary: glossary.md
      - API reference: reference.md
      - Coverage: coverage.md
      - Limits: limits.md
      - Changelog: changelog.md
  - Contribute:
      - Architecture: architecture.md
      - Contributing: contributing.md
      - Benchmarks: benchmarks.md
