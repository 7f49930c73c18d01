apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
spec:
  serviceName: {{ .Release.Name }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
      - name: server
        image: {{ .Values.image | quote }}
        env:
        - {name: MYSQL_UNIX_PORT, value: /tmp/mariadb.sock}
        command:
        - sh
        - -ec
        - |
          [ -d /data/mysql ] || mariadb-install-db --no-defaults --datadir=/data --auth-root-authentication-method=normal
          exec /usr/sbin/mariadbd --no-defaults --datadir=/data --socket=/tmp/mariadb.sock --skip-networking
        readinessProbe:
          exec: {command: [mariadb-admin, --no-defaults, --user=root, ping]}
          periodSeconds: 2
          timeoutSeconds: 5
        volumeMounts:
        - {name: data, mountPath: /data}
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      {{- with .Values.storageClass }}
      storageClassName: {{ quote . }}
      {{- end }}
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 1Gi}
