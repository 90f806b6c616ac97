apiVersion: v1
kind: Namespace
metadata:
  name: servicelinks
  labels:
    pod-security.kubernetes.io/enforce: restricted
