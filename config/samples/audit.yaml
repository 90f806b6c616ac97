# Changes nothing. `kubectl describe slr servicelinks` then shows what Enforce would do.
apiVersion: servicelinks.dev/v1alpha1
kind: ServiceLinkPolicy
metadata:
  name: links
spec:
  mode: Audit
  kinds: [Deployment, StatefulSet, DaemonSet, CronJob]
