package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// Why a backup cannot be used.
const (
	CodeDamaged problem.Code = "backup-damaged"
	CodeTooNew  problem.Code = "backup-too-new"
	CodeLocked  problem.Code = "backup-locked"
)

const ageMagic = "age-encryption.org/"

// Read verifies a whole backup, and copies its datastore to a writer. The copy can be trusted only
// if Read returns no error.
func Read(r io.Reader, identities []age.Identity, datastore io.Writer) (Contents, error) {
	source, sink := &watchedReader{Reader: r}, &watchedWriter{Writer: datastore}
	c, err := read(bufio.NewReader(source), identities, sink)
	switch {
	case source.err != nil || sink.err != nil:
		return Contents{}, errors.Join(source.err, sink.err)
	case err == nil || errors.As(err, new(*problem.Problem)):
		return c, err
	}
	return Contents{}, &problem.Problem{
		Code: CodeDamaged, Severity: problem.Error, Evidence: err.Error(),
		Message: "the file is cut short, altered, or not a kubetend backup", Remedy: "use another backup; 'kubetend backup list' shows them",
	}
}

// watchedReader and watchedWriter tell a failing disk or network from a damaged file.
type (
	watchedReader struct {
		io.Reader
		err error
	}
	watchedWriter struct {
		io.Writer
		err error
	}
)

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

func (w *watchedWriter) Write(p []byte) (n int, err error) {
	n, w.err = w.Writer.Write(p)
	return n, w.err
}

func read(file *bufio.Reader, identities []age.Identity, datastore io.Writer) (c Contents, err error) {
	plain, err := unlock(file, identities)
	if err != nil {
		return c, err
	}
	unpacked, err := zstd.NewReader(plain, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return c, err
	}
	defer unpacked.Close()
	archive := tar.NewReader(unpacked)
	if c.Manifest, err = readManifest(archive); err != nil {
		return c, err
	}
	c.Files = map[string][]byte{}
	for _, f := range c.Manifest.Files {
		var content bytes.Buffer
		if f.Name == datastoreName {
			err = readFile(archive, f, datastore)
		} else if err = readFile(archive, f, &content); err == nil {
			c.Files[f.Name] = content.Bytes()
		}
		if err != nil {
			return c, fmt.Errorf("%q: %w", f.Name, err)
		}
	}
	// zstd's own checksum comes last, and is what covers the manifest.
	const padding = 1 << 20
	if _, err = io.CopyN(io.Discard, unpacked, padding); errors.Is(err, io.EOF) {
		return c, nil
	}
	return c, errors.Join(errors.New("it does not end after its last file"), err)
}

func unlock(file *bufio.Reader, identities []age.Identity) (io.Reader, error) {
	if start, _ := file.Peek(len(ageMagic)); string(start) != ageMagic {
		return file, nil
	}
	locked := &problem.Problem{Code: CodeLocked, Severity: problem.Error, Message: "the backup is encrypted", Remedy: "give the file with its age private key as --identity"}
	if len(identities) == 0 {
		return nil, locked
	}
	plain, err := age.Decrypt(file, identities...)
	if errors.As(err, new(*age.NoIdentityMatchError)) {
		locked.Message = "the backup is encrypted for another key"
		return nil, locked
	}
	return plain, err
}

func readManifest(archive *tar.Reader) (m Manifest, err error) {
	header, err := archive.Next()
	if err != nil {
		return m, err
	}
	if header.Name != manifestName {
		return m, errors.New("it does not begin with " + manifestName)
	}
	// Decode sets Format even if another field has the wrong type.
	err = json.NewDecoder(io.LimitReader(archive, 1<<20)).Decode(&m)
	switch {
	case m.Format > Format:
		return m, &problem.Problem{
			Code: CodeTooNew, Severity: problem.Error, Remedy: "use the newer kubetend that made it",
			Message: fmt.Sprintf("the backup has format %d, and this kubetend reads up to %d", m.Format, Format),
		}
	case err != nil:
		return m, fmt.Errorf("%s: %w", manifestName, err)
	case m.Format < 1 || len(m.Files) == 0 || len(m.Files) > maxFiles || m.Files[len(m.Files)-1].Name != datastoreName:
		return m, fmt.Errorf("%s must have a format, and up to %d files with %s last", manifestName, maxFiles, datastoreName)
	}
	room := int64(maxSmallFiles)
	for i, f := range m.Files {
		last := i == len(m.Files)-1
		if last {
			room = maxDatastoreSize
		}
		if f.Size < 0 || f.Size > room || !fs.ValidPath(f.Name) || f.Name == datastoreName && !last {
			return m, fmt.Errorf("%s declares %.80q with %d bytes, which is past the limits", manifestName, f.Name, f.Size)
		}
		if f.Name == "." || slices.ContainsFunc(m.Files[:i], func(g File) bool { return g.Name == f.Name }) {
			return m, fmt.Errorf("%s declares %.80q, which is not a unique file name", manifestName, f.Name)
		}
		room -= f.Size
	}
	return m, nil
}

func readFile(archive *tar.Reader, f File, into io.Writer) error {
	header, err := archive.Next()
	if err != nil {
		return err
	}
	if header.Name != f.Name || header.Size != f.Size || header.Typeflag != tar.TypeReg {
		return errors.New("it is not where the manifest says")
	}
	sum := sha256.New()
	if _, err := io.Copy(io.MultiWriter(sum, into), archive); err != nil {
		return err
	}
	if hex.EncodeToString(sum.Sum(nil)) != f.SHA256 {
		return errors.New("its digest does not match the manifest")
	}
	return nil
}
