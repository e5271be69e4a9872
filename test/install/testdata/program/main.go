// This program is another module's: it prints the changes to the ConfigMaps of
// the kubeconfig's namespace.
package main

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch"
)

func main() { log.Fatal(run()) }

func run() error {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), new(clientcmd.ConfigOverrides))
	cfg, err := loader.ClientConfig()
	if err != nil {
		return err
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return err
	}
	w, err := steadywatch.New(cfg, steadywatch.Options[corev1.ConfigMap]{Resources: []string{"configmaps"}, Namespaces: []string{namespace}})
	if err != nil {
		return err
	}
	return w.Run(context.Background(), func(_ context.Context, e steadywatch.Event[corev1.ConfigMap]) error {
		_, err := fmt.Println("configmap/" + e.Object.Name)
		return err
	})
}
