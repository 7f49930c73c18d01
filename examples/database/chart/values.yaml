# Any image that has Debian's mariadb-server.
image: mariadb:11
# The cluster's default class, if this is empty.
storageClass: ""
