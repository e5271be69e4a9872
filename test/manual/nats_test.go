package manual_test

import (
	"flag"
	"fmt"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// startNATS does in this process what the main function of nats-server does with a
// command line. Clients reach it at an address that replaces the manual's.
func (r *reader) startNATS(command, documented string) *server.Server {
	r.t.Helper()
	host, port, _ := strings.Cut(r.address(documented), ":")
	command = strings.Replace(command, "./", r.dir+"/", 1) + " --addr " + host + " --port " + port
	args := strings.Split(r.output(strings.Replace(command, "nats-server", `printf '%s\n'`, 1)), "\n")
	options, err := server.ConfigureOptions(flag.NewFlagSet("nats-server", flag.ContinueOnError), args, nil, nil, nil)
	testkit.Must(r.t, err)
	options.NoSigs = true
	node, err := server.NewServer(options)
	testkit.Must(r.t, err)
	node.Start()
	r.t.Cleanup(func() {
		node.Shutdown()
		node.WaitForShutdown()
	})
	if !node.ReadyForConnections(rig.Timeout) {
		r.t.Fatal("NATS did not start")
	}
	return node
}

// awaitMessage waits until the default stream has the event of a Pod.
func (r *reader) awaitMessage(node *server.Server, pod string) {
	r.t.Helper()
	conn, err := nats.Connect(node.ClientURL(), nats.Timeout(rig.Timeout))
	testkit.Must(r.t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	testkit.Must(r.t, err)
	rig.Await(r.t, func() error {
		stream, err := js.Stream(r.t.Context(), "STEADYWATCH")
		if err == nil {
			_, err = stream.GetLastMsgForSubject(r.t.Context(), "steadywatch.pods."+r.shop+"."+pod)
		}
		return err
	})
}

func publishes(r *reader, s sample) {
	node := r.startNATS(r.with[0].text, "nats:4222")
	r.createPod("web-0", nil)
	follow := r.start(s.text)
	r.awaitMessage(node, "web-0")
	stop(follow)
}

func failsOver(r *reader, s sample) {
	hosts := []string{"a", "b", "c"}
	routes := map[string]string{}
	for _, host := range hosts {
		routes[host] = r.address(host + ":6222")
	}
	var nodes []*server.Server
	for _, host := range hosts {
		forHost := strings.NewReplacer("--name a", "--name "+host, "/lib/nats", "/lib/"+host, "0.0.0.0:6222", routes[host])
		nodes = append(nodes, r.startNATS(forHost.Replace(r.with[0].text), host+":4222"))
	}
	rig.Await(r.t, func() error {
		for _, node := range nodes {
			if node.JetStreamIsLeader() && len(node.JetStreamClusterPeers()) == len(nodes) {
				return nil
			}
		}
		return fmt.Errorf("no NATS server leads all %d", len(nodes))
	})

	r.createPod("web-0", nil)
	replica := func() *rig.Process { return r.start(strings.Replace(s.text, ":8080", "127.0.0.1:0", 1)) }
	leader := replica()
	r.awaitMessage(nodes[0], "web-0")
	standby := replica()
	standby.Await(standby.Stderr, "standing by")
	stop(leader)
	r.createPod("web-1", nil)
	r.awaitMessage(nodes[0], "web-1")
	stop(standby)
}
