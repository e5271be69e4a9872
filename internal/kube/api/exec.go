package api

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	authv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// command runs an exec plugin without client-go, which does not return the plugin's message, may log
// its output, and lets one run that hangs block all others. The protocol is the same in v1 and v1beta1:
// https://github.com/kubernetes/client-go/blob/v0.34.0/plugin/pkg/client/auth/exec/exec.go#L418
type command struct {
	config *rest.Config

	mu      sync.Mutex // not held during a run
	last    *issued
	expires time.Time // zero for never
}

func (c *command) ask(refused *issued) (*issued, error) {
	c.mu.Lock()
	last, expired := c.last, !c.expires.IsZero() && time.Now().After(c.expires)
	c.mu.Unlock()
	if last != nil && !expired && !last.equal(refused) {
		return last, nil
	}
	output, err := c.run()
	if err != nil {
		return nil, err
	}
	got, expires, err := parseCredential(output, c.config.ExecProvider.APIVersion)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last, c.expires = got, expires
	return got, nil
}

// run returns what the plugin has printed.
func (c *command) run() ([]byte, error) {
	plugin := c.config.ExecProvider
	interactive := mayPrompt(plugin)
	if !interactive && plugin.InteractiveMode == clientcmdapi.AlwaysExecInteractiveMode {
		return nil, errors.New("it needs a terminal as its standard input")
	}
	info, err := execInfo(c.config, interactive)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(plugin.Command, plugin.Args...) //nolint:noctx // It may be waiting for a person.
	cmd.Env = os.Environ()
	for _, v := range plugin.Env {
		cmd.Env = append(cmd.Env, v.Name+"="+v.Value)
	}
	cmd.Env = append(cmd.Env, "KUBERNETES_EXEC_INFO="+string(info))
	var stderr lastBytes
	cmd.Stderr, cmd.WaitDelay = io.MultiWriter(&stderr, os.Stderr), time.Second // A child may keep the pipe open.
	if interactive {
		cmd.Stdin, cmd.Stderr = os.Stdin, os.Stderr
	}
	output, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("executable %s failed with exit code %d%s", plugin.Command, exit.ExitCode(), stderr.reason())
	} else if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return nil, err
	}
	return output, nil
}

// execInfo returns what a plugin is told of its caller.
func execInfo(config *rest.Config, interactive bool) ([]byte, error) {
	info := authv1.ExecCredential{Spec: authv1.ExecCredentialSpec{Interactive: interactive}}
	info.APIVersion, info.Kind = config.ExecProvider.APIVersion, "ExecCredential"
	if config.ExecProvider.ProvideClusterInfo {
		cluster, err := rest.ConfigToExecCluster(config)
		if err != nil {
			return nil, err
		}
		info.Spec.Cluster = &authv1.Cluster{
			Server: cluster.Server, TLSServerName: cluster.TLSServerName, InsecureSkipTLSVerify: cluster.InsecureSkipTLSVerify,
			CertificateAuthorityData: cluster.CertificateAuthorityData, ProxyURL: cluster.ProxyURL,
			DisableCompression: cluster.DisableCompression, Config: runtime.RawExtension{Object: cluster.Config},
		}
	}
	return json.Marshal(info)
}

// parseCredential never quotes the output in its error.
func parseCredential(output []byte, apiVersion string) (_ *issued, expires time.Time, _ error) {
	var credential authv1.ExecCredential
	output, _ = yaml.ToJSON(output) // After an error it is nil, which does not decode.
	if json.Unmarshal(output, &credential) != nil || cmp.Or(credential.APIVersion, apiVersion) != apiVersion || credential.Status == nil {
		return nil, expires, errNoCredential
	}
	status := credential.Status
	got := &issued{header: http.Header{}}
	if status.Token != "" {
		got.header.Set("Authorization", "Bearer "+status.Token)
	}
	if status.Token == "" || status.ClientCertificateData+status.ClientKeyData != "" {
		pair, err := tls.X509KeyPair([]byte(status.ClientCertificateData), []byte(status.ClientKeyData))
		if err != nil || got.setCertificate(&pair) != nil {
			return nil, expires, errors.New("it gave no token, or a certificate and a key that cannot be used")
		}
	}
	if status.ExpirationTimestamp != nil {
		expires = status.ExpirationTimestamp.Time
	}
	return got, expires, nil
}

// mayPrompt reports whether a plugin may be waiting for a person at the terminal.
func mayPrompt(plugin *clientcmdapi.ExecConfig) bool {
	return plugin.InteractiveMode != clientcmdapi.NeverExecInteractiveMode && !plugin.StdinUnavailable && term.IsTerminal(int(os.Stdin.Fd()))
}

// lastBytes keeps the end of a plugin's standard error.
type lastBytes []byte

func (b *lastBytes) Write(p []byte) (int, error) {
	all := append(*b, p...)
	*b = all[max(len(all)-4096, 0):]
	return len(p), nil
}

// secretLike matches a word that is long enough to be a token.
var secretLike = regexp.MustCompile(`[\w.+/=~-]{20,}`)

// reason returns the last line, to be added to an error.
func (b lastBytes) reason() string {
	text := bytes.TrimSpace(b)
	line := secretLike.ReplaceAllStringFunc(string(text[bytes.LastIndexByte(text, '\n')+1:]), func(word string) string {
		if strings.ContainsAny(word, "0123456789") {
			return "..."
		}
		return word
	})
	if line == "" {
		return ""
	}
	return fmt.Sprintf(": %.300q", line)
}
