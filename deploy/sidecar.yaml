# The proxy beside a program that watches the ConfigMaps of its own namespace. It needs Kubernetes 1.29.
# Set both images. For another resource, change both --expect and the Role.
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
      # Some clients prefer a mounted token to KUBECONFIG, so only the proxy gets one.
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532 # for both containers: only its owner can read the kubeconfig
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: steadywatch
          image: steadywatch
          restartPolicy: Always # a sidecar: it starts before the program, and ends after it
          args:
            - proxy
            - --dir=/run/steadywatch
            - --address=127.0.0.1:17443 # The program shares the Pod's ports, and often wants 8080 or 8443.
            - --expect=configmaps
            - --listen=:17080
            - --log-format=json
          ports:
            - {name: health, containerPort: 17080}
          startupProbe: # passes once the kubeconfig is written
            httpGet: {path: /livez, port: health}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe: # not /livez, which speaks for the program
            httpGet: {path: /statusz, port: health}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 768Mi} # three times --max-memory
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: proxy, mountPath: /run/steadywatch}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      containers:
        - name: operator
          image: operator
          env:
            - {name: KUBECONFIG, value: /run/steadywatch/kubeconfig}
            - {name: KUBERNETES_SERVICE_HOST, value: ""} # for clients that take it to mean "in a cluster"
          livenessProbe: # the sidecar answers, and this container is restarted
            httpGet: {path: /livez, port: 17080}
            initialDelaySeconds: 60 # /livez fails until the new run has opened its watch
            failureThreshold: 6 # a restart of the sidecar should not restart the program
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: proxy, mountPath: /run/steadywatch, readOnly: true}
            - {name: namespace, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - name: proxy
          emptyDir: {medium: Memory}
        - name: namespace # without the token; controller-runtime's leader election reads it
          downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
