package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/client-go/rest"
)

// credentials are what a configuration and its files said at one time. Values can be compared.
type credentials struct {
	authorization string // the header; empty without a token or a password
	tls           tlsData
	plugin        *plugin // nil unless the header or the certificate comes from one
}

// tlsData is the part of the credentials that belongs to a connection.
type tlsData struct {
	authority, certificate, key string
	insecure                    bool
}

func (d tlsData) applyTo(config *rest.TLSClientConfig) {
	config.CAFile, config.CertFile, config.KeyFile = "", "", ""
	config.CAData, config.CertData, config.KeyData = []byte(d.authority), []byte(d.certificate), []byte(d.key)
	config.Insecure = d.insecure
}

// readAuthorization returns the header for config's token or password. client-go would read a token
// file only once a minute, and so go on sending a token that is refused. See
// https://github.com/kubernetes/client-go/blob/v0.34.0/transport/token_source.go#L79
func readAuthorization(config *rest.Config) (string, error) {
	token := config.BearerToken
	switch {
	case config.Username != "" && token+config.BearerTokenFile != "":
		return "", errors.New("a password and a token cannot be used together")
	case config.Username != "":
		req := http.Request{Header: http.Header{}}
		req.SetBasicAuth(config.Username, config.Password)
		return req.Header.Get("Authorization"), nil
	case config.BearerTokenFile != "":
		content, err := readFile(config.BearerTokenFile)
		if err == nil {
			token = content
		} else if token == "" {
			return "", fmt.Errorf("read the token: %w", err)
		}
	case token == "":
		return "", nil
	}
	// Windows may add a byte order mark, and PowerShell writes UTF-16. What does not
	// decode is replaced, so there is no error.
	token, _, _ = transform.String(textunicode.BOMOverride(transform.Nop), token)
	if token = strings.TrimSpace(token); token == "" || strings.ContainsFunc(token, unicode.IsControl) {
		return "", fmt.Errorf("the token in %s is not one line of text", cmp.Or(config.BearerTokenFile, "the configuration"))
	}
	return "Bearer " + token, nil
}

// readTLS prefers data to a file, as client-go does.
func readTLS(config *rest.Config) (tlsData, error) {
	var errs []error
	read := func(what string, data []byte, file string) string {
		if len(data) > 0 || file == "" {
			return string(data)
		}
		content, err := readFile(file)
		if err != nil {
			errs = append(errs, fmt.Errorf("read the %s: %w", what, err))
		}
		return content
	}
	d := tlsData{
		authority:   read("certificate authority", config.CAData, config.CAFile),
		certificate: read("client certificate", config.CertData, config.CertFile),
		key:         read("client key", config.KeyData, config.KeyFile),
		insecure:    config.Insecure,
	}
	return d, cmp.Or(errs...)
}

// check finds what no connection could use, such as a new certificate beside the old key.
// The names of the files come from config.
func (d tlsData) check(config *rest.Config) error {
	parse := func(part tlsData) error {
		var alone rest.Config
		part.applyTo(&alone.TLSClientConfig)
		_, err := rest.TLSConfigFor(&alone)
		return err
	}
	if err := parse(tlsData{authority: d.authority, insecure: d.insecure}); err != nil {
		return fmt.Errorf("certificate authority %s: %w", cmp.Or(config.CAFile, "data"), err)
	}
	err := parse(tlsData{certificate: d.certificate, key: d.key})
	if d.certificate != "" && d.key == "" {
		err = errors.New("the key is missing") // client-go would go on without the certificate.
	}
	if err != nil {
		return fmt.Errorf("client certificate %s with key %s: %w", cmp.Or(config.CertFile, "data"), cmp.Or(config.KeyFile, "data"), err)
	}
	return nil
}

// readFile refuses an empty file, which is what a file looks like while it is written.
func readFile(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err == nil && len(content) == 0 {
		err = errors.New(path + " is empty")
	}
	return string(content), err
}
