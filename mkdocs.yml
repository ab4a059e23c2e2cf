site_name: primlib
site_dir: build/manual
use_directory_urls: false
strict: true
exclude_docs: |
  /tools/
  __pycache__/
hooks: [docs/tools/spec_tables.py]
theme: {name: readthedocs, highlightjs: false}
markdown_extensions: [{toc: {permalink: true}}]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: index.md
  - Guide:
      - functional.md
      - pytorch.md
      - api.md
      - layouts.md
      - quantization.md
      - threads.md
      - distributed.md
      - gpu.md
      - onednn.md
  - Primitives:
      - primitives/sdpa.md
      - primitives/batch_normalization.md
      - primitives/binary.md
      - primitives/concat_and_sum.md
      - primitives/convolution.md
      - primitives/eltwise.md
      - primitives/group_normalization.md
      - primitives/inner_product.md
      - primitives/layer_normalization.md
      - primitives/lrn.md
      - primitives/matmul.md
      - primitives/mse.md
      - primitives/pooling.md
      - primitives/prelu.md
      - primitives/rnn.md
      - primitives/reduction.md
      - primitives/reorder.md
      - primitives/resampling.md
      - primitives/selective_inner_product.md
      - primitives/shuffle.md
      - primitives/softmax.md
      - primitives/sparse_matmul.md
  - Evidence:
      - performance.md
      - conformance.md
      - benchdnn.md
      - testing.md
  - Inside:
      - architecture.md
      - adding_a_primitive.md
