// Operator is a program on controller-runtime that uses the library.
package main

import (
	"log"

	ctrl "sigs.k8s.io/controller-runtime"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/metrics/filters" // It imports k8s.io/apiserver, and so cel-go.
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/metrics"
)

func main() { log.Fatal(run()) }

func run() error {
	healer, err := steadywatch.NewHealer(ctrl.GetConfigOrDie(), steadywatch.HealOptions{})
	if err != nil {
		return err
	}
	defer healer.Close()
	ctrlmetrics.Registry.MustRegister(metrics.NewCollector("operator", healer))
	manager, err := ctrl.NewManager(healer.Config(), ctrl.Options{
		Metrics: server.Options{SecureServing: true, FilterProvider: filters.WithAuthenticationAndAuthorization},
	})
	if err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}
