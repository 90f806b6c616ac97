# A pod template with most of what real ones use, as the API server returns it, defaults included.
metadata:
  labels: {app.kubernetes.io/name: checkout, app.kubernetes.io/version: 4.12.0, tier: backend}
  annotations:
    checksum/config: 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
    description: "Kasse für <alle> & \"mehr\" \u2028 購入\ttab\nline"
    prometheus.io/scrape: "true"
spec:
  serviceAccount: checkout
  serviceAccountName: checkout
  automountServiceAccountToken: false
  restartPolicy: Always
  schedulerName: default-scheduler
  priorityClassName: business
  runtimeClassName: gvisor
  terminationGracePeriodSeconds: 45
  shareProcessNamespace: true
  hostUsers: false
  hostname: checkout
  subdomain: shop
  setHostnameAsFQDN: false
  os: {name: linux}
  dnsPolicy: ClusterFirst
  dnsConfig:
    nameservers: [192.0.2.53]
    searches: [shop.example]
    options: [{name: ndots, value: "2"}, {name: edns0}]
  hostAliases: [{ip: "2001:db8::1", hostnames: [ledger.example]}]
  imagePullSecrets: [{name: registry}]
  readinessGates: [{conditionType: target-health.example/checkout}]
  resourceClaims: [{name: accelerator, resourceClaimTemplateName: one-gpu}]
  resources: {limits: {cpu: "4", memory: 4Gi}}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
    - {key: dedicated, operator: Equal, value: shop, effect: NoSchedule}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
  topologySpreadConstraints:
    - maxSkew: 1
      minDomains: 2
      topologyKey: topology.kubernetes.io/zone
      whenUnsatisfiable: DoNotSchedule
      labelSelector: {matchLabels: {app.kubernetes.io/name: checkout}}
      matchLabelKeys: [pod-template-hash]
      nodeAffinityPolicy: Honor
      nodeTaintsPolicy: Ignore
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}]
            matchFields: [{key: metadata.name, operator: NotIn, values: [canary]}]
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 10, preference: {matchExpressions: [{key: spot, operator: DoesNotExist}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: topology.kubernetes.io/zone, labelSelector: {}, namespaceSelector: {}, namespaces: [cache]}
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            mismatchLabelKeys: [tenant]
            labelSelector: {matchExpressions: [{key: tier, operator: In, values: [backend]}]}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 2000
    fsGroupChangePolicy: OnRootMismatch
    supplementalGroups: [3000, 4000]
    supplementalGroupsPolicy: Strict
    seccompProfile: {type: RuntimeDefault}
    seLinuxOptions: {level: "s0:c1,c2"}
    sysctls: [{name: net.ipv4.tcp_keepalive_time, value: "60"}]
  initContainers:
    - name: migrate
      image: registry.example/shop/migrate@sha256:2c26b46b68ffc68ff99b453c1d30413413422d706483bfa0f98a5e886266e7ae
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "until nc -z db 5432; do sleep 1; done\nmigrate up\n"]
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: FallbackToLogsOnError
    - name: proxy
      image: registry.example/mesh/proxy:1.9
      restartPolicy: Always
      startupProbe: {grpc: {port: 15021, service: ""}, failureThreshold: 30, periodSeconds: 1}
      securityContext: {capabilities: {add: [NET_BIND_SERVICE], drop: [ALL]}}
  containers:
    - name: checkout
      image: registry.example/shop/checkout:4.12.0
      imagePullPolicy: Always
      workingDir: /srv
      args: ["--port=$(HTTP_PORT)", "--literal=$$(NOT_EXPANDED)", ""]
      stdin: true
      tty: true
      ports:
        - {name: http, containerPort: 8080, protocol: TCP}
        - {name: stats, containerPort: 8125, hostPort: 8125, hostIP: 127.0.0.1, protocol: UDP}
      envFrom:
        - {configMapRef: {name: checkout, optional: true}}
        - {prefix: VAULT_, secretRef: {name: checkout}}
      env:
        - {name: HTTP_PORT, value: "8080"}
        - {name: EMPTY}
        - {name: POD_IP, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}}
        - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {containerName: checkout, resource: limits.memory, divisor: "0"}}}
        - {name: REGION, valueFrom: {configMapKeyRef: {name: cluster, key: region, optional: false}}}
        - {name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: password}}}
      resources:
        limits: {cpu: "2", memory: 1536Mi, ephemeral-storage: 1G, example.com/device: "1"}
        requests: {cpu: 250m, memory: "129000000"}
        claims: [{name: accelerator}]
      resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
      livenessProbe: {tcpSocket: {port: http}, initialDelaySeconds: 10, terminationGracePeriodSeconds: 5}
      readinessProbe:
        httpGet: {path: /ready, port: 8080, scheme: HTTP, httpHeaders: [{name: Accept, value: "*/*"}]}
        failureThreshold: 3
        periodSeconds: 10
        successThreshold: 1
        timeoutSeconds: 1
      lifecycle:
        postStart: {exec: {command: [touch, /tmp/started]}}
        preStop: {sleep: {seconds: 5}}
      securityContext:
        allowPrivilegeEscalation: false
        privileged: false
        readOnlyRootFilesystem: true
        procMount: Default
        appArmorProfile: {type: Localhost, localhostProfile: checkout}
      volumeDevices: [{name: data, devicePath: /dev/xvda}]
      volumeMounts:
        - {name: settings, mountPath: /etc/app.yaml, subPath: app.yaml, readOnly: true, recursiveReadOnly: IfPossible}
        - {name: logs, mountPath: /var/log, subPathExpr: $(POD_IP), mountPropagation: HostToContainer}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - {name: settings, configMap: {name: checkout, defaultMode: 420, items: [{key: app, path: app.yaml, mode: 256}]}}
    - {name: tls, secret: {secretName: checkout-tls, defaultMode: 288, optional: true}}
    - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
    - {name: scratch, emptyDir: {}}
    - {name: logs, hostPath: {path: /var/log/shop, type: ""}}
    - {name: data, persistentVolumeClaim: {claimName: checkout, readOnly: true}}
    - {name: shared, nfs: {server: nfs.example, path: /exports}}
    - {name: model, image: {reference: "registry.example/shop/model:3", pullPolicy: IfNotPresent}}
    - {name: keys, csi: {driver: secrets-store.csi.k8s.io, readOnly: true, volumeAttributes: {secretProviderClass: shop}}}
    - name: identity
      projected:
        defaultMode: 420
        sources:
          - {serviceAccountToken: {audience: vault, expirationSeconds: 3607, path: token}}
          - {configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}}
          - {downwardAPI: {items: [{path: namespace, fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}]}}
    - name: cache
      ephemeral:
        volumeClaimTemplate:
          metadata: {labels: {purpose: cache}}
          spec: {accessModes: [ReadWriteOnce], storageClassName: fast, volumeMode: Filesystem, resources: {requests: {storage: 10Gi}}}
