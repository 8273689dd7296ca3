package backup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"time"

	"filippo.io/age"

	"github.com/kubetend/kubetend/internal/base/durable"
)

// Dir is the folder of a host's backups.
type Dir struct {
	Disk durable.Disk
	Name string
}

// Path returns where a backup is.
func (d Dir) Path(name string) string { return filepath.Join(d.Name, name) }

// List returns the backups, and passes over any other file.
func (d Dir) List() (Entries, error) {
	files, err := d.Disk.ReadDir(d.Name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list the backups: %w", err)
	}
	var list Entries
	for _, file := range files {
		// Info fails for a backup that has just expired and been deleted.
		info, err := file.Info()
		if e, ok := ParseName(file.Name()); ok && err == nil {
			e.Size = info.Size()
			list = append(list, e)
		}
	}
	return list.Merge(nil), nil
}

// Add makes a backup. The file gets its final name only after it has been read back and verified.
// Calls must not overlap.
func (d Dir) Add(c Contents, datastore io.ReadSeeker, publicKeys []string) (Entry, error) {
	recipients, checker, err := recipientsOf(publicKeys)
	if err != nil {
		return Entry{}, err
	}
	list, err := d.List()
	if err != nil {
		return Entry{}, err
	}
	for list.Has(nameOf(c.Manifest, checker != nil)) {
		c.Manifest.Created = c.Manifest.Created.Add(time.Second)
	}
	e, ok := ParseName(nameOf(c.Manifest, checker != nil))
	if !ok {
		return e, fmt.Errorf("%q cannot be a backup's name", nameOf(c.Manifest, false))
	}

	// What a power cut leaves under this name is replaced by the next try.
	unfinished := d.Path(".unfinished-" + e.Node)
	if err := errors.Join(d.Disk.MkdirAll(d.Name, 0o700), d.Disk.Remove(unfinished)); err != nil {
		return e, err
	}
	file, err := d.Disk.Create(unfinished, 0o600)
	if err != nil {
		return e, err
	}
	if err = write(file, c, datastore, recipients); err == nil {
		e.Size, err = readBack(file, checker)
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return e, errors.Join(err, d.Disk.Remove(unfinished))
	}
	return e, d.Disk.Move(unfinished, d.Path(e.Name))
}

// recipientsOf parses the public keys, and adds a temporary key for verifying the backup, because
// the host has none of the operator's private keys.
func recipientsOf(publicKeys []string) (recipients []age.Recipient, checker []age.Identity, err error) {
	if len(publicKeys) == 0 {
		return nil, nil, nil
	}
	for _, key := range publicKeys {
		recipient, err := age.ParseX25519Recipient(key)
		if err != nil {
			return nil, nil, err
		}
		recipients = append(recipients, recipient)
	}
	own, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, nil, err
	}
	return append(recipients, own.Recipient()), []age.Identity{own}, nil
}

func readBack(file durable.File, checker []age.Identity) (size int64, err error) {
	if size, err = file.Seek(0, io.SeekCurrent); err != nil {
		return 0, err
	}
	if err := file.Sync(); err != nil {
		return 0, err
	}
	_, err = Read(io.NewSectionReader(file, 0, size), checker, io.Discard)
	return size, err
}

// Remove deletes backups.
func (d Dir) Remove(list Entries) error {
	for _, e := range list {
		if err := d.Disk.Remove(d.Path(e.Name)); err != nil {
			return err
		}
	}
	return nil
}
