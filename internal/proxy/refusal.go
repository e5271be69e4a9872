package proxy

import (
	"context"
	"errors"
	"time"

	"github.com/steadywatch/steadywatch/internal/api"
	"github.com/steadywatch/steadywatch/internal/stream"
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
// first list. The engine would not come to it: a server refuses a streaming list
// before it looks at the resource, whose plain list then has no version.
func (h *Healer) unwatchable(ctx context.Context, s api.Selection, failure *api.Error) *api.Error {
	resource := s.Resource.GroupVersionResource
	_, known := h.watchable.Load(resource)
	if suspect := failure.Cause == api.Invalid && !known || errors.Is(failure, stream.ErrUnversioned); !suspect {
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
