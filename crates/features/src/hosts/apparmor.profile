# Written by kubewright. The profile of pods that name none, as strict as containerd's own.
# Without this line, kernels from 6.17 deny pods their Unix sockets.
abi <abi/3.0>,

include <tunables/global>

profile cri-containerd.apparmor.d flags=(attach_disconnected,mediate_deleted) {
  include <abstractions/base>

  capability,
  file,
  network,
  umount,
  deny mount,

  # A process that the runtime starts in a running container may have the runtime's label stacked on this one.
  signal (receive) peer={unconfined,runc,crun},
  signal peer=cri-containerd.apparmor.d,
  signal peer="cri-containerd.apparmor.d//&*",
  ptrace peer=cri-containerd.apparmor.d,
  ptrace peer="cri-containerd.apparmor.d//&*",

  # Of /proc, only processes' own directories and the settings of shared memory can be written.
  deny /proc/{[^0-9s],s[^y],sys[^/]}** w,
  deny /proc/sys/[^k]** w,
  deny /proc/sys/kernel/{[^s],s[^h],sh[^m]}** w,
  deny /proc/{kcore,sysrq-trigger} rwklx,

  # Of /sys, only cgroups.
  deny /sys/{[^f],f[^s],fs/[^c],fs/c[^g]}** wklx,
  deny /sys/{devices/virtual/powercap,firmware,kernel/security}/** rwklx,
}
