package deploy_test

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// The Pod has no authority for the server, as where a chart sets SKIP_TLS_VERIFY.
func TestTheMirrorNeedsOnlyItsServiceAccount(t *testing.T) {
	if !*inImage {
		t.Skip("the account's path is fixed, so this needs -image")
	}
	t.Parallel()
	namespace, user, root := cluster.Namespace(t), cluster.User(t), t.TempDir()
	user.Grant(t, namespace, corev1.Resource("configmaps"), "list", "watch")
	testkit.Value(cluster.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{"dashboard": "1"}}, Data: map[string]string{"a.json": "{}"},
	}, metav1.CreateOptions{}))
	account, files := filepath.Join(root, accountDir), filepath.Join(root, "files")
	rig.Must(t, os.MkdirAll(account, 0o755))
	rig.Must(t, os.Mkdir(files, 0o755))
	for name, content := range map[string]string{"token": user.Token(t), "namespace": namespace} {
		rig.Must(t, os.WriteFile(filepath.Join(account, name), []byte(content), 0o644))
	}
	server := testkit.Value(url.Parse(cluster.Config().Host))
	commandInImage(t, root, []string{"mirror", "--k8s-sidecar"}).Env(
		"KUBERNETES_SERVICE_HOST="+server.Hostname(), "KUBERNETES_SERVICE_PORT="+server.Port(), "SKIP_TLS_VERIFY=true",
		"METHOD=LIST", "LABEL=dashboard", "FOLDER=/files", "HEALTH_HOST=127.0.0.1", "HEALTH_PORT=0",
	).Output()
	testkit.Equal(t, testkit.Read(t, filepath.Join(files, "a.json")), "{}", "the file")
}
