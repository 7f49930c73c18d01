# Two pods, on two different nodes, each append five lines to one file in the PVC `notes`.
# Two NFS clients that append at once overwrite each other, so each takes a lock first.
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
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: DoNotSchedule
        nodeTaintsPolicy: Honor
        labelSelector:
          matchLabels:
            app: writers
      volumes:
      - name: notes
        persistentVolumeClaim:
          claimName: notes
      containers:
      - name: writer
        image: kubewright.internal/busybox:1
        env:
        - name: NODE
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        command:
        - sh
        - -ec
        - |
          for line in 1 2 3 4 5; do
            until mkdir /notes/lock 2>/dev/null; do sleep 0.2; done
            echo "line $line from $NODE" >>/notes/lines.txt
            rmdir /notes/lock
            sleep 1
          done
        volumeMounts:
        - name: notes
          mountPath: /notes
