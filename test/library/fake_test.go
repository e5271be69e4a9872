package library_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/steadywatchtest"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// These tests compare package steadywatchtest with the real server.

func fakeClient(fake *steadywatchtest.Server) dynamic.Interface {
	cfg := fake.Config()
	cfg.QPS = -1
	return dynamic.NewForConfigOrDie(cfg)
}

func TestFakeHasTheBuiltInResources(t *testing.T) {
	shortParallel(t)
	fake := steadywatchtest.NewServer(t)
	describe := func(client discovery.DiscoveryInterface) (all []string) {
		lists, _ := client.ServerPreferredResources() // Other tests' groups come and go.
		for _, list := range lists {
			gv := testkit.Value(schema.ParseGroupVersion(list.GroupVersion))
			for _, r := range list.APIResources {
				builtIn := scheme.Scheme.IsGroupRegistered(gv.Group) || r.Kind == "APIService" || r.Kind == "CustomResourceDefinition"
				if builtIn && slices.Contains(r.Verbs, "watch") {
					all = append(all, fmt.Sprint(gv, " ", r.Name, " ", r.Kind, " namespaced=", r.Namespaced))
				}
			}
		}
		return all
	}
	want, got := describe(plane.Client.Discovery()), describe(discovery.NewDiscoveryClientForConfigOrDie(fake.Config()))
	if len(want) < 40 {
		t.Fatalf("the real server has only %q", want)
	}
	for _, r := range want {
		// A beta version is served only on request, and k8s.io/api may be newer than the server.
		if !strings.Contains(r, "beta") && !slices.Contains(got, r) {
			t.Errorf("the fake lacks %s", r)
		}
	}
}

// newerFields has the first version of the matrix that can select by each.
var newerFields = map[string]string{"spec.hostNetwork": "1.30", "spec.clusterIP": "1.34", "spec.type": "1.34"}

func TestFakeSelectsByFieldAsTheServerDoes(t *testing.T) {
	shortParallel(t)
	const (
		containers = `"containers":[{"name":"c","image":"i"}]`
		template   = `"template":{"metadata":{"labels":{"a":"b"}},"spec":{` + containers + `}}`
		regarding  = `{"apiVersion":"v1","kind":"Pod","name":"p","namespace":"NS","uid":"u","resourceVersion":"1","fieldPath":"f"}`
		references = `.apiVersion=v1 .kind=Pod .name=p .namespace=NS .uid=u .resourceVersion=1 .fieldPath=f `
	)
	ns, fake := plane.Namespace(t), steadywatchtest.NewServer(t)
	for _, c := range []struct{ apiVersion, kind, body, selectors string }{
		{"v1", "Pod", `"spec":{"nodeName":"n",` + containers + `}`, `spec.nodeName=n spec.nodeName!=n spec.hostNetwork=false spec.hostNetwork=true
			spec.restartPolicy=Always spec.schedulerName=default-scheduler spec.serviceAccountName= status.phase=Pending status.podIP=
			status.nominatedNodeName= spec.priority=0`},
		{"v1", "Node", `"spec":{"unschedulable":true}`, `spec.unschedulable=true spec.unschedulable=false`},
		{"v1", "Namespace", `"spec":{}`, `status.phase=Active`},
		{"v1", "Secret", `"type":"mine"`, `type=mine type=Opaque`},
		{"v1", "ConfigMap", `"data":{"a":"b"}`, `data.a=b metadata.namespace=NS`},
		{"v1", "Service", `"spec":{"clusterIP":"None"}`, `spec.clusterIP=None spec.type=ClusterIP`},
		{"v1", "ReplicationController", `"spec":{` + template + `}`, `status.replicas=0 status.replicas=1`},
		{"apps/v1", "ReplicaSet", `"spec":{"selector":{"matchLabels":{"a":"b"}},` + template + `}`, `status.replicas=0`},
		{"batch/v1", "Job", `"spec":{"template":{"spec":{"restartPolicy":"Never",` + containers + `}}}`, `status.successful=0 status.succeeded=0`},
		{
			"v1", "Event", `"reason":"r","type":"Warning","reportingComponent":"c","involvedObject":` + regarding,
			strings.ReplaceAll(references, ".", "involvedObject.") + `reason=r type=Warning reportingComponent=c source=c message=`,
		},
		{
			"events.k8s.io/v1", "Event", `"reason":"r","type":"Warning","action":"a","eventTime":"2020-01-01T00:00:00.000000Z",
				"reportingController":"example.com/c","reportingInstance":"i","regarding":` + regarding,
			strings.ReplaceAll(references, ".", "regarding.") + `reason=r type=Warning reportingController=example.com/c source=c`,
		},
	} {
		gv := testkit.Value(schema.ParseGroupVersion(c.apiVersion))
		resource, namespace := gv.WithResource(strings.ToLower(c.kind)+"s"), ns
		if c.kind == "Node" || c.kind == "Namespace" {
			namespace = ""
		}
		u := new(unstructured.Unstructured)
		rig.Must(t, json.Unmarshal(fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":{"generateName":"fake-"},%s}`,
			c.apiVersion, c.kind, strings.ReplaceAll(c.body, "NS", ns)), u))
		u, err := plane.Dynamic.Resource(resource).Namespace(namespace).Create(t.Context(), u, metav1.CreateOptions{})
		rig.Must(t, err)
		fake.Put(u)

		for selector := range strings.FieldsSeq(strings.ReplaceAll(c.selectors, "NS", ns)) {
			answer := func(client dynamic.Interface) string {
				list, err := client.Resource(resource).Namespace(namespace).List(t.Context(), metav1.ListOptions{FieldSelector: selector + ",metadata.name=" + u.GetName()})
				if err != nil {
					return string(apierrors.ReasonForError(err))
				}
				return fmt.Sprint(len(list.Items), " objects")
			}
			if field, _, _ := strings.Cut(selector, "="); newerFields[field] != "" && controlplane.Before(newerFields[field]) {
				continue
			}
			testkit.Equal(t, answer(fakeClient(fake)), answer(plane.Dynamic), c.apiVersion, c.kind, selector)
		}
		rig.Must(t, plane.Dynamic.Resource(resource).Namespace(namespace).Delete(t.Context(), u.GetName(), *metav1.NewDeleteOptions(0)))
	}
}

func TestFakeCausesTheEventsThatTheServerDoes(t *testing.T) {
	shortParallel(t)
	ns, fake := plane.Namespace(t), steadywatchtest.NewServer(t)
	opts := steadywatch.Options[corev1.Secret]{
		Resources: []string{"secrets"}, NamespaceSelector: corev1.LabelMetadataName + "=" + ns, LabelSelector: "app=web",
	}
	describe := func(e steadywatch.Event[corev1.Secret]) string {
		return fmt.Sprintf("%s %s %s %v %s %v", e.Type, e.Object.TypeMeta, e.Name, e.Object.Labels, e.Object.Data, e.Inferred)
	}
	var got, want []string
	w, err := steadywatch.New(fake.Config(), opts)
	rig.Must(t, err)
	fake.Put(corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ns}})
	steadywatchtest.Start(t, w, func(_ context.Context, e steadywatch.Event[corev1.Secret]) error {
		got = append(got, describe(e))
		return nil
	})
	fake.Wait(w)
	f := rig.Follow(t, plane.Config(), opts)
	f.AwaitLive(t)

	secrets := plane.Client.CoreV1().Secrets(ns)
	for i, step := range [][2]string{{"web", "1"}, {"web", "1"}, {"web", "2"}, {"db", "3"}, {"web", "4"}} {
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "a", Labels: map[string]string{"app": step[0]}},
			StringData: map[string]string{"key": step[1]},
		}
		fake.Put(secret)
		if i == 0 {
			_, err = secrets.Create(t.Context(), secret, metav1.CreateOptions{})
		} else {
			_, err = secrets.Update(t.Context(), secret, metav1.UpdateOptions{})
		}
		rig.Must(t, err)
	}
	plane.RemoveNamespace(t, ns)
	fake.Delete(corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ns}})

	fake.Wait(w)
	for _, e := range f.AwaitEvents(t, 5) {
		want = append(want, describe(e))
	}
	testkit.Equal(t, got, want, "events")
}
