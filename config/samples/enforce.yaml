# Restarts each selected workload once, with links off, and rolls back any that fails.
# A workload waits until `servicelinks images --publish` has read its images.
apiVersion: servicelinks.dev/v1alpha1
kind: ServiceLinkPolicy
metadata:
  name: links
spec:
  mode: Enforce
  kinds: [Deployment, StatefulSet, DaemonSet, CronJob]
  # By the workload's own labels.
  workloadSelector:
    matchExpressions:
      - {key: tier, operator: NotIn, values: [database]}
  rollout:
    maxConcurrent: 2
    # Long enough for a program that needs a link to find that out.
    soakSeconds: 300
    # A workload that is down because of links doesn't wait for a window.
    windows:
      - {days: [Sat, Sun], start: "23:00", end: "04:00", timeZone: Europe/Berlin}
