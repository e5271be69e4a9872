package steadywatch_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// exampleConfig stands in for a kubeconfig, so that the examples need no cluster.
func exampleConfig() *rest.Config {
	s := simapi.New()
	s.Put(simapi.Pods, "shop/backup", `{"status":{"phase":"Succeeded"}}`)
	s.Put(simapi.Pods, "shop/web", `{"status":{"phase":"Running"}}`)
	s.Put(simapi.ConfigMaps, "shop/prices")
	s.Install(simapi.Widgets)
	s.Put(simapi.Widgets, "shop/bolt", `{"spec":{"size":3}}`)
	s.Put(simapi.Widgets, "shop/nut", `{"spec":{"size":"large"}}`)
	return s.Config()
}

// Follow the Pods of a namespace until the stream has caught up.
func Example() {
	w, err := steadywatch.New(exampleConfig(), steadywatch.Options[corev1.Pod]{
		Resources:  []string{"pods"},
		Namespaces: []string{"shop"},
		SendSynced: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	err = w.Run(context.Background(), func(_ context.Context, e steadywatch.Event[corev1.Pod]) error {
		if e.Type == steadywatch.Synced {
			return steadywatch.Abort(errors.New("caught up"))
		}
		fmt.Println(e.Type, e.Name, e.Object.Status.Phase)
		return nil
	})
	fmt.Println(err)
	// Output:
	// ADDED backup Succeeded
	// ADDED web Running
	// caught up
}

// Two Watchers share one connection, one discovery and one request budget.
func ExampleCluster() {
	cluster, err := steadywatch.NewCluster(exampleConfig(), steadywatch.ClusterOptions{})
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for _, resource := range []string{"pods", "widgets"} {
		w, err := steadywatch.NewWatcher(cluster, steadywatch.Options[metav1.PartialObjectMetadata]{Resources: []string{resource}})
		if err != nil {
			panic(err)
		}
		go func() {
			log.Print(w.Run(ctx, func(_ context.Context, e steadywatch.Event[metav1.PartialObjectMetadata]) error {
				fmt.Println(resource, e.Name)
				return nil
			}))
		}()
		fmt.Println("synced:", w.WaitForSync(ctx))
	}
	// Output:
	// pods backup
	// pods web
	// synced: true
	// widgets bolt
	// widgets nut
	// synced: true
}

// Wait for a Pod to finish.
func Example_when() {
	w, err := steadywatch.New(exampleConfig(), steadywatch.Options[corev1.Pod]{
		Resources: []string{"pods"},
		When:      func(p *corev1.Pod) bool { return p.Status.Phase == corev1.PodSucceeded },
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	err = w.Run(ctx, func(_ context.Context, e steadywatch.Event[corev1.Pod]) error {
		fmt.Println(e.Name, "has finished")
		cancel()
		return nil
	})
	fmt.Println(err)
	// Output:
	// backup has finished
	// context canceled
}

// A custom resource needs only a struct with the fields of interest. An object
// that does not fit it arrives with Err.
func Example_customResource() {
	type Widget struct {
		Spec struct {
			Size int `json:"size"`
		} `json:"spec"`
	}
	w, err := steadywatch.New(exampleConfig(), steadywatch.Options[Widget]{Resources: []string{"widgets.example.com"}})
	if err != nil {
		log.Fatal(err)
	}
	err = w.Run(context.Background(), func(_ context.Context, e steadywatch.Event[Widget]) error {
		if e.Err != nil {
			return steadywatch.Abort(fmt.Errorf("%s is not a valid widget", e.Name))
		}
		fmt.Println(e.Name, "has size", e.Object.Spec.Size)
		return nil
	})
	fmt.Println(err)
	// Output:
	// bolt has size 3
	// nut is not a valid widget
}

// An error from the handler brings the same event again, after a backoff.
func ExampleWatcher_Run() {
	w, err := steadywatch.New(exampleConfig(), steadywatch.Options[metav1.PartialObjectMetadata]{
		Resources: []string{"configmaps"},
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	err = w.Run(ctx, func(_ context.Context, e steadywatch.Event[metav1.PartialObjectMetadata]) error {
		fmt.Println(e.Name, "attempt", e.Attempt)
		if e.Attempt == 1 {
			return errors.New("the database is busy")
		}
		cancel()
		return nil
	})
	fmt.Println(err)
	// Output:
	// prices attempt 1
	// prices attempt 2
	// context canceled
}

func ExampleWatcher_List() {
	w, err := steadywatch.New(exampleConfig(), steadywatch.Options[corev1.Pod]{
		Resources:   []string{"pods"},
		KeepObjects: true,
		SendSynced:  true,
	})
	if err != nil {
		log.Fatal(err)
	}
	err = w.Run(context.Background(), func(_ context.Context, e steadywatch.Event[corev1.Pod]) error {
		if e.Type != steadywatch.Synced {
			return nil
		}
		for _, pod := range w.List() {
			fmt.Println(pod.Name, pod.Status.Phase)
		}
		return steadywatch.Abort(errors.New("listed"))
	})
	fmt.Println(err)
	// Output:
	// backup Succeeded
	// web Running
	// listed
}
