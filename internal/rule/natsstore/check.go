package natsstore

import (
	"context"

	"github.com/steadywatch/steadywatch/internal/rule/natsconn"
)

// Check returns why [Open] would fail, as far as can be told without reading the
// state or taking it over.
func Check(ctx context.Context, link *natsconn.Link, bucket string) error {
	s := newStore(link, bucket)
	config, err := link.Inspect(ctx, s.name)
	if config != nil {
		err = s.checkConfig(config)
	}
	if err != nil {
		return s.explain(err)
	}
	return nil
}
