package sample

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Pod is a running Pod of one to four containers, with about 4 to 20 KB of JSON.
// The change gives it a new image, and it is no longer ready.
func Pod(seed uint64, changed bool) Object {
	s := newSource(seed)
	pod := &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: s.metadata(), Spec: s.podSpec()}
	owner := s.word() + "-" + s.hex(10)
	pod.GenerateName, pod.Generation = owner+"-", 1
	pod.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: "apps/v1", Kind: pick(s, "ReplicaSet", "ReplicaSet", "StatefulSet", "DaemonSet"), Name: owner, UID: s.uid(),
		Controller: new(true), BlockOwnerDeletion: new(true),
	}}
	pod.Status = s.podStatus(pod.Spec)
	pod.ManagedFields = []metav1.ManagedFieldsEntry{s.managed(pod, "kube-controller-manager", "metadata", "spec"), s.managed(pod, "kubelet", "status")}
	if changed {
		pod.Generation++
		pod.Spec.Containers[0].Image += "-1"
		pod.Status.ContainerStatuses[0].Ready = false
		ready := &pod.Status.Conditions[2]
		ready.Status, ready.Reason, ready.LastTransitionTime = corev1.ConditionFalse, "ContainersNotReady", s.time()
	}
	return pod
}

func (s source) podSpec() corev1.PodSpec {
	account := s.word()
	spec := corev1.PodSpec{
		Volumes:       append(several(s, 0, 3, s.volume), s.tokenVolume()),
		RestartPolicy: corev1.RestartPolicyAlways, TerminationGracePeriodSeconds: new(pick[int64](s, 30, 30, 60, 300)),
		DNSPolicy: corev1.DNSClusterFirst, ServiceAccountName: account, DeprecatedServiceAccount: account,
		NodeName: "worker-" + s.hex(5), SecurityContext: &corev1.PodSecurityContext{}, SchedulerName: corev1.DefaultSchedulerName,
		Priority: new(int32(0)), EnableServiceLinks: new(true), PreemptionPolicy: new(corev1.PreemptLowerPriority),
	}
	container := func() corev1.Container { return s.container(spec.Volumes) }
	spec.Containers = several(s, 1, pick(s, 1, 2, 2, 4), container)
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		spec.Tolerations = append(spec.Tolerations, corev1.Toleration{
			Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300)),
		})
	}
	if s.oneIn(2) {
		spec.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: new(true), FSGroup: new(s.Int64N(65536))}
	}
	if s.oneIn(3) {
		spec.NodeSelector = map[string]string{"example.com/pool": s.word()}
	}
	if s.oneIn(4) {
		spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
				TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{NameLabel: s.word()}},
			}},
		}}
	}
	return spec
}

func (s source) volume() corev1.Volume {
	return corev1.Volume{Name: s.word(), VolumeSource: pick(s,
		corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
		corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: s.reference(), DefaultMode: new(int32(0o644))}},
		corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: s.word(), DefaultMode: new(int32(0o400))}},
		corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: s.word()}},
	)}
}

func (s source) reference() corev1.LocalObjectReference {
	return corev1.LocalObjectReference{Name: s.words(1, 2, "-")}
}

func fieldRef(path string) *corev1.ObjectFieldSelector {
	return &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: path}
}

func (s source) tokenVolume() corev1.Volume {
	return corev1.Volume{Name: "kube-api-access-" + s.hex(5), VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		DefaultMode: new(int32(0o644)),
		Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{ExpirationSeconds: new(int64(3607)), Path: "token"}},
			{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"}, Items: []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}},
			}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{{Path: "namespace", FieldRef: fieldRef("metadata.namespace")}}}},
		},
	}}}
}

func (s source) container(volumes []corev1.Volume) corev1.Container {
	c := corev1.Container{
		Name: s.word(), Image: fmt.Sprintf("registry.example.com/%s:%d.%d.%d", s.words(1, 3, "/"), s.IntN(4), s.IntN(30), s.IntN(10)),
		Args: several(s, 0, pick(s, 0, 6), func() string { return "--" + s.word() + "=" + s.prose() }),
		Env:  several(s, 0, pick(s, 2, 6, 16), s.variable),
		Ports: several(s, 0, 2, func() corev1.ContainerPort {
			return corev1.ContainerPort{Name: s.word(), ContainerPort: int32(s.between(80, 30000)), Protocol: corev1.ProtocolTCP}
		}),
		LivenessProbe: s.probe(), ReadinessProbe: s.probe(), ImagePullPolicy: pick(s, corev1.PullIfNotPresent, corev1.PullAlways),
		TerminationMessagePath: corev1.TerminationMessagePathDefault, TerminationMessagePolicy: corev1.TerminationMessageReadFile,
	}
	for _, v := range volumes[s.IntN(len(volumes)):] {
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: v.Name, ReadOnly: s.oneIn(2), MountPath: "/" + s.words(2, 4, "/")})
	}
	if !s.oneIn(5) {
		memory := resource.MustParse(fmt.Sprint(16*s.between(1, 128), "Mi"))
		c.Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse(fmt.Sprint(10*s.between(1, 200), "m")), "memory": memory}
		c.Resources.Limits = corev1.ResourceList{"memory": memory}
	}
	if s.oneIn(3) {
		c.SecurityContext = &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}
	}
	return c
}

func (s source) variable() corev1.EnvVar {
	v := corev1.EnvVar{Name: strings.ToUpper(s.words(1, 3, "_"))}
	switch s.IntN(6) {
	case 0:
		v.ValueFrom = &corev1.EnvVarSource{FieldRef: fieldRef(pick(s, "status.podIP", "metadata.name", "spec.nodeName"))}
	case 1:
		v.ValueFrom = &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: s.reference(), Key: s.word()}}
	default:
		v.Value = pick(s, s.word(), s.word(), s.prose())
	}
	return v
}

func (s source) probe() *corev1.Probe {
	if s.oneIn(2) {
		return nil
	}
	port := pick(s, intstr.FromString("http"), intstr.FromInt32(8080))
	return &corev1.Probe{
		InitialDelaySeconds: s.Int32N(30), TimeoutSeconds: 1, PeriodSeconds: 10, SuccessThreshold: 1, FailureThreshold: 3,
		ProbeHandler: pick(s,
			corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/" + s.word(), Port: port, Scheme: corev1.URISchemeHTTP}},
			corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: port}},
			corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: several(s, 1, 3, s.word)}},
		),
	}
}

func (s source) podStatus(spec corev1.PodSpec) corev1.PodStatus {
	host, ip := s.ip(), s.ip()
	status := corev1.PodStatus{
		Phase: corev1.PodRunning, QOSClass: corev1.PodQOSBurstable, StartTime: new(s.time()),
		HostIP: host, HostIPs: []corev1.HostIP{{IP: host}}, PodIP: ip, PodIPs: []corev1.PodIP{{IP: ip}},
	}
	for _, typ := range []corev1.PodConditionType{corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled} {
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: typ, Status: corev1.ConditionTrue, LastTransitionTime: s.time()})
	}
	for _, c := range spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, s.containerStatus(c))
	}
	return status
}

func (s source) containerStatus(c corev1.Container) corev1.ContainerStatus {
	repository, _, _ := strings.Cut(c.Image, ":")
	status := corev1.ContainerStatus{
		Name: c.Name, Ready: true, Started: new(true), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: s.time()}},
		Image: c.Image, ImageID: repository + "@sha256:" + s.hex(64), ContainerID: "containerd://" + s.hex(64),
		AllocatedResources: c.Resources.Requests, Resources: &c.Resources,
	}
	for _, m := range c.VolumeMounts {
		status.VolumeMounts = append(status.VolumeMounts, corev1.VolumeMountStatus{Name: m.Name, MountPath: m.MountPath, ReadOnly: m.ReadOnly})
	}
	if s.oneIn(5) {
		status.RestartCount = int32(s.between(1, 40))
		status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
			ExitCode: pick[int32](s, 1, 137), Reason: pick(s, "Error", "OOMKilled"), StartedAt: s.time(), FinishedAt: s.time(), ContainerID: "containerd://" + s.hex(64),
		}
	}
	return status
}
