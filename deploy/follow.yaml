# Two replicas of follow, of which one publishes every change to a Pod to NATS JetStream.
# Set the image and NATS_URL. The roles grant only the verbs that are used.
#
# To follow another resource: change args and the ClusterRole.
# To follow one namespace:    change --all-namespaces to -n, and the ClusterRole to a Role.
# To run a second rule:       change the names and labels, the Lease (also in the Role), and the bucket.
# To log in to NATS:          mount a Secret, and add --nats-creds and --nats-tlsca.
#
# If a rollout stops, the old leader still works, and the new Pod's log says what is missing.
apiVersion: v1
kind: Namespace
metadata:
  name: steadywatch
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: follow, namespace: steadywatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: steadywatch-follow}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: steadywatch-follow}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: steadywatch-follow}
subjects: [{kind: ServiceAccount, name: follow, namespace: steadywatch}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: follow-lease, namespace: steadywatch}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [pods], verbs: [get, update]}
  # RBAC cannot limit create to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: follow-lease, namespace: steadywatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: follow-lease}
subjects: [{kind: ServiceAccount, name: follow, namespace: steadywatch}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: follow, namespace: steadywatch}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: steadywatch-follow}
  template:
    metadata:
      labels: {app.kubernetes.io/name: steadywatch-follow}
    spec:
      serviceAccountName: follow
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: steadywatch-follow}
      containers:
        - name: steadywatch
          image: steadywatch
          args:
            - follow
            - pods
            - --all-namespaces
            - --leader-elect=pods
            - --nats=$(NATS_URL)
            - --state=$(NATS_URL)/pods
            - --listen=:8080
            - --log-format=json
          env:
            - {name: NATS_URL, value: "nats://nats.nats:4222"}
          ports:
            - {name: health, containerPort: 8080}
          # An outage of the API server or of NATS fails only the second. A standby passes it
          # only if it could take over, so a bad rollout stops and the leader stays.
          livenessProbe:
            httpGet: {path: /livez, port: health}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: follow, namespace: steadywatch}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: steadywatch-follow}
