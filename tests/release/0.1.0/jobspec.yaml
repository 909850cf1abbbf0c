version: 1
resources: [{type: slot, count: 1, label: task, with: [{type: core, count: 2}]}]
tasks: [{command: [hostname], slot: task, count: {per_slot: 1}}]
attributes: {system: {duration: 3600}}
