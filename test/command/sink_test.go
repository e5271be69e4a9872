package command_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A sinkJob is a job that follows the ConfigMaps of a new namespace.
type sinkJob struct {
	*job
	plane *controlplane.ControlPlane
	ns    string
}

func newSinkJob(t *testing.T, plane *controlplane.ControlPlane, names ...string) *sinkJob {
	t.Helper()
	ns := plane.Namespace(t)
	j := &sinkJob{newJob(t, plane.Config(), "configmaps", "--listen=127.0.0.1:0", "-n", ns), plane, ns}
	j.env = append(j.env, "GOGC=100") // This turns off the heap floor, which would hide how much is live.
	j.create(names...)
	return j
}

func (j *sinkJob) create(names ...string) {
	for _, name := range names {
		_, err := j.plane.Client.CoreV1().ConfigMaps(j.ns).Create(j.tb.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		rig.Must(j.tb, err)
	}
}

func (j *sinkJob) remove(name string) {
	rig.Must(j.tb, j.plane.Client.CoreV1().ConfigMaps(j.ns).Delete(j.tb.Context(), name, metav1.DeleteOptions{}))
}

// update sets the label "phase", and the data.
func (j *sinkJob) update(name, phase string, data []byte) {
	_, err := j.plane.Client.CoreV1().ConfigMaps(j.ns).Update(j.tb.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"phase": phase}},
		BinaryData: map[string][]byte{"key": data},
	}, metav1.UpdateOptions{})
	rig.Must(j.tb, err)
}
