package discovery

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// builtins are the watchable resources that every supported Kubernetes serves at
// a stable version, in kubectl's order of preference. With them, the usual
// start needs no discovery, and so cannot fail because of it.
var builtins = []served{
	namespaced("v1", "configmaps", "ConfigMap", "cm"),
	namespaced("v1", "endpoints", "Endpoints", "ep"),
	namespaced("v1", "events", "Event", "ev"),
	namespaced("v1", "limitranges", "LimitRange", "limits"),
	clusterWide("v1", "namespaces", "Namespace", "ns"),
	clusterWide("v1", "nodes", "Node", "no"),
	namespaced("v1", "persistentvolumeclaims", "PersistentVolumeClaim", "pvc"),
	clusterWide("v1", "persistentvolumes", "PersistentVolume", "pv"),
	namespaced("v1", "pods", "Pod", "po"),
	namespaced("v1", "podtemplates", "PodTemplate"),
	namespaced("v1", "replicationcontrollers", "ReplicationController", "rc"),
	namespaced("v1", "resourcequotas", "ResourceQuota", "quota"),
	namespaced("v1", "secrets", "Secret"),
	namespaced("v1", "serviceaccounts", "ServiceAccount", "sa"),
	namespaced("v1", "services", "Service", "svc"),
	clusterWide("apiregistration.k8s.io/v1", "apiservices", "APIService"),
	namespaced("apps/v1", "controllerrevisions", "ControllerRevision"),
	namespaced("apps/v1", "daemonsets", "DaemonSet", "ds"),
	namespaced("apps/v1", "deployments", "Deployment", "deploy"),
	namespaced("apps/v1", "replicasets", "ReplicaSet", "rs"),
	namespaced("apps/v1", "statefulsets", "StatefulSet", "sts"),
	namespaced("events.k8s.io/v1", "events", "Event", "ev"),
	namespaced("autoscaling/v2", "horizontalpodautoscalers", "HorizontalPodAutoscaler", "hpa"),
	namespaced("batch/v1", "cronjobs", "CronJob", "cj"),
	namespaced("batch/v1", "jobs", "Job"),
	clusterWide("certificates.k8s.io/v1", "certificatesigningrequests", "CertificateSigningRequest", "csr"),
	clusterWide("networking.k8s.io/v1", "ingressclasses", "IngressClass"),
	namespaced("networking.k8s.io/v1", "ingresses", "Ingress", "ing"),
	namespaced("networking.k8s.io/v1", "networkpolicies", "NetworkPolicy", "netpol"),
	namespaced("policy/v1", "poddisruptionbudgets", "PodDisruptionBudget", "pdb"),
	clusterWide("rbac.authorization.k8s.io/v1", "clusterrolebindings", "ClusterRoleBinding"),
	clusterWide("rbac.authorization.k8s.io/v1", "clusterroles", "ClusterRole"),
	namespaced("rbac.authorization.k8s.io/v1", "rolebindings", "RoleBinding"),
	namespaced("rbac.authorization.k8s.io/v1", "roles", "Role"),
	clusterWide("storage.k8s.io/v1", "csidrivers", "CSIDriver"),
	clusterWide("storage.k8s.io/v1", "csinodes", "CSINode"),
	namespaced("storage.k8s.io/v1", "csistoragecapacities", "CSIStorageCapacity"),
	clusterWide("storage.k8s.io/v1", "storageclasses", "StorageClass", "sc"),
	clusterWide("storage.k8s.io/v1", "volumeattachments", "VolumeAttachment"),
	clusterWide("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", "MutatingWebhookConfiguration"),
	clusterWide("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations", "ValidatingWebhookConfiguration"),
	clusterWide("apiextensions.k8s.io/v1", "customresourcedefinitions", "CustomResourceDefinition", "crd", "crds"),
	clusterWide("scheduling.k8s.io/v1", "priorityclasses", "PriorityClass", "pc"),
	namespaced("coordination.k8s.io/v1", "leases", "Lease"),
	clusterWide("node.k8s.io/v1", "runtimeclasses", "RuntimeClass"),
	namespaced("discovery.k8s.io/v1", "endpointslices", "EndpointSlice"),
}

// builtinGroup reports whether kube-apiserver itself serves a group, so that no CRD can join it.
func builtinGroup(group string) bool {
	switch group {
	case "authentication.k8s.io", "authorization.k8s.io", "flowcontrol.apiserver.k8s.io":
		return true
	}
	return slices.ContainsFunc(builtins, func(s served) bool { return s.Group == group })
}

// Namespaces is the resource that a namespace selector follows.
var Namespaces = clusterWide("v1", "namespaces", "Namespace").Resource

// Builtin returns the resource that q names on every server, or zero if only
// discovery can tell.
func (q Query) Builtin() schema.GroupResource {
	r, _ := Type{}.choose(q, builtins, true)
	return r.GroupResource()
}

func clusterWide(groupVersion, plural, kind string, short ...string) served {
	gv, _ := schema.ParseGroupVersion(groupVersion) // The literals above are valid.
	return served{
		Resource: api.Resource{GroupVersionResource: gv.WithResource(plural), Kind: kind},
		singular: strings.ToLower(kind), short: short, watchable: true,
	}
}

func namespaced(groupVersion, plural, kind string, short ...string) served {
	s := clusterWide(groupVersion, plural, kind, short...)
	s.Namespaced = true
	return s
}
