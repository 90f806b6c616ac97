# Turns links off on each owner's next release, with no restart of our own. Needs the webhook.
# Run `servicelinks images --publish` on a release before it is deployed, or it keeps its links.
# A ServiceLinkPolicy in a namespace comes before this one.
apiVersion: servicelinks.dev/v1alpha1
kind: ClusterServiceLinkPolicy
metadata:
  name: links
spec:
  mode: NextRollout
  namespaceSelector:
    matchLabels: {environment: staging}
    # These leave out the platform's own namespaces, even if you drop the label above. In any that the
    # policy still selects and lists in its status.platformNamespaces, it turns no links off.
    matchExpressions:
      - {key: openshift.io/cluster-monitoring, operator: DoesNotExist}
      - {key: openshift.io/run-level, operator: DoesNotExist}
      - {key: kubernetes.azure.com/managedby, operator: DoesNotExist}
      - {key: addonmanager.kubernetes.io/mode, operator: DoesNotExist}
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: [kube-public, kube-node-lease, amazon-cloudwatch, amazon-guardduty, calico-system, tigera-operator]
  kinds: [Deployment, StatefulSet, DaemonSet, CronJob, Job]
