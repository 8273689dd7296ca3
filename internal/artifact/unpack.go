package artifact

import (
	"archive/tar"
	"bufio"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
)

const (
	maxUnpackedSize = 1 << 30
	maxEntries      = 1000
)

// check reports whether file is a sound release of the component for arch.
func (c component) check(file, arch string) error {
	return c.eachProgram(file, arch, func(string, io.Reader) error { return nil })
}

// eachProgram hands visit every program in the component's file, once it is
// known to be one for arch. A name is always a plain file name.
func (c component) eachProgram(file, arch string, visit func(name string, content io.Reader) error) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	missing := slices.Clone(c.programs)
	take := func(name string, content io.Reader) error {
		program := bufio.NewReader(content)
		if err := checkELF(program, arch); err != nil {
			return fmt.Errorf("%.100s %w", name, err)
		}
		missing = slices.DeleteFunc(missing, func(p string) bool { return p == name })
		return visit(name, program)
	}
	if c.archiveDir == "" {
		return take(c.name, f)
	}
	if err := c.walkArchive(f, take); err != nil {
		return err
	}
	if len(missing) > 0 {
		return fmt.Errorf("the archive lacks %s", strings.Join(missing, ", "))
	}
	return nil
}

func (c component) walkArchive(r io.Reader, visit func(string, io.Reader) error) error {
	unzipped, err := gzip.NewReader(r)
	if err != nil {
		return fmt.Errorf("not a gzipped tar: %w", err)
	}
	archive := tar.NewReader(unzipped)
	room := int64(maxUnpackedSize)
	for range maxEntries {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("read the archive: %w", err)
		case !filepath.IsLocal(header.Name):
			return fmt.Errorf("entry %.120q leaves the archive's folder", header.Name)
		case header.Typeflag == tar.TypeDir:
			continue
		case header.Typeflag != tar.TypeReg:
			return fmt.Errorf("entry %.120q is a link or a special file", header.Name)
		case header.Size > room:
			return fmt.Errorf("the archive unpacks to more than the limit of %d GiB", maxUnpackedSize>>30)
		}
		room -= header.Size
		entry := path.Clean(header.Name)
		name := path.Base(entry)
		executable := header.Mode&0o111 != 0 && !strings.HasPrefix(name, ".")
		if path.Dir(entry) == c.archiveDir && (slices.Contains(c.programs, name) || c.takeAll && executable) {
			if err := visit(name, archive); err != nil {
				return err
			}
		}
	}
	return fmt.Errorf("the archive has more entries than the limit of %d", maxEntries)
}

// checkELF looks at the head of a program without consuming it.
func checkELF(program *bufio.Reader, arch string) error {
	const machineOffset = 18
	head, err := program.Peek(machineOffset + 2)
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("cannot be read: %w", err)
	}
	if err != nil || !strings.HasPrefix(string(head), elf.ELFMAG) {
		return errors.New("is not a Linux program")
	}
	machine := elf.Machine(binary.LittleEndian.Uint16(head[machineOffset:]))
	built, known := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[machine]
	if !known {
		built = machine.String()
	}
	if built != arch {
		return fmt.Errorf("is built for %s, not %s", built, arch)
	}
	return nil
}
