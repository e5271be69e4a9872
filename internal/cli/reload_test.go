package cli

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// followKubeconfig starts in an empty folder, where KUBECONFIG is "front" and then "config".
// "config" is a symbolic link to a file with the kubeconfig.
func followKubeconfig(t *testing.T, args string) (reload func() (*rest.Config, error), log *testkit.Log) {
	t.Helper()
	t.Chdir(t.TempDir())
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("KUBECONFIG", "front"+string(filepath.ListSeparator)+"config")
	save(t, "target", kubeconfig)
	testkit.Must(t, os.Symlink("target", "config"))

	c, flags, log := new(connection), pflag.NewFlagSet("", pflag.ContinueOnError), new(testkit.Log)
	c.addFlags(flags)
	testkit.Must(t, flags.Parse(strings.Fields(args)))
	_, _, reload, err := c.loadAndFollow(slog.New(slog.NewTextHandler(log, nil)))
	testkit.Must(t, err)
	return reload, log
}

func save(t *testing.T, name, content string) {
	t.Helper()
	testkit.Must(t, os.WriteFile(name, []byte(content), 0o600))
}

// renewed returns the kubeconfig with the token hunter3, and other words replaced.
func renewed(oldNew ...string) string {
	return strings.NewReplacer(append(oldNew, "token: hunter2", "token: hunter3")...).Replace(kubeconfig)
}

func TestEachWayToRewriteAKubeconfig(t *testing.T) {
	for _, tc := range []struct{ name, args, file, content, want string }{
		{"in place", "", "target", renewed(), "hunter3"},
		{"by rename", "", "renamed", renewed(), "hunter3"},
		{"by a new link", "", "linked", renewed(), "hunter3"},
		{"with CRLF and a BOM", "", "target", "\ufeff" + renewed("\n", "\r\n"), "hunter3"},
		{"in an earlier file", "", "front", "users: [{name: token, user: {token: hunter3}}]", "hunter3"},
		{"with another namespace", "", "target", renewed("shop", "bank"), "hunter3"},
		{"under --token", "--token mine", "target", renewed(), "mine"},
		{"under --as", "--as me --as-group a --as-user-extra k=v", "target", renewed(), "hunter3"},
		{"under --server", "--server https://three.invalid", "target", renewed("one.invalid", "four.invalid"), "hunter3"},
		{"under --kubeconfig", "--kubeconfig config", "front", renewed(), "hunter2"},
		{"with another current context", "", "target", renewed("current-context: one", "current-context: plugin"), "hunter3"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			reload, log := followKubeconfig(t, tc.args)
			save(t, tc.file, tc.content)
			switch tc.file {
			case "renamed":
				testkit.Must(t, os.Rename(tc.file, "config"))
			case "linked":
				testkit.Must(t, os.Symlink(tc.file, "link"))
				testkit.Must(t, os.Rename("link", "config"))
			}
			for range 3 {
				config, err := reload()
				testkit.Must(t, err)
				testkit.Equal(t, config.BearerToken, tc.want)
			}
			testkit.Equal(t, len(log.Lines("using its credentials")) == 1, tc.want != "hunter2", "it is logged once")
		})
	}
}

func TestARewrittenKubeconfigThatIsNotUsed(t *testing.T) {
	for why, content := range map[string]string{
		"names the server https://four.invalid": renewed("one.invalid", "four.invalid"),
		"names the server https://two.invalid":  renewed("cluster: one, user: token", "cluster: two, user: token"),
		`user "other", not "one" and "token"`:   renewed("user: token,", "user: other,", "name: token", "name: other"),
		`has no context "one"`:                  renewed("name: one, context", "name: moved, context"),
		"no credentials":                        renewed("{token: hunter2}", "{}"),
		`no user "token"`:                       strings.Split(kubeconfig, "users:")[0],
		"error loading config file":             kubeconfig[:strings.Index(kubeconfig, "hunter2}")+7],
		"duplicate name":                        renewed() + "- {name: token, user: {}}",
		"no kubeconfig":                         "",
	} {
		t.Run(why, func(t *testing.T) {
			reload, log := followKubeconfig(t, "")
			save(t, "config", content)
			synctest.Test(t, func(t *testing.T) {
				for range 3 {
					_, err := reload()
					testkit.Mentions(t, err, why)
					time.Sleep(retryLoadAfter)
				}
				save(t, "config", renewed())
				testkit.Equal(t, testkit.Value(reload()).BearerToken, "hunter3")
			})
			if len(log.Lines("keeping the old credentials")) != 1 || strings.Contains(log.String(), "hunter") {
				t.Errorf("want one warning and no token:\n%s", log)
			}
		})
	}
}

func TestAKubeconfigMayBeWrittenBeforeItsTokenFile(t *testing.T) {
	reload, _ := followKubeconfig(t, "")
	synctest.Test(t, func(t *testing.T) {
		save(t, "config", renewed("token: hunter2", "tokenFile: late"))
		_, err := reload()
		testkit.Mentions(t, err, "late")
		save(t, "late", "hunter3")
		time.Sleep(retryLoadAfter)
		testkit.Equal(t, testkit.Value(reload()).BearerToken, "hunter3")
	})
}
