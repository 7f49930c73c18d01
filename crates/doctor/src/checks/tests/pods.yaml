# Pods that have a node, and do not run.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Pod
  metadata: {name: pull-platform, uid: pull-platform, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: ErrImagePull, message: no match for platform in manifest}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: pull-ca, uid: pull-ca, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: ErrImagePull, message: certificate signed by unknown authority}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: pull-login, uid: pull-login, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: ErrImagePull, message: 401 Unauthorized}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: pull-missing, uid: pull-missing, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: ErrImagePull, message: manifest unknown}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: pull-other, uid: pull-other, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: ErrImagePull, message: i/o timeout}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: settings, uid: settings, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: CreateContainerConfigError, message: secret "db" not found}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: memory, uid: memory, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1", resources: {limits: {memory: 32Mi}}}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: CrashLoopBackOff, message: ""}}, lastState: {terminated: {reason: OOMKilled}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: crashing, uid: crashing, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: CrashLoopBackOff, message: ""}}, lastState: {terminated: {exitCode: 3}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: stuck, uid: stuck, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: ContainerCreating, message: ""}}}]}
- apiVersion: v1
  kind: Event
  metadata: {name: stuck}
  reason: FailedCreatePodSandBox
  involvedObject: {uid: stuck}
  message: no address is free
- apiVersion: v1
  kind: Pod
  metadata: {name: no-path, uid: no-path, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}], volumes: [{name: v, hostPath: {path: /srv/data}}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: ContainerCreating, message: ""}}}]}
- apiVersion: v1
  kind: Event
  metadata: {name: no-path}
  reason: FailedMount
  involvedObject: {uid: no-path}
  message: /srv/data is not a directory
- apiVersion: v1
  kind: Pod
  metadata: {name: nfs-statd, uid: nfs-statd, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}], volumes: [{name: v, nfs: {server: nas, path: /a}}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: ContainerCreating, message: ""}}}]}
- apiVersion: v1
  kind: Event
  metadata: {name: nfs-statd}
  reason: FailedMount
  involvedObject: {uid: nfs-statd}
  message: 'MountVolume.SetUp failed for volume "v" : mount failed Output: rpc.statd is not running but is required for remote locking'
- apiVersion: v1
  kind: Pod
  metadata: {name: nfs-helper, uid: nfs-helper, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}], volumes: [{name: v, nfs: {server: nas, path: /a}}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: ContainerCreating, message: ""}}}]}
- apiVersion: v1
  kind: Event
  metadata: {name: nfs-helper}
  reason: FailedMount
  involvedObject: {uid: nfs-helper}
  message: 'MountVolume.SetUp failed for volume "v" : mount failed Output: you might need a /sbin/mount.<type> helper program'
- apiVersion: v1
  kind: Pod
  metadata: {name: nfs-kernel, uid: nfs-kernel, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}], volumes: [{name: v, nfs: {server: nas, path: /a}}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: ContainerCreating, message: ""}}}]}
- apiVersion: v1
  kind: Event
  metadata: {name: nfs-kernel}
  reason: FailedMount
  involvedObject: {uid: nfs-kernel}
  message: 'MountVolume.SetUp failed for volume "v" : mount failed Output: No such device'
- apiVersion: v1
  kind: Pod
  metadata: {name: nfs-stale, uid: nfs-stale, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}], volumes: [{name: v, nfs: {server: nas, path: /a}}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: ContainerCreating, message: ""}}}]}
- apiVersion: v1
  kind: Event
  metadata: {name: nfs-stale}
  reason: FailedMount
  involvedObject: {uid: nfs-stale}
  message: 'MountVolume.SetUp failed for volume "v" : mount failed Output: Stale file handle'
- apiVersion: v1
  kind: Pod
  metadata: {name: nfs-other, uid: nfs-other, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}], volumes: [{name: v, nfs: {server: nas, path: /a}}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: ContainerCreating, message: ""}}}]}
- apiVersion: v1
  kind: Event
  metadata: {name: nfs-other}
  reason: FailedMount
  involvedObject: {uid: nfs-other}
  message: 'MountVolume.SetUp failed for volume "v" : mount failed Output: Connection timed out'
- apiVersion: v1
  kind: Pod
  metadata: {name: nfs-name, uid: nfs-name, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeName: a, containers: [{name: c, image: "app:1"}], volumes: [{name: v, nfs: {server: nas.default.svc, path: /a}}]}
  status: {containerStatuses: [{name: c, state: {waiting: {reason: ContainerCreating, message: ""}}}]}
- apiVersion: v1
  kind: Event
  metadata: {name: nfs-name}
  reason: FailedMount
  involvedObject: {uid: nfs-name}
  message: 'MountVolume.SetUp failed for volume "v" : mount failed Output: Failed to resolve server'
- apiVersion: v1
  kind: Service
  metadata: {name: nas}
  spec: {clusterIP: 10.96.0.7}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: over-quota}
  status: {conditions: [{type: ReplicaFailure, status: "True", message: exceeded quota}]}
