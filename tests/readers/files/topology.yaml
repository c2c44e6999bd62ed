---
- topology: everything
  cluster_default: true
  flat: true
- topology: nvlink
  cluster_default: false
  block:
    block_sizes:
      - 18
      - 36
    blocks:
      - block: r1
        nodes: n[001-018]
      - block: r2
        nodes: n[019-036]
      - block: r3
        nodes: n[037-054]
