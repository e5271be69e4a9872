package proxy

import (
	"context"
	"errors"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// ask opens a watch once, only to see what the server answers.
func (h *Healer) ask(ctx context.Context, r api.Request) error {
	ctx, cancel := context.WithTimeout(ctx, h.config.MaxSilence/6)
	defer cancel()
	resp, err := h.client.Do(ctx, r)
	if err == nil {
		resp.Close()
	}
	return err
}

// refuses reports whether the server, asked once, refuses a watch for good.
func (h *Healer) refuses(ctx context.Context, r api.Request) bool {
	failure, ok := errors.AsType[*api.Error](h.ask(ctx, r))
	return ok && answers(failure) && failure.Cause != api.Expired
}

// unwatchable returns the server's 405 if that lies behind the failure of a watch's
// first list. A server refuses a streaming list before it looks at the resource, and
// the engine comes to the 405 only after a plain list, when the client has its 200.
func (h *Healer) unwatchable(ctx context.Context, s api.Selection, failure *api.Error) *api.Error {
	resource := s.Resource.GroupVersionResource
	if _, known := h.watchable.Load(resource); known || failure.Cause != api.Invalid {
		return nil
	}
	err := h.ask(ctx, s.Probe().Watch("", time.Second))
	if err == nil {
		h.watchable.Store(resource, true)
	}
	if answer, ok := errors.AsType[*api.Error](err); ok && answer.Cause == api.Unsupported && answer.Explained != nil {
		return answer
	}
	return nil
}
