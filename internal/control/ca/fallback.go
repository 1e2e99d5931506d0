package ca

import (
	"context"
	"log/slog"
)

// OrMemory returns a Store that keeps a first root in memory if the given one cannot take it.
// A root that exists and cannot be read still stops the server, since a new one would split the mesh.
func OrMemory(store Store, log *slog.Logger) Store { return &fallbackStore{store, log} }

type fallbackStore struct {
	Store
	log *slog.Logger
}

func (f *fallbackStore) Create(ctx context.Context, material Material) error {
	err := f.Store.Create(ctx, material)
	if err == nil {
		return nil
	}
	if _, lost := f.Load(ctx); lost == nil { // another process made one first
		return nil
	}
	f.log.Error("cannot save the CA's root; it will last only as long as this process", "store", f.String(), "error", err)
	f.Store = Memory()
	return f.Store.Create(ctx, material)
}
