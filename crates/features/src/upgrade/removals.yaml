# What each minor no longer takes. `gates` includes kubeadm's own, and a flag's `*` stands for any ending.
# 1.35 and 1.36 are from their source, and later minors from their release notes.
"1.35":
  gates: [AllowServiceLBStatusOnNonLB, ComponentSLIs, CronJobsScheduledAnnotation, LoadBalancerIPMode, PodIndexLabel,
    ProbeHostPodSecurityStandards, SizeMemoryBackedVolumes, StatefulSetAutoDeletePVC, StrictCostEnforcementForVAP,
    StrictCostEnforcementForWebhooks, UserNamespacesPodSecurityStandards, WaitForAllControlPlaneComponents]
  lockedOn: [AggregatedDiscoveryRemoveBetaType, DisableAllocatorDualWrite, DynamicResourceAllocation,
    ExecProbeTimeout, ImageMaximumGCAge, InPlacePodVerticalScaling, JobManagedBy, PodObservedGenerationTracking,
    PreferSameTrafficDistribution, SupplementalGroupsPolicy, SystemdWatchdog]
  lockedOff: [AllowOverwriteTerminationGracePeriodSeconds]
  flags:
    kubelet: [pod-infra-container-image]
"1.36":
  gates: [CSIMigrationPortworx, ControlPlaneKubeletLocalMode, HonorPVReclaimPolicy,
    InPlacePodVerticalScalingAllocatedStatus, InTreePluginPortworxUnregister, MemoryManager,
    ServiceTrafficDistribution, StructuredAuthorizationConfiguration, TopologyAwareHints,
    WatchFromStorageWithoutResourceVersion]
  lockedOn: [CSIServiceAccountTokenSecrets, DeclarativeValidation, DisableNodeKubeProxyVersion, DRAAdminAccess,
    ExternalServiceAccountTokenSigner, ImageVolume, KubeletFineGrainedAuthz, KubeletPodResourcesDynamicResources,
    KubeletPodResourcesGet, KubeletPSI, MutableCSINodeAllocatableCount, NodeLogQuery, ProcMountType,
    SELinuxChangePolicy, SELinuxMountReadWriteOncePod, TopologyManagerPolicyOptions, UserNamespacesSupport,
    VolumeAttributesClass]
  lockedOff: [GitRepoVolumeDriver, SeparateCacheWatchRPC]
  flags:
    etcd: [enable-v2, experimental-enable-v2v3, proxy, proxy-*]
  note: >-
    pods with a gitRepo volume no longer start, and a Service's externalIPs is deprecated
"1.37":
  gates: [APIServerTracing, AnyVolumeDataSource, BtreeWatchCache, ConsistentListFromCache, GangScheduling,
    NodeLocalCRISocket, OrderedNamespaceDeletion, PreventStaticPodAPIReferences, PublicKeysECDSA,
    RelaxedDNSSearchValidation, ResilientWatchCacheInitialization, RetryGenerateName, SidecarContainers,
    StreamingCollectionEncodingToJSON, StreamingCollectionEncodingToProtobuf, WorkloadAwarePreemption]
  lockedOn: [DRAPrioritizedList, HostnameOverride]
  flags:
    etcd: [discovery, discovery-proxy, experimental-*]
    kube-controller-manager: [concurrent-service-syncs]
    kubelet: [application-metrics-count-limit, boot-id-file, container-hints, containerd, containerd-namespace,
      enable-load-reader, event-storage-*, global-housekeeping-interval, log-cadvisor-usage, machine-id-file,
      storage-driver-*]
  note: >-
    static pods cannot name Secrets or ConfigMaps, a kubelet's `eventRecordQPS: 0` means no limit, and SELinux labels
    volumes as it mounts them
"1.38":
  gates: [AggregatedDiscoveryRemoveBetaType, CRDValidationRatcheting, CustomResourceFieldSelectors,
    DynamicResourceAllocation, KubeletTracing, PodSchedulingReadiness, SeparateTaintEvictionController,
    ServiceAccountTokenPodNodeInfo, WindowsHostNetwork]
