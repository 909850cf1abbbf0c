groups:
  - name: kubeflux
    rules:
      - alert: KubefluxHasNoLeader
        expr: absent(leader_election_master_status{container="shim"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No kubeflux replica is scheduling.}
      - alert: KubefluxIsNotReady
        expr: kubeflux_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: A process has no sidecar or no API server; its /readyz says which.}
      - alert: KubefluxGangIsHalfBound
        expr: kubeflux_half_bound_gangs > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: A gang has been half bound for five minutes; its pods' conditions say why.}
      - alert: KubefluxReleasedAGang
        expr: increase(kubeflux_released_gangs_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: A gang could not be bound in time; see the GangReleased Events.}
      - alert: KubefluxWatchIsSilent
        expr: kubeflux_watch_silence_seconds > 180
        for: 2m
        labels: {severity: warning}
        annotations: {summary: kubeflux is not hearing from the API server.}
      - alert: KubefluxAttemptsFail
        expr: rate(scheduler_schedule_attempts_total{container="shim", result="error"}[10m]) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Plugins or binds keep failing.}
      - alert: KubefluxTeamHasAMistake
        expr: max by (team) (kubeflux_team_mistakes) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: A Team's quota or place in the tree is wrong; `kubeflux teams` says how.}
