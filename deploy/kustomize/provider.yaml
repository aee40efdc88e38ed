# A stand-in for a provider's release, with the shape that clusterctl asks of one.
apiVersion: v1
kind: Namespace
metadata:
  name: provider-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: provider-manager
  namespace: provider-system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: provider-controller-manager
  namespace: provider-system
spec:
  selector:
    matchLabels: {control-plane: controller-manager}
  template:
    metadata:
      labels: {control-plane: controller-manager}
    spec:
      serviceAccountName: provider-manager
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: provider:local
          ports:
            - {name: webhook-server, containerPort: 9443}
            - {name: healthz, containerPort: 9440}
          readinessProbe:
            httpGet: {path: /readyz, port: healthz}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cert, mountPath: /tmp/k8s-webhook-server/serving-certs, readOnly: true}
      volumes:
        - name: cert
          secret: {secretName: provider-webhook-service-cert}
