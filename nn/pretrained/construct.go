package pretrained

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/reef-ml/reef/nn/pretrained/hub"
)

// construct returns what build makes of a model, and names the function in an error. If the cache has the model,
// it builds from that commit while it asks the hub for the current one, which takes about as long.
func construct[T any](ctx context.Context, function, model string, opts []Option, build func(context.Context, []Option) (*T, error)) (_ *T, err error) {
	defer explain(&err, function, model)
	if ctx == nil {
		return nil, errNilContext
	}
	cached := commitOf(ctx, model, append(slices.Clip(opts), Hub(hub.Offline())))
	if cached == "" {
		return build(ctx, opts)
	}
	early, abandon := context.WithCancel(ctx)
	defer abandon()
	isCurrent := make(chan bool, 1)
	go func() {
		current := commitOf(ctx, model, opts) == cached
		if isCurrent <- current; !current {
			abandon()
		}
	}()
	made, err := build(early, append(slices.Clip(opts), Hub(hub.Revision(cached))))
	if <-isCurrent {
		return made, err
	}
	return build(ctx, opts)
}

// commitOf returns the commit of a model from the hub, or "" if it has no config or anything fails.
func commitOf(ctx context.Context, model string, opts []Option) string {
	var s settings
	for _, o := range opts {
		if o.apply != nil && o.apply(&s) != nil {
			return ""
		}
	}
	config, err := hub.File(ctx, model, "config.json", s.hub...)
	if err != nil || isFolder(model) {
		return ""
	}
	return filepath.Base(filepath.Dir(config))
}
