# Two pods, on two different nodes, each append five lines to one file.
# With `--share ./shared`, that file is ./shared/default/notes/lines.txt on your machine.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: notes
spec:
  storageClassName: shared
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Mi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: writers
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        app: writers
    spec:
      restartPolicy: Never
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                app: writers
      securityContext:
        runAsUser: 1000
      volumes:
      - name: notes
        persistentVolumeClaim:
          claimName: notes
      containers:
      - name: writer
        # Every node has this image, so nothing is pulled.
        image: kubewright.internal/busybox:1
        env:
        - name: NODE
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        command:
        - sh
        - -c
        - for line in 1 2 3 4 5; do echo "$(date +%T) line $line from $NODE" >>/notes/lines.txt; sleep 1; done
        volumeMounts:
        - name: notes
          mountPath: /notes
