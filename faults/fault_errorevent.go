package faults

import (
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ErrorEvent ends a watch with an ERROR event whose code is from 400 to 599:
// 500, say, as when a conversion webhook fails or an object cannot be decrypted.
func ErrorEvent(code int) Fault {
	checkCode(code, "ErrorEvent")
	return Fault{name: fmt.Sprintf("error-event-%d", code), hits: isWatch, onResponse: ifDecodable(fireThen(func(x *exchange, _ *Injection) error {
		return x.endWithError(failure(code, http.StatusText(code)))
	}))}
}

func (x *exchange) endWithError(status *metav1.Status) error {
	if err := x.send(x.codec.Error(status), time.Time{}); err != nil {
		return err
	}
	return errFinished
}
