// This program is another module's: it prints the ConfigMaps that it reconciles in
// $NAMESPACE. It also watches a kind that has no CRD.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadywatch/steadywatch/ctrlcache"
)

func main() { log.Fatal(run()) }

func run() error {
	options := ctrl.Options{NewCache: ctrlcache.New}
	options.Cache.DefaultNamespaces = map[string]cache.Config{os.Getenv("NAMESPACE"): {}}
	options.Metrics.BindAddress = "0"
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), options)
	if err != nil {
		return err
	}
	absent := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "example.com/v1", Kind: "Absent"}}
	err = ctrl.NewControllerManagedBy(mgr).For(new(corev1.ConfigMap)).Owns(absent).
		Complete(reconcile.Func(func(_ context.Context, r ctrl.Request) (ctrl.Result, error) {
			_, err := fmt.Println("configmap/" + r.Name)
			return ctrl.Result{}, err
		}))
	if err != nil {
		return err
	}
	return mgr.Start(context.Background())
}
