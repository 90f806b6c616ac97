# Each alert has a section of its name in docs/runbooks.md.
groups:
  - name: servicelinks
    rules:
      - alert: ServiceLinksWarning
        expr: max by (namespace) (servicelinks_namespace_level) == 1 and max by (namespace) (servicelinks_namespace_exposed_workloads) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Namespace {{ $labels.namespace }} has enough link variables to slow containers down.
      - alert: ServiceLinksCritical
        expr: max by (namespace) (servicelinks_namespace_level) == 2 and max by (namespace) (servicelinks_namespace_exposed_workloads) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Namespace {{ $labels.namespace }} has enough link variables to break some programs.
      - alert: ServiceLinksOverLimit
        expr: max by (namespace) (servicelinks_namespace_level) == 3 and max by (namespace) (servicelinks_namespace_exposed_workloads) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Containers with links no longer start in namespace {{ $labels.namespace }}.
      # The subquery joins the series of successive leaders.
      - alert: ServiceLinksGrowing
        expr: >-
          predict_linear(max by (namespace) (servicelinks_namespace_variables)[1d:10m], 3 * 86400)
          > max by (namespace) (servicelinks_namespace_threshold_variables{level="Critical"})
          and max by (namespace) (servicelinks_namespace_level) < 2
          and max by (namespace) (servicelinks_namespace_exposed_workloads) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: Namespace {{ $labels.namespace }} is on course for Critical within three days.
      # An undo has no reason until it has ended, so it counts only once it has dragged on.
      - alert: ServiceLinksRolledBack
        expr: >-
          max by (namespace) (servicelinks_workloads{state="RolledBack", reason!~"StillDown|Blocked"}) > 0
          or max by (namespace) (servicelinks_workloads{state="RollingBack"}) > 0
          and max by (namespace) (servicelinks_workloads{state="RollingBack"} offset 10m) > 0
        labels: {severity: warning}
        annotations:
          summary: A workload in {{ $labels.namespace }} failed under our change, which was undone.
      - alert: ServiceLinksFailingWithLinksOff
        expr: max by (namespace) (servicelinks_workloads{state="Applied", reason=~"Failing|StillDown"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A workload in {{ $labels.namespace }} is failing with links off, and has not been rolled back.
      - alert: ServiceLinksRemovedByOwner
        expr: max by (namespace) (servicelinks_workloads{state="RemovedByOwner"}) > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Someone took our change out of a workload in {{ $labels.namespace }}.
      - alert: ServiceLinksPolicyStalled
        expr: max by (namespace, reason) (servicelinks_namespace_stalled) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A policy for {{ $labels.namespace }} is stalled ({{ $labels.reason }}).
      - alert: ServiceLinksNewCollision
        expr: >-
          max by (namespace) (servicelinks_namespace_collisions)
          > (max by (namespace) (max_over_time(servicelinks_namespace_collisions[1h] offset 1h))
          or 0 * max by (namespace) (servicelinks_namespace_collisions))
        labels: {severity: warning}
        annotations:
          summary: A link in {{ $labels.namespace }} has come to collide with a program's own setting.
      - alert: ServiceLinksOperatorAbsent
        expr: absent(servicelinks_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No servicelinks operator leads, so nothing is measured or rolled back.
      - alert: ServiceLinksWatchStale
        expr: max by (resource) (servicelinks_watch_stale_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: The servicelinks operator can't watch {{ $labels.resource }}, so its figures may be old.
