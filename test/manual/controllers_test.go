package manual_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

func waitsForACRD(r *reader, s sample) {
	probes, metrics := r.address("$PROBES"), r.address("$METRICS")
	r.env = append(r.env, "PROBES="+probes, "METRICS="+metrics)
	r.createPod("web-0", nil)
	proxy := r.throughFaults()
	program := r.startGo("checkCache", s)
	r.prints(program, "reconciled web-0")
	gadgets := controlplane.CRD{Group: r.shop + ".example.com", Kind: "Gadget", Versions: []string{"v1"}}
	r.serves(probes+"/readyz/cache", "ok")
	r.serves(metrics+"/metrics", `steadywatch_kinds{kind="Gadget.v1.`+gadgets.Group+`",state="absent",watcher="ctrlcache"} 1`)

	cluster.InstallCRD(r.t, gadgets)
	testkit.Must(r.t, rig.NewWriter(cluster, rig.Target{Kind: rig.Custom(gadgets), Namespace: r.shop}).Create(r.t.Context(), "late", nil))
	r.prints(program, "reconciled late")
	proxy.Away(func() {
		r.serves(probes+"/readyz/cache", "Pod.v1 is failing: ")
		r.serves(probes+"/healthz/cache", "ok")
	})
	stop(program)
}

// serves waits until a line of the answer starts with a text.
func (r *reader) serves(address, text string) {
	r.t.Helper()
	rig.Await(r.t, func() error {
		resp, err := http.DefaultClient.Do(testkit.Value(http.NewRequestWithContext(r.t.Context(), http.MethodGet, "http://"+address, nil)))
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		if !strings.Contains("\n"+strings.TrimPrefix(string(body), "internal server error: "), "\n"+text) {
			return fmt.Errorf("%s answers %.500q, want %q", address, body, text)
		}
		return err
	})
}
