# The application of the measures `reset` and `clone`: PostgreSQL with rows on a volume, and a web tier that reads them.
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {selector: {app: db}, ports: [{port: 5432}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      securityContext: {runAsUser: 65534}
      containers:
      - name: main
        image: database:1
        command:
        - sh
        - -ec
        - |
          PATH=$PATH:$(echo /usr/lib/postgresql/*/bin)
          if [ ! -d /data/pg ]; then
            initdb -U shop /data/pg
            echo 'host all all all trust' >>/data/pg/pg_hba.conf
            echo 'create table items as select generate_series(1, 1000) as number' | postgres --single -D /data/pg postgres
          fi
          exec postgres -D /data/pg -k /tmp -h '*'
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: NodePort, selector: {app: web}, ports: [{port: 8080, nodePort: 30080}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: main
        image: web:1
        env: [{name: PGCONNECT_TIMEOUT, value: "2"}]
        command:
        - perl
        - -MIO::Socket
        - -e
        - |
          ($psql) = glob "/usr/lib/postgresql/*/bin/psql";
          $server = IO::Socket::INET->new(LocalPort => 8080, Listen => 9, ReuseAddr => 1);
          $SIG{PIPE} = "IGNORE";
          while ($client = $server->accept) {
            print $client `$psql -h db.default.svc.cluster.local -U shop -d postgres -Atc 'select sum(number) from items'`;
            close $client;
          }
