package install

import (
	"regexp"
	"strings"
	"testing"
)

// Each command begins with the wrong authority, and then has a user without rights. The
// server names the user whom it refuses.
func TestARewrittenKubeconfigIsUsed(t *testing.T) {
	t.Parallel()
	follow := []string{binary, "follow", "configmaps", "-o", "name", "--max-silence", "2s"}
	// This child's requests are not lists or watches, so they are only passed on.
	get := []string{"sh", "-c", `while "$0" get --raw "/api/v1/namespaces/$NAMESPACE/configmaps/first"; sleep 0.3; do :; done >&2`, kubectl}
	for name, command := range map[string][]string{
		"follow":       follow,
		"with a Lease": append(follow[:len(follow):len(follow)], "--leader-elect", "one", "--state", "none"),
		"proxy":        append([]string{binary, "proxy", "--max-silence", "2s", "--"}, follow...),
		"proxy get":    append([]string{binary, "proxy", "--"}, get...),
		"drill get":    append([]string{binary, "drill", "--"}, get...),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newWorkspace(t)
			old := plane.User(d)
			d.use([]string{"server: " + plane.Config().Host, data("certificate-authority", issuer.pem)}, []string{"token: " + old.Token(d)})
			p := d.command(command[0], command[1:]...).Env("NAMESPACE=" + d.namespace).Start()
			p.Await(p.Stderr, "unknown authority")

			d.use(direct(), []string{"token: " + old.Token(d)})
			p.Await(p.Stderr, "(?i)forbidden.*"+regexp.QuoteMeta(old.Name))

			d.use([]string{"server: https://other.invalid"}, admin())
			p.Await(p.Stderr, "keeping the old credentials.*other.invalid")

			certificate, key := issuer.issue(d, "someone", "system:masters")
			d.use(direct(), []string{data("client-certificate", certificate), data("client-key", key)})
			if strings.HasSuffix(name, "get") {
				p.Await(p.Stderr, `"kind":"ConfigMap"`)
			} else {
				d.sees(p)
			}
			if strings.Contains(p.Stderr.String(), plane.Config().BearerToken) {
				t.Error("the log has a token")
			}
		})
	}
}

func TestAPluginsOutputIsNotLogged(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t)
	d.usePlugin()
	// The first run gives a token that is refused, and the later ones give this.
	d.write("next", `{"apiVersion": "other/", "status": {"token": "hunter2"}}`)
	d.write("plugin.sh", `cd "$DESK" && cat answer && cp next answer`)
	d.answer(credential{Token: "hunter2"}, never)
	p := d.followOften()
	p.Await(p.Stderr, "not live.*not an ExecCredential")
	if strings.Contains(p.Stderr.String(), "hunter2") {
		t.Error("the log has a token")
	}
}
