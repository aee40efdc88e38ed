package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// A dataFolder keeps etcd's files between benchmarks. The empty one keeps nothing.
type dataFolder string

func (d dataFolder) etcd() string {
	if d == "" {
		return ""
	}
	return filepath.Join(string(d), "etcd")
}

func (d dataFolder) marker() string {
	return filepath.Join(string(d), "loaded")
}

// holds tells whether the workload is loaded. A folder that holds anything else is an error, and is left as it is.
func (d dataFolder) holds(work *workload) (bool, error) {
	if d == "" {
		return false, nil
	}
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		return false, os.MkdirAll(d.etcd(), 0o700)
	}
	if err != nil {
		return false, err
	}
	held, err := os.ReadFile(d.marker())
	if err != nil {
		return false, fmt.Errorf("%s is not empty and holds no finished load: name another folder (%w)", d, err)
	}
	if string(held) != work.String() {
		return false, fmt.Errorf("%s holds %s, not %s: name another folder", d, held, work)
	}
	return true, nil
}

func (d dataFolder) markLoaded(work *workload) error {
	if d == "" {
		return nil
	}
	return os.WriteFile(d.marker(), []byte(work.String()), 0o644)
}
