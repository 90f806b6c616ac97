# Turns links off on each owner's next release, with no restart of our own. Needs the webhook.
# A ServiceLinkPolicy in a namespace comes before this one.
apiVersion: servicelinks.dev/v1alpha1
kind: ClusterServiceLinkPolicy
metadata:
  name: links
spec:
  mode: NextRollout
  namespaceSelector:
    matchLabels: {environment: staging}
  kinds: [Deployment, StatefulSet, DaemonSet, CronJob, Job]
