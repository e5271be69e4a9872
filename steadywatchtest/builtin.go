package steadywatchtest

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// builtInTypes has the types of k8s.io/api. It is not client-go's own scheme, to which
// programs add their custom resources.
var builtInTypes = func() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(scheme.AddToScheme(s))
	return s
}()

// Every server has these, but their types are not in k8s.io/api.
var (
	definitions = simapi.Resource{Group: "apiextensions.k8s.io", Version: "v1", Plural: "customresourcedefinitions", Kind: "CustomResourceDefinition", ClusterScoped: true}
	apiServices = simapi.Resource{Group: "apiregistration.k8s.io", Version: "v1", Plural: "apiservices", Kind: "APIService", ClusterScoped: true}
)

var clusterScoped = strings.Fields(`
	CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding ClusterTrustBundle
	ComponentStatus DeviceClass DeviceTaintRule FlowSchema IPAddress IngressClass MutatingAdmissionPolicy
	MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass
	PriorityLevelConfiguration ResourcePoolStatusRequest ResourceSlice RuntimeClass ServiceCIDR StorageClass
	StorageVersion StorageVersionMigration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
	ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass`)

// selectable lists what a field selector may name, beside the name and the namespace.
var selectable = map[string]string{
	"CertificateSigningRequest.certificates.k8s.io": "spec.signerName",
	"ClusterTrustBundle.certificates.k8s.io":        "spec.signerName",
	"Event": `involvedObject.apiVersion involvedObject.fieldPath involvedObject.kind involvedObject.name
		involvedObject.namespace involvedObject.resourceVersion involvedObject.uid reason reportingComponent source type`,
	"Event.events.k8s.io": `regarding.apiVersion regarding.fieldPath regarding.kind regarding.name
		regarding.namespace regarding.resourceVersion regarding.uid reason reportingController type`,
	"Job.batch": "status.successful",
	"Namespace": "status.phase",
	"Node":      "spec.unschedulable",
	"Pod": `spec.hostNetwork spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName
		status.nominatedNodeName status.phase status.podIP`,
	"ReplicationController":         "status.replicas",
	"ResourceSlice.resource.k8s.io": "spec.driver spec.nodeName",
	"Secret":                        "type",
	"Service":                       "spec.clusterIP spec.type",
}

// builtIn returns each built-in resource that has a stable version, at the newest of those.
func builtIn() []simapi.Resource {
	newest := map[schema.GroupKind]simapi.Resource{}
	for kind := range builtInTypes.AllKnownTypes() {
		stable := strings.Trim(kind.Version, "v0123456789") == ""
		if stable && isBuiltIn(kind) && version.CompareKubeAwareVersionStrings(kind.Version, newest[kind.GroupKind()].Version) > 0 {
			newest[kind.GroupKind()] = builtInResource(kind)
		}
	}
	return append(slices.Collect(maps.Values(newest)), definitions, apiServices)
}

// isBuiltIn reports whether k8s.io/api has a kind, as an object that can be listed.
func isBuiltIn(kind schema.GroupVersionKind) bool {
	o, _ := builtInTypes.New(kind) // An unknown kind gives nil.
	_, named := o.(metav1.Object)
	return named && builtInTypes.Recognizes(kind.GroupVersion().WithKind(kind.Kind+"List"))
}

func builtInResource(kind schema.GroupVersionKind) simapi.Resource {
	return simapi.Resource{
		Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Plural: plural(kind), Scheme: builtInTypes,
		ClusterScoped: slices.Contains(clusterScoped, kind.Kind),
		Fields:        strings.Fields(selectable[kind.GroupKind().String()]),
	}
}

func plural(kind schema.GroupVersionKind) string {
	if name := strings.ToLower(kind.Kind); strings.HasSuffix(name, "ay") || strings.HasSuffix(name, "ey") || strings.HasSuffix(name, "oy") {
		return name + "s" // The guess for Gateway is "gatewaies".
	}
	guess, _ := meta.UnsafeGuessKindToResource(kind)
	return guess.Resource
}
