// Package inject adds the proxy, as a sidecar, to the workloads in manifests. It owns
// what the Pod needs for that. It reads no file and contacts nothing.
package inject

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"

	k8sruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/inject/document"
)

// Options says which workloads get the sidecar, and what it is like.
type Options struct {
	// Only and Skip choose workloads, each as NAME or KIND/NAME. The others stay as they are.
	Only, Skip []string
	// SkipContainers names the containers that keep their own way to the server.
	SkipContainers []string
	// Container gets the liveness probe. The default is the Pod's default container.
	Container string
	// HostAliases sends the names of the Service "kubernetes" to the proxy too.
	HostAliases bool

	Image string
	// MemoryLimit is in bytes.
	MemoryLimit int64
	// Requests and Limits are quantities by resource. They take the place of the defaults.
	Requests, Limits map[string]string

	// Expect, MaxSilence and Flags go to the proxy. MaxSilence may be empty.
	Expect     []string
	MaxSilence string
	Flags      []string

	Logger *slog.Logger
}

// Manifests returns the text, which is YAML or JSON, with the sidecar in each chosen
// workload. It first takes out what an earlier call added. The error joins one for
// each workload that it refuses.
func Manifests(text []byte, opts Options) (string, error) {
	documents, err := document.Split(text)
	if err != nil {
		return "", err
	}
	have, want := make([]any, len(documents)), make([]any, len(documents))
	if err := forEach(documents, func(i int) (err error) {
		have[i], err = documents[i].Value()
		want[i] = k8sruntime.DeepCopyJSONValue(have[i])
		return err
	}); err != nil {
		return "", err
	}

	in := &input{others: map[reference][]object{}}
	for i, d := range documents {
		in.add(want[i], schema.GroupKind{}, d.Line)
	}
	pods, err := opts.inject(in)
	if err != nil {
		return "", err
	}

	output := make([]string, len(documents))
	if err := forEach(documents, func(i int) (err error) {
		output[i], err = documents[i].Rewrite(have[i], want[i])
		return err
	}); err != nil {
		return "", err
	}
	opts.report(pods)
	return strings.Join(output, ""), nil
}

// forEach works on the documents with all cores, since the YAML library takes most of the time.
// It returns the error of the first that fails.
func forEach(documents []document.Document, work func(i int) error) error {
	errs, queue := make([]error, len(documents)), make(chan int, len(documents))
	for i := range documents {
		queue <- i
	}
	close(queue)
	var wg sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		wg.Go(func() {
			for i := range queue {
				errs[i] = work(i)
			}
		})
	}
	wg.Wait()
	for i, err := range errs {
		if err != nil {
			return fmt.Errorf("the document at line %d: %w", documents[i].Line, err)
		}
	}
	return nil
}

// inject changes the chosen workloads, and returns the Pods that now have the sidecar.
func (o *Options) inject(in *input) (injected []*pod, _ error) {
	refusals := o.checkNames(in.workloads)
	var needless []error
	for _, w := range in.workloads {
		if !o.chooses(w) {
			continue
		}
		p := newPod(o, w, in)
		switch err := p.inject(); {
		case err == nil:
			injected = append(injected, p)
		case errors.Is(err, errOptedOut):
		case errors.Is(err, errNoToken) && o.Only == nil:
			p.log.Warn("workload has no token, so it gets no sidecar")
			needless = append(needless, w.wrap(err))
		default:
			refusals = append(refusals, w.wrap(err))
		}
	}
	// Most charts have a workload that never calls the server. But a run must not pass for a success if those are all.
	if injected == nil {
		refusals = append(refusals, needless...)
	}
	return injected, errors.Join(refusals...)
}

// checkNames finds the names that fit no workload. One to skip may be of a part of a chart that is turned off.
func (o *Options) checkNames(workloads []workload) (refusals []error) {
	isMissing := func(name string) bool {
		return !slices.ContainsFunc(workloads, func(w workload) bool { return w.is(name) })
	}
	for _, name := range o.Only {
		if isMissing(name) {
			refusals = append(refusals, fmt.Errorf("--only: the input has no workload %q", name))
		}
	}
	for _, name := range o.Skip {
		if isMissing(name) {
			o.Logger.Warn("the input has no workload", "name", name)
		}
	}
	if workloads == nil {
		o.Logger.Warn("the input has no workload")
	}
	return refusals
}

func (o *Options) chooses(w workload) bool {
	switch {
	case slices.ContainsFunc(o.Skip, w.is):
		return false
	case o.Only != nil:
		return slices.ContainsFunc(o.Only, w.is)
	case w.isCustom:
		o.Logger.Warn("workload is of an unknown kind, so it gets no sidecar", "workload", w.String(), "hint", "to add one, name it with --only")
	}
	return !w.isCustom
}

func (o *Options) report(injected []*pod) {
	probes := 0
	for _, p := range injected {
		p.log.Info("sidecar is injected", "liveness_probe", p.probed)
		if p.probed != "" {
			probes++
		}
	}
	if probes > 1 && o.Only == nil {
		o.Logger.Warn("several workloads got the liveness probe", "hint", "it restarts each that does not watch what --expect names; choose with --only")
	}
}
