package manual_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// reloader is a server that reads its configuration on SIGHUP, by copying it to "loaded".
const reloader = `trap 'rm -rf loaded; cp -R conf loaded' HUP; echo $$ >server.pid; while :; do sleep 1; done`

func mirrorsConfigMaps(r *reader, s sample) {
	t := r.t
	ctx, configMaps := t.Context(), cluster.Client.CoreV1().ConfigMaps(r.shop)
	type files = map[string]string
	put := func(name, mirror string, data files) {
		configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"mirror": mirror}}, Data: data}
		if _, err := configMaps.Update(ctx, configMap, metav1.UpdateOptions{}); err != nil {
			_, err = configMaps.Create(ctx, configMap, metav1.CreateOptions{})
			testkit.Must(t, err)
		}
	}
	loaded := func() files {
		found, root := files{}, os.DirFS(filepath.Join(r.dir, "loaded"))
		// An error means that a reload is under way, and the caller looks again.
		_ = fs.WalkDir(root, ".", func(path string, _ fs.DirEntry, _ error) error {
			if content, err := fs.ReadFile(root, path); err == nil && !strings.HasPrefix(path, ".steadywatch-") {
				found[path] = string(content)
			}
			return nil
		})
		return found
	}

	const awkward = "$(echo a) `echo b` '\"; * %s \\n \\ \x00 \x1b é\n\n"
	put("site", "true", files{"a.conf": awkward, "-n": "", ".hidden": "1"})
	put("extra", "true", files{"b.conf": "1"})
	put("empty", "true", nil)
	put("other", "false", files{"c.conf": "1"})

	r.shell(reloader).Start()
	mirror := r.start(s.text)
	eventually(t, files{"a.conf": awkward, "-n": "", ".hidden": "1", "b.conf": "1"}, loaded)

	put("site", "true", files{"a.conf": "2"})
	put("extra", "false", files{"b.conf": "1"})
	eventually(t, files{"a.conf": "2"}, loaded)

	mirror.Kill()
	testkit.Must(t, configMaps.Delete(ctx, "site", metav1.DeleteOptions{}))
	put("other", "true", files{"c.conf": "1"})
	mirror = r.start(s.text)
	eventually(t, files{"c.conf": "1"}, loaded)
	stop(mirror)
}
