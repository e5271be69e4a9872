# A program that watches the ConfigMaps of its own namespace, with the proxy beside it. It needs Kubernetes 1.29.
# This is the output of: steadywatch inject --expect configmaps
apiVersion: v1
kind: ServiceAccount
metadata: {name: operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: operator}
rules: # the program's rights; the proxy needs none beyond list and watch on what the program watches
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: operator}
subjects: [{kind: ServiceAccount, name: operator}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: operator}
    spec:
      serviceAccountName: operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        sysctls:
          - name: net.ipv4.ip_unprivileged_port_start
            value: "0"
      containers:
        - name: operator
          image: operator
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          env:
            - name: KUBERNETES_SERVICE_HOST
              value: 127.0.0.1
            - name: KUBERNETES_SERVICE_PORT
              value: "17443"
            - name: KUBERNETES_SERVICE_PORT_HTTPS
              value: "17443"
          livenessProbe:
            httpGet:
              path: /livez
              port: 17080
            failureThreshold: 6
            initialDelaySeconds: 60
            timeoutSeconds: 5
          volumeMounts:
            - name: steadywatch-account
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
      hostAliases:
        - ip: 127.0.0.1
          hostnames:
            - kubernetes
            - kubernetes.default
            - kubernetes.default.svc
            - kubernetes.default.svc.cluster.local
      initContainers:
        - name: steadywatch
          image: steadywatch
          restartPolicy: Always
          args:
            - proxy
            - --dir=/run/steadywatch
            - --in-cluster=/run/steadywatch-account
            - --address=127.0.0.1:17443
            - --service-address=127.0.0.1:443
            - --listen=:17080
            - --log-format=json
            - --expect=configmaps
          livenessProbe:
            httpGet:
              path: /statusz
              port: 17080
            failureThreshold: 6
            periodSeconds: 10
            timeoutSeconds: 5
          ports:
            - name: steadywatch
              containerPort: 17080
          resources:
            limits:
              memory: 384Mi
            requests:
              cpu: 20m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
                - ALL
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          startupProbe:
            httpGet:
              path: /statusz
              port: 17080
            failureThreshold: 120
            periodSeconds: 1
            timeoutSeconds: 5
          volumeMounts:
            - name: steadywatch
              mountPath: /run/steadywatch
            - name: steadywatch-account
              mountPath: /run/steadywatch-account
      volumes:
        - name: steadywatch
          emptyDir:
            medium: Memory
        - name: steadywatch-account
          emptyDir:
            medium: Memory
