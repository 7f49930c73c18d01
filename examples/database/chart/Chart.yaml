apiVersion: v2
name: mariadb
description: One MariaDB server on one PVC, to try storage with. It takes no connections from outside its pod.
version: 0.1.0
