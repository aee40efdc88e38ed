# The provider's pod also serves its webhooks, and is unready while any of its containers is. So this container has
# no probe, no port and no limit, its volume is optional, and --keep-trying keeps it running.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: provider-controller-manager
  namespace: provider-system
spec:
  template:
    spec:
      containers:
        # Keeps the provider's container first, which makes it the one that `kubectl logs` shows.
        - name: manager
        - name: kubewake
          image: kubewake
          imagePullPolicy: IfNotPresent
          args:
            - run
            - /etc/kubewake/rules
            - --sink=annotate
            - --keep-trying
            # Providers give their pods 10 s to stop.
            - --drain-timeout=5s
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: kubewake-rules, mountPath: /etc/kubewake/rules, readOnly: true}
      volumes:
        - name: kubewake-rules
          configMap: {name: kubewake-rules, optional: true}
