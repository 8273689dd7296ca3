package source

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// spareCache bounds the downloads that no add-on needs now. They let a node without a network go back to an earlier config.
const spareCache = 64 << 20

// Sweep deletes the oldest of the downloads that are not needed, until the rest is within that bound.
func (l *Loader) Sweep(needed []string) error {
	entries, err := os.ReadDir(l.CacheDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var spare []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !slices.Contains(needed, filepath.Join(l.CacheDir, entry.Name())) {
			spare = append(spare, info)
		}
	}
	slices.SortFunc(spare, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var size int64
	for _, info := range spare {
		if size += info.Size(); size > spareCache {
			err = errors.Join(err, os.Remove(filepath.Join(l.CacheDir, info.Name())))
		}
	}
	return err
}
