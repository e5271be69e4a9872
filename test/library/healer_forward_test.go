package library_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	spdyclient "k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestAWriteIsSentOnce(t *testing.T) {
	shortParallel(t)
	s := configMaps(t)
	healed, path := behindFaults(t, 0)
	send := func(method, target string) int {
		req, err := http.NewRequestWithContext(t.Context(), method, healed.host+target, strings.NewReader(`{"metadata":{"name":"a"}}`))
		rig.Must(t, err)
		req.Header.Set("Content-Type", "application/json")
		resp, err := healed.http.Do(req)
		rig.Must(t, err)
		defer resp.Body.Close()
		return resp.StatusCode
	}
	testkit.Equal(t, send(http.MethodPost, s.Path()), http.StatusCreated, "create")
	testkit.Equal(t, send(http.MethodPost, s.Path()), http.StatusConflict, "create again")
	for _, c := range []struct {
		fault faults.Fault
		code  int
	}{{faults.Status(503), 503}, {faults.Status(401), 401}, {faults.Throttle(time.Second), 429}, {faults.Reset(), 502}} {
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
			before := len(path.Requests())
			path.Inject(c.fault, faults.Once())
			testkit.Equal(t, send(method, s.Path()+"/a"), c.code, fmt.Sprint(method, " ", c.fault))
			testkit.Equal(t, len(path.Requests())-before, 1, "requests")
		}
	}
}

func TestAnUpgradeIsSentOnce(t *testing.T) {
	shortParallel(t)
	// The server stands for one that runs the command, and is cut off.
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if asked.Add(1) > 1 {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusForbidden) // It leaves a connection to be used again.
	}))
	defer server.Close()
	config := serve(t, newHealer(t, &rest.Config{Host: server.URL}, 0))
	for range 2 {
		executor, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, config.Host+"/api/v1/namespaces/a/pods/b/exec")
		rig.Must(t, err)
		testkit.Equal(t, executor.StreamWithContext(t.Context(), remotecommand.StreamOptions{Stdout: io.Discard}) != nil, true, "fails")
	}
	testkit.Equal(t, asked.Load(), 2, "requests")
}

// kubelet is a mock. Its log has one line and stays open, its only command is cat,
// and its ports echo.
func kubelet(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/containerLogs/") {
		fmt.Fprintln(w, "follow is", r.URL.Query().Get("follow"))
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		return
	}
	if _, err := httpstream.Handshake(r, w, []string{"v4.channel.k8s.io", portforward.PortForwardProtocolV1Name}); err != nil {
		return
	}
	arrivals := make(chan func() httpstream.Stream, 4)
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(s httpstream.Stream, replied <-chan struct{}) error {
		arrivals <- func() httpstream.Stream { <-replied; return s }
		return nil
	})
	if conn == nil {
		return
	}
	defer conn.Close()
	streams := map[string]httpstream.Stream{}
	for {
		select {
		case <-conn.CloseChan():
			return
		case arrival := <-arrivals:
			s := arrival()
			streams[s.Headers().Get(corev1.StreamType)] = s
		}
		in, out := streams[corev1.StreamTypeStdin], streams[corev1.StreamTypeStdout]
		if data := streams[corev1.StreamTypeData]; data != nil {
			in, out = data, data
		}
		if in != nil && out != nil {
			_, _ = io.Copy(out, in) // The client checks what came back.
			out.Close()
			if in != out {
				fmt.Fprint(streams[corev1.StreamTypeError], `{"status":"Success"}`)
			}
			streams[corev1.StreamTypeError].Close()
		}
	}
}

// runningPod returns the namespace of a Pod called "pod", on a Node with the mock.
func runningPod(t *testing.T) string {
	t.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(kubelet))
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	address, namespace := server.Listener.Addr().(*net.TCPAddr), plane.Namespace(t)
	_, err := plane.Client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: namespace},
		Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.IP.String()}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(address.Port)}},
		},
	}, metav1.CreateOptions{})
	rig.Must(t, err)
	_, err = plane.Client.CoreV1().Pods(namespace).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "pod"},
		Spec:       corev1.PodSpec{NodeName: namespace, Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}, metav1.CreateOptions{})
	rig.Must(t, err)
	return namespace
}

func TestLogsExecAndPortForwardPassThrough(t *testing.T) {
	shortParallel(t)
	namespace, healer := runningPod(t), newHealer(t, plane.Config(), 0)
	input := strings.Repeat("there and back\n", 20_000)
	for name, config := range map[string]*rest.Config{"direct": plane.Config(), "served": serve(t, healer), "in process": healer.Config()} {
		core := kubernetes.NewForConfigOrDie(config).CoreV1()
		pod := func(subresource string) *rest.Request {
			return core.RESTClient().Post().Namespace(namespace).Resource("pods").Name("pod").SubResource(subresource)
		}
		ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
		t.Cleanup(cancel)

		t.Run(name+"/logs", func(t *testing.T) {
			log, err := core.Pods(namespace).GetLogs("pod", &corev1.PodLogOptions{Follow: true}).Stream(ctx)
			rig.Must(t, err)
			defer log.Close()
			line, err := bufio.NewReader(log).ReadString('\n')
			rig.Must(t, err)
			testkit.Equal(t, line, "follow is true\n", "line")
		})

		exec := pod("exec").Param("command", "cat").Param("stdin", "true").Param("stdout", "true").URL()
		overSPDY, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, exec)
		rig.Must(t, err)
		overWebSocket, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, exec.String())
		rig.Must(t, err)
		executors := map[string]remotecommand.Executor{"SPDY": overSPDY, "WebSocket": overWebSocket}
		if controlplane.Before("1.30") { // It leaves WebSocket to the kubelet, and this one speaks only SPDY.
			delete(executors, "WebSocket")
		}
		for protocol, executor := range executors {
			t.Run(name+"/exec/"+protocol, func(t *testing.T) {
				var output strings.Builder
				rig.Must(t, executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: strings.NewReader(input), Stdout: &output}))
				testkit.Equal(t, output.String() == input, true, "output is the input")
			})
		}

		transport, upgrader, err := spdyclient.RoundTripperFor(config)
		rig.Must(t, err)
		tunnel, err := portforward.NewSPDYOverWebsocketDialerForStreaming(pod("portforward").URL(), config)
		rig.Must(t, err)
		plain := spdyclient.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, pod("portforward").URL())
		dialers := map[string]httpstream.Dialer{"SPDY": plain, "WebSocket": tunnel}
		if controlplane.Before("1.31") {
			delete(dialers, "WebSocket")
		}
		for protocol, dialer := range dialers {
			t.Run(name+"/port-forward/"+protocol, func(t *testing.T) {
				conn, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
				rig.Must(t, err)
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				var data httpstream.Stream
				for _, kind := range []string{corev1.StreamTypeError, corev1.StreamTypeData} {
					header := http.Header{}
					header.Set(corev1.StreamType, kind)
					data, err = conn.CreateStream(header)
					rig.Must(t, err)
				}
				go func() {
					defer data.Close()
					fmt.Fprint(data, input)
				}()
				output, err := io.ReadAll(data)
				rig.Must(t, err)
				testkit.Equal(t, string(output) == input, true, "output is the input")
			})
		}
	}
}
