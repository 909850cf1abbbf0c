# A Flux jobspec: two nodes, each with four cores and a GPU, for an hour.
version: 1
resources:
  - type: node
    count: 2
    with:
      - type: slot
        count: 1
        label: task
        with:
          - {type: core, count: 4}
          - {type: gpu, count: 1}
tasks:
  - {command: [train], slot: task, count: {per_slot: 1}}
attributes:
  system: {duration: 3600}
