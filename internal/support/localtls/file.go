package localtls

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// storedCredentials is the file format of [Credentials]. One file holds it all, so that a crash cannot leave
// a certificate without its key.
type storedCredentials struct {
	Certificate string `json:"certificate"` // and after it the authority
	Key         string `json:"key"`
	Token       string `json:"token"`
}

// save writes the certificate, its key and the token to path, for [load].
func (c *Credentials) save(path string) error {
	key, err := x509.MarshalPKCS8PrivateKey(c.certificate.PrivateKey)
	if err != nil {
		return fmt.Errorf("encode the proxy's key: %w", err)
	}
	data, _ := json.Marshal(storedCredentials{ // Strings always encode.
		Certificate: string(encodeCertificate(c.certificate.Leaf.Raw)) + string(encodeCertificate(c.authority)),
		Key:         string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
		Token:       c.token,
	})
	return WriteSecret(path, data)
}

// load reads what [Credentials.save] wrote. If there is no such file, the error matches [os.ErrNotExist].
func load(path string) (*Credentials, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var s storedCredentials
	if json.Unmarshal(data, &s) != nil || s.Token == "" {
		return nil, fmt.Errorf("%s holds no token; delete it to get a new one", path)
	}
	certificate, err := tls.X509KeyPair([]byte(s.Certificate), []byte(s.Key))
	if err != nil {
		return nil, fmt.Errorf("%s holds no usable certificate; delete it to get a new one: %w", path, err)
	}
	if end := certificate.Leaf.NotAfter; time.Now().After(end) {
		return nil, fmt.Errorf("%s holds a certificate that expired on %s; delete it to get a new one", path, end.Format(time.DateOnly))
	}
	chain := certificate.Certificate
	if len(chain) == 1 {
		return signedBy(certificate, s.Token) // The first release stored only an authority, with its key.
	}
	certificate.Certificate = chain[:1]
	return &Credentials{certificate: certificate, authority: chain[1], token: s.Token}, nil
}

// WriteSecret replaces path in one step with a file that only its owner can
// read, whatever the mode of the file that was there.
func WriteSecret(path string, data []byte) error { return replaceFile(path, data, 0o600) }

func replaceFile(path string, data []byte, mode os.FileMode) error {
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if _, err = f.Write(data); err == nil && mode != 0o600 { // CreateTemp gives that one.
		err = f.Chmod(mode)
	}
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Join(err, os.Remove(f.Name())))
	}
	return nil
}
