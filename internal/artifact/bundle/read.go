package bundle

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// The problems of reading a bundle.
const (
	CodeMissing problem.Code = "bundle-missing"
	CodeInvalid problem.Code = "bundle-invalid"
	CodeTooNew  problem.Code = "bundle-too-new"
)

var errCutShort = errors.New("it is cut short")

// Reader reads one bundle from start to end.
type Reader struct {
	Manifest Manifest

	path    string
	file    *os.File
	archive *tar.Reader
}

// Inspect returns the manifest of the bundle at path, once it has seen that all
// its files are there in full. It skips their content.
func Inspect(path string) (Manifest, error) {
	m, _, err := ReadComponent(path, "")
	return m, err
}

// ReadComponent is Inspect, and also returns one small file if the bundle has it.
func ReadComponent(path, component string) (m Manifest, content []byte, err error) {
	r, err := Open(path)
	if err != nil {
		return m, nil, err
	}
	defer r.Close()
	for _, f := range r.Manifest.Files {
		if err = r.advanceTo(f); err == nil && f.Component == component {
			content, err = io.ReadAll(f.checked(context.Background(), r.archive))
		}
		if err != nil {
			return m, nil, r.invalid(err)
		}
	}
	if err := r.checkEnd(); err != nil {
		return m, nil, err
	}
	return r.Manifest, content, nil
}

// Verify reads the whole bundle at path and checks it against its manifest.
func Verify(ctx context.Context, path string) (Manifest, error) {
	r, err := Open(path)
	if err != nil {
		return Manifest{}, err
	}
	defer r.Close()
	return r.Manifest, r.Each(ctx, func(File, io.Reader) error { return nil })
}

// Open reads the manifest of the bundle at path.
func Open(path string) (*Reader, error) {
	r := &Reader{path: path}
	// Opening a pipe would wait for a writer.
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, &problem.Problem{
			Code: CodeMissing, Severity: problem.Error,
			Message: fmt.Sprintf("the bundle %s does not exist", path),
			Remedy:  "Correct the path, mount the medium that holds it, or make one with 'kubetend bundle create'.",
		}
	case err == nil && !info.Mode().IsRegular():
		return nil, r.invalid(errors.New("it is not a regular file"))
	}
	var err error
	if r.file, err = os.Open(path); err != nil {
		return nil, fmt.Errorf("read the bundle: %w", err)
	}
	r.archive = tar.NewReader(r.file)
	if r.Manifest, err = readManifest(r.archive); err != nil {
		_ = r.Close() // nothing was written
		return nil, r.invalid(err)
	}
	return r, nil
}

// Close releases the bundle's file.
func (r *Reader) Close() error { return r.file.Close() }

// Each hands every file to visit, and checks what visit leaves unread. Content
// that differs from the manifest ends in an error instead of [io.EOF], so visit
// must keep nothing before it has seen the end.
func (r *Reader) Each(ctx context.Context, visit func(File, io.Reader) error) error {
	for _, f := range r.Manifest.Files {
		if err := r.advanceTo(f); err != nil {
			return r.invalid(err)
		}
		content := f.checked(ctx, r.archive)
		err := visit(f, content)
		if err == nil {
			_, err = io.Copy(io.Discard, content)
		}
		if content.fault != nil {
			return r.invalid(content.fault)
		}
		if err != nil {
			return err
		}
	}
	return r.checkEnd()
}

func (r *Reader) checkEnd() error {
	switch header, err := r.archive.Next(); {
	case errors.Is(err, io.EOF):
		return nil
	case errors.Is(err, io.ErrUnexpectedEOF):
		return r.invalid(fmt.Errorf("%w at its end", errCutShort))
	case err != nil:
		return r.invalid(fmt.Errorf("after its last file: %w", err))
	default:
		return r.invalid(fmt.Errorf("entry %.120q is not in its manifest", header.Name))
	}
}

func (r *Reader) advanceTo(f File) error {
	header, err := r.archive.Next()
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%w before %s", errCutShort, f.Name)
	case err != nil:
		return fmt.Errorf("before %s: %w", f.Name, err)
	case header.Name != f.Name:
		return fmt.Errorf("entry %.120q stands where its manifest declares %s", header.Name, f.Name)
	case header.Typeflag != tar.TypeReg:
		return fmt.Errorf("%s is a link or a special file", f.Name)
	case header.Size != f.Size:
		return fmt.Errorf("%s has %d bytes, but %d are declared", f.Name, header.Size, f.Size)
	}
	return nil
}

func readManifest(archive *tar.Reader) (Manifest, error) {
	header, err := archive.Next()
	switch {
	case errors.As(err, new(*fs.PathError)):
		return Manifest{}, err
	case err != nil:
		return Manifest{}, errors.New("it is not an uncompressed tar file")
	case header.Name != manifestName || header.Typeflag != tar.TypeReg:
		return Manifest{}, fmt.Errorf("its first entry is %.120q, not the file %s", header.Name, manifestName)
	case header.Size > maxManifestSize:
		return Manifest{}, manifestTooLarge(header.Size)
	}
	data, err := io.ReadAll(archive)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return Manifest{}, fmt.Errorf("%w in its manifest", errCutShort)
	}
	if err != nil {
		return Manifest{}, err
	}
	return parseManifest(data)
}

func manifestTooLarge(size int64) error {
	return fmt.Errorf("its manifest of %d bytes is over the limit of %d MiB", size, maxManifestSize>>20)
}

func (r *Reader) invalid(cause error) *problem.Problem {
	p := &problem.Problem{
		Code: CodeInvalid, Severity: problem.Error,
		Message: fmt.Sprintf("%s is not a usable bundle: %v", r.path, cause),
		Remedy:  "Copy it again, or make a new one with 'kubetend bundle create'.",
	}
	if errors.As(cause, new(newerFormatError)) {
		p.Code, p.Remedy = CodeTooNew, "Use a newer kubetend, or make the bundle with this one."
	}
	return p
}

// checkedReader passes a file's content through and withholds [io.EOF] unless
// it is what was declared.
type checkedReader struct {
	cancelled func() error
	file      File
	source    io.Reader
	hash      hash.Hash
	fault     error // what is wrong with the source, as opposed to its consumer
}

func (f File) checked(ctx context.Context, source io.Reader) *checkedReader {
	return &checkedReader{cancelled: ctx.Err, file: f, source: source, hash: sha256.New()}
}

func (c *checkedReader) Read(p []byte) (int, error) {
	if err := c.cancelled(); err != nil {
		return 0, err
	}
	n, err := c.source.Read(p)
	c.hash.Write(p[:n])
	switch {
	case err == nil:
		return n, nil
	case errors.Is(err, io.EOF):
		sum := hex.EncodeToString(c.hash.Sum(nil))
		if sum == c.file.SHA256 {
			return n, io.EOF
		}
		c.fault = fmt.Errorf("%s has SHA-256 %s, but %s is declared", c.file.Name, sum, c.file.SHA256)
	case errors.Is(err, io.ErrUnexpectedEOF):
		c.fault = fmt.Errorf("%w in %s", errCutShort, c.file.Name)
	default:
		c.fault = err
	}
	return n, c.fault
}
