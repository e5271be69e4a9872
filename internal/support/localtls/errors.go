package localtls

import "errors"

// Why a client does not get through.
var (
	ErrWrongToken = errors.New("a client's token is missing or wrong: it may have credentials of its own, or an old kubeconfig of the proxy")

	// ErrLeftEarly is the one cause of a failed handshake that is a guess.
	ErrLeftEarly = errors.New("a client left without a request when it had seen the certificate")
)
