profiles:
  - schedulerName: kubeflux
    plugins:
      - name: GreenNodes
        args: {limit: 300}
