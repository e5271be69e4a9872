package sink

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// minKeySize is what Standard Webhooks asks of a secret, in bytes.
const minKeySize = 24

const secretHint = `make one with: echo "whsec_$(openssl rand -base64 32)"`

// ParseSecrets reads Standard Webhooks secrets, one to a line. Its errors do not
// repeat them.
func ParseSecrets(text string) ([][]byte, error) {
	var keys [][]byte
	for number, line := range lines(text) {
		key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimPrefix(line, "whsec_"), "="))
		if err != nil {
			return nil, fmt.Errorf("line %d is not whsec_ and then base64; %s", number, secretHint)
		}
		if len(key) < minKeySize {
			return nil, fmt.Errorf("the secret on line %d has %d bytes, and needs at least %d; %s", number, len(key), minKeySize, secretHint)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no secret; " + secretHint)
	}
	return keys, nil
}

// sign adds the headers of Standard Webhooks. There is a signature for each key,
// so that a receiver can switch from one to the next.
func sign(h http.Header, keys [][]byte, id string, now time.Time, body []byte) {
	timestamp := strconv.FormatInt(now.Unix(), 10)
	h.Set("Webhook-Id", id)
	h.Set("Webhook-Timestamp", timestamp)
	var signatures []string
	for _, key := range keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(body)
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	if len(signatures) > 0 {
		h.Set("Webhook-Signature", strings.Join(signatures, " "))
	}
}
