package manual_test

import (
	"strings"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

const operator = `apiVersion: apps/v1
kind: Deployment
metadata: {name: operator}
spec:
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec:
      containers: [{name: operator, image: operator}]
`

// injects gives the server what the sample prints, unless the sample does that itself.
func injects(r *reader, s sample) {
	if controlplane.Before("1.29") {
		r.t.Skip("the page says that a sidecar needs Kubernetes 1.29")
	}
	r.write("operator.yaml", operator)
	if strings.Contains(s.text, "kubectl apply") {
		r.output(s.text)
	} else {
		r.output(s.text + " | kubectl apply -f -")
	}
	if got := r.output("kubectl get deployment operator -o 'jsonpath={..initContainers[0].args}'"); !strings.Contains(got, "--in-cluster") {
		r.t.Errorf("the sidecar's arguments are %q", got)
	}
}
