package command_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/natsbed"
	"github.com/steadywatch/steadywatch/test/rig"
)

const omittedHeader = "Steadywatch-Body-Omitted"

type publishedEvent struct {
	Type, Error string
	Object      metav1.PartialObjectMetadata
	OldObject   json.RawMessage
}

func publishedIn(t *testing.T, m *jetstream.RawStreamMsg) (e publishedEvent) {
	t.Helper()
	rig.Must(t, json.Unmarshal(m.Data, &e))
	return e
}

func TestAnEventThatIsTooLargeGoesInItsPlaceWithoutItsBody(t *testing.T) {
	t.Parallel()
	for limit, c := range map[string]struct {
		config jetstream.StreamConfig
		size   int
	}{
		"max_payload":  {size: 1 << 20},
		"max_msg_size": {jetstream.StreamConfig{MaxMsgSize: 1000}, 2000},
		"max_bytes":    {jetstream.StreamConfig{MaxBytes: 5000}, 5000},
	} {
		t.Run(limit, func(t *testing.T) {
			bed := natsbed.Start(t, 1)
			js, s, omitted := bed.JetStream(), newSink(t, bed.URL()), 0
			c.config.Name, c.config.Subjects = "EVENTS", []string{"sw.>"}
			_, err := js.CreateStream(t.Context(), c.config)
			rig.Must(t, err)
			s.Omitted = func(*output.Event, int) { omitted++ }
			large := event("a", 2, c.size/2)
			large.Old, large.UID, large.ResourceVersion = large.Object, "uid", "2"
			events := []*output.Event{event("a", 1, 1), large, event("a", 3, 1)}
			rig.Must(t, flush(t, s, events...))
			expectIDs(t, js, events...)
			testkit.Equal(t, omitted, 1)

			all := messages(t, streamOf(t, js, "EVENTS"))
			testkit.Equal(t, all[0].Header.Get(omittedHeader)+all[2].Header.Get(omittedHeader), "")
			testkit.Equal(t, all[1].Header.Get(omittedHeader), strconv.Itoa(len(output.AppendJSON(nil, large))))
			e := publishedIn(t, all[1])
			if o := e.Object; !strings.HasPrefix(e.Error, "body omitted") || e.OldObject != nil || o.Namespace+o.Name+string(o.UID)+o.ResourceVersion != "shopauid2" {
				t.Errorf("got %s", all[1].Data)
			}
		})
	}
}

func TestNamesOfAMegabyteHaveASubjectEach(t *testing.T) {
	t.Parallel()
	bed, long := natsbed.Start(t, 1), strings.Repeat("ż", 1<<19)
	events := []*output.Event{event("a", 1, 1<<20), event("b", 1, 1<<20)}
	events[0].Name, events[1].Name = long+"a", long+"b"
	rig.Must(t, flush(t, newSink(t, bed.URL()), events...))
	for i, m := range messages(t, streamOf(t, bed.JetStream(), "EVENTS")) {
		testkit.Equal(t, m.Subject, fmt.Sprintf("sw.deployments%%2Eapps.shop.%s_%x", strings.Repeat("%C5%BC", 128), sha256.Sum256([]byte(events[i].Name))))
	}
	expectIDs(t, bed.JetStream(), events...)

	saved := values{long: []byte(long)}
	rig.Must(t, openStore(t, bed.URL(), "job").Commit(t.Context(), saved, nil))
	expectSaved(t, bed, "job", saved)
}

// A Role's name may be any path segment, of any length that etcd takes.
func TestTheLongestNamesPassThroughTheSinkAndTheState(t *testing.T) {
	t.Parallel()
	bed, namespace := natsbed.Start(t, 1, func(o *server.Options) { o.MaxPayload = 256 << 10 }), cluster.Namespace(t)
	roles := cluster.Client.RbacV1().Roles(namespace)
	long := strings.Repeat("x", 66_000)
	names := []string{strings.Repeat(".", 1400), long + "a", long + "b", strings.Repeat("y", 400_000)}
	follow := func() *rig.Process {
		return rig.Command(t, executable, "follow", "roles", "--kubeconfig", cluster.Kubeconfig(), "-n", namespace,
			"--nats", bed.URL(), "--state", bed.URL()+"/job", "--keep-objects", "--listen", "127.0.0.1:0").Start()
	}
	p := follow()
	for _, name := range names {
		_, err := roles.Create(t.Context(), &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		rig.Must(t, err)
	}
	p.Await(p.Stderr, "event published without its body")
	if _, page := p.Get("/metrics"); !strings.Contains(page, `steadywatch_nats_bodies_omitted_total{resource="roles.rbac.authorization.k8s.io",watcher="follow"} 1`) {
		t.Errorf("it was not counted:\n%s", page)
	}
	p.Signal(syscall.SIGTERM).Exits(0)
	rig.Must(t, roles.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	follow()
	js := bed.JetStream()
	awaitMessages(t, js, "STEADYWATCH", 2*len(names))

	histories := map[string]string{}
	for _, m := range messages(t, streamOf(t, js, "STEADYWATCH")) {
		e := publishedIn(t, m)
		histories[m.Subject] += e.Type + " "
		if omitted := m.Header.Get(omittedHeader) != ""; omitted == slices.Contains(names, e.Object.Name) || e.Object.Kind != "Role" || e.Object.UID == "" {
			t.Errorf("got %.2000s", m.Data)
		}
	}
	for _, history := range histories {
		testkit.Equal(t, history, "ADDED DELETED ")
	}
}
