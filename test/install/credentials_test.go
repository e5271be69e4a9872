package install

import (
	"encoding/json"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientauthentication "k8s.io/client-go/pkg/apis/clientauthentication/v1"

	"github.com/steadywatch/steadywatch/test/rig"
)

const execVersion = "client.authentication.k8s.io/v1"

type credential = clientauthentication.ExecCredentialStatus

// When a credential expires.
var (
	never  *metav1.Time
	atOnce = &metav1.Time{Time: time.Unix(1, 0)}
)

// usePlugin takes the credentials from a script, which prints the file "answer". It
// fails without that file, and hangs while there is a file "hang".
func (d *workspace) usePlugin() {
	d.write("plugin.sh", `cd "$DESK" || exit
printf %s "$KUBERNETES_EXEC_INFO" > "info.$$" && mv "info.$$" info
while [ -e hang ]; do exec 2>/dev/null; sleep 0.5; done
cat answer 2>/dev/null || { echo "please log in" >&2; exit 7; }`)
	rig.Must(d, os.Symlink("/bin/sh", d.path("sh")))
	d.use(direct(), []string{
		"exec:",
		"  apiVersion: " + execVersion,
		"  command: ./sh",
		"  args: ['" + d.path("plugin.sh") + "']",
		"  env: [{name: DESK, value: '" + d.dir + "'}]",
		"  interactiveMode: IfAvailable",
		"  provideClusterInfo: true",
	})
}

func (d *workspace) answer(c credential, expiry *metav1.Time) {
	c.ExpirationTimestamp = expiry
	text, err := json.Marshal(clientauthentication.ExecCredential{TypeMeta: metav1.TypeMeta{APIVersion: execVersion, Kind: "ExecCredential"}, Status: &c})
	rig.Must(d, err)
	d.write("answer", string(text))
}

func (d *workspace) checkClusterInfo() {
	var request clientauthentication.ExecCredential
	rig.Must(d, json.Unmarshal([]byte(d.read("info")), &request))
	if c := request.Spec.Cluster; c == nil || c.Server != plane.Config().Host || string(c.CertificateAuthorityData) != string(plane.Config().CAData) {
		d.Errorf("the plugin was told of the cluster %+v", c)
	}
}

func adminToken(*workspace) credential { return credential{Token: plane.Config().BearerToken} }

func adminCertificate(d *workspace) credential { return certificateOf(d, "someone", "system:masters") }

func certificateOf(d *workspace, name string, groups ...string) credential {
	certificate, key := issuer.issue(d, name, groups...)
	return credential{ClientCertificateData: string(certificate), ClientKeyData: string(key)}
}

// followOften makes a request every second or so.
func (d *workspace) followOften() *rig.Process {
	return d.command(binary, "follow", "configmaps", "-o", "name", "--max-silence", "2s").Start()
}

// The server names the user whom it refuses, which shows whose credentials it got.
func TestPluginRunsAgainAfterExpiry(t *testing.T) {
	t.Parallel()
	for name, users := range map[string]func(*workspace) (allowed, forbidden credential, name string){
		"token": func(d *workspace) (credential, credential, string) {
			user := plane.User(d)
			return adminToken(d), credential{Token: user.Token(d)}, user.Name
		},
		"certificate": func(d *workspace) (credential, credential, string) {
			return adminCertificate(d), certificateOf(d, "forbidden"), "forbidden"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newWorkspace(t)
			allowed, forbidden, name := users(d)
			d.usePlugin()
			d.answer(allowed, atOnce)
			p := d.followOften()
			d.sees(p)
			d.answer(forbidden, atOnce)
			p.Await(p.Stderr, "forbidden.*"+name)
			d.answer(allowed, never)
			d.sees(p)
		})
	}
}

func TestPluginRunsAgainAfterFailureAndRefusal(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t)
	d.usePlugin()
	reference := d.command(kubectl, "get", "--raw", "/version").Start().Exits(1)
	p := d.followOften()
	for _, p := range []*rig.Process{reference, p} {
		p.Await(p.Stderr, "(?m)^please log in$")
		p.Await(p.Stderr, "failed with exit code 7")
	}
	d.answer(credential{Token: "hunter2"}, never)
	p.Await(p.Stderr, "unauthorized")
	d.answer(adminToken(d), never)
	d.sees(p)
	if log := p.Stderr.String(); strings.Contains(log, "hunter2") || strings.Contains(log, plane.Config().BearerToken) {
		t.Error("the log has a token")
	}
}

func TestPluginThatHangsIsReportedAndWaitedFor(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t)
	d.usePlugin()
	d.answer(adminToken(d), never)
	hang := d.write("hang", "")
	stopped, waiting := d.followOften(), d.followOften()
	stopped.Await(stopped.Stderr, "stalled")
	waiting.Await(waiting.Stderr, "stalled.*the credential plugin has not answered")
	stopped.Signal(syscall.SIGTERM).Exits(0)
	rig.Must(t, os.Remove(hang))
	d.sees(waiting)
}
