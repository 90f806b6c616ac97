apiVersion: v2
name: servicelinks
description: Shows what Kubernetes service links cost, and turns them off without breaking a workload
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
