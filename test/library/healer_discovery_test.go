package library_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/faults"
	kubediscovery "github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var crdResource = apiextensions.SchemeGroupVersion.WithResource("customresourcedefinitions")

// startOperator does what Kopf does: at each event of its CRD, it reads discovery once, and it uses
// its resource only if that has it. The result says whether it does so after the CRD's last event.
func startOperator(t *testing.T, config *rest.Config, crd controlplane.CRD) <-chan bool {
	t.Helper()
	events, err := dynamic.NewForConfigOrDie(config).Resource(crdResource).Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + crd.Name()})
	rig.Must(t, err)
	client := discovery.NewDiscoveryClientForConfigOrDie(config)
	client.UseLegacyDiscovery = true
	result := make(chan bool, 1)
	go func() {
		defer close(result)
		defer events.Stop()
		for event := range events.ResultChan() {
			var found bool
			if groups, err := client.ServerGroups(); err == nil && slices.ContainsFunc(groups.Groups, func(g metav1.APIGroup) bool { return g.Name == crd.Group }) {
				resources, err := client.ServerResourcesForGroupVersion(crd.Resource().GroupVersion().String())
				found = err == nil && len(resources.APIResources) > 0
			}
			if o, ok := event.Object.(*unstructured.Unstructured); ok && strings.Contains(fmt.Sprint(o.Object["status"]), "status:True type:Established") {
				result <- found
				return
			}
		}
	}()
	return result
}

func TestAnOperatorFindsALateCRDOnlyWhenHealed(t *testing.T) {
	shortParallel(t)
	crd := controlplane.NewCRD("Widget")
	start := func(heal func(*rest.Config) *rest.Config) <-chan bool {
		path := rig.NewProxy(t, plane.Config(), faults.Options{})
		path.Inject(faults.StaleDiscovery(crd.Group), faults.Times(4)) // A new CRD has three events.
		return startOperator(t, heal(path.Config()), crd)
	}
	alone := start(func(c *rest.Config) *rest.Config { return c })
	inProcess := start(func(c *rest.Config) *rest.Config { return newHealer(t, c, 0).Config() })
	proxied := start(func(c *rest.Config) *rest.Config { return serve(t, newHealer(t, c, 0)) })
	plane.InstallCRD(t, crd)
	testkit.Equal(t, []bool{<-alone, <-inProcess, <-proxied}, []bool{false, true, true})
}

func TestDiscoveryAgreesWithACRDInAnyForm(t *testing.T) {
	shortParallel(t)
	crd := controlplane.NewCRD("Widget")
	crd.Versions = []string{"v1", "v2"}
	plane.InstallCRD(t, crd)
	const crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	selected, resources := crds+"?fieldSelector=metadata.name%3D"+crd.Name(), "/apis/"+crd.Group+"/v2"
	rig.Await(t, func() error {
		_, err := plane.Client.Discovery().ServerResourcesForGroupVersion(crd.Group + "/v2")
		return err
	})

	shows := map[string]func(c *client){
		"patch": func(c *client) {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodPatch, c.host+crds+"/"+crd.Name(), strings.NewReader("{}"))
			rig.Must(t, err)
			req.Header.Set("Content-Type", "application/merge-patch+json")
			resp, err := c.http.Do(req)
			rig.Must(t, err)
			rig.Must(t, resp.Body.Close())
		},
		"get in yaml": func(c *client) { c.answer(crds+"/"+crd.Name(), "application/yaml") },
	}
	for name, form := range forms {
		shows["get in "+name] = func(c *client) { c.answer(crds+"/"+crd.Name(), form.Watch) }
		shows["list in "+name] = func(c *client) { c.answer(selected, form.List) }
		shows["watch in "+name] = func(c *client) {
			resp := c.get(selected+"&watch=1", form.Watch)
			defer resp.Body.Close()
			_, err := resp.Body.Read(make([]byte, 1))
			rig.Must(t, err)
		}
	}
	path := rig.NewProxy(t, plane.Config(), faults.Options{})
	for name, show := range shows {
		c := newClient(t, serve(t, newHealer(t, path.Config(), 0)))
		show(c)
		lag := path.Inject(faults.StaleDiscovery(crd.Group), faults.Once())
		if got := c.answer(resources, "application/json"); got.Code != http.StatusOK || lag.Fired() != 1 {
			t.Errorf("after a %s, discovery gave %d, and the fault fired %d times", name, got.Code, lag.Fired())
		}
	}

	// A fault changes only JSON, so the other encoding is read directly.
	direct, gvr := newClient(t, plane.Config()), crd.Resource()
	for _, encoding := range []string{"application/json", "application/vnd.kubernetes.protobuf"} {
		body := direct.answer(crds+"/"+crd.Name(), encoding).Body
		testkit.Equal(t, kubediscovery.ParseCRD([]byte(body)), kubediscovery.CRD{Name: crd.Name(), Versions: crd.Versions}, encoding)

		aggregated := encoding + ";g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList," + encoding
		for _, doc := range [][2]string{{"/apis", aggregated}, {"/apis", encoding}, {"/apis/" + crd.Group, encoding}, {resources, encoding}} {
			rig.Await(t, func() error {
				got := direct.answer(doc[0], doc[1])
				listed, ok := kubediscovery.ParseAnswer([]byte(got.Body))
				if absent := gvr.GroupResource().WithVersion("v3").GroupVersion().WithResource("others"); !ok || !listed.Has(gvr) || listed.Has(absent) || !strings.HasPrefix(got.ContentType, encoding) {
					return fmt.Errorf("%s as %s is read as %v", doc[0], got.ContentType, listed)
				}
				return nil
			})
		}
	}
}
